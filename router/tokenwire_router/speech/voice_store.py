"""Voices, and the folder in which they are kept: one JSON file each, named after the voice.

Those at the top of the folder are everyone's. Each tenant's own are in `tenants/NAME/`.
"""

import json
import logging
import os
import re
import secrets
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from tokenwire_router.context import DEFAULT_TENANT
from tokenwire_router.errors import Failure, Kind, bad_request, quoted

log = logging.getLogger(__name__)

Gender = Literal["female", "male"]
Level = Literal["very_low", "low", "moderate", "high", "very_high"]
# The codes of format version 1.
GlobalCodes = Annotated[
    list[Annotated[int, msgspec.Meta(ge=0, lt=4096)]], msgspec.Meta(min_length=32, max_length=32)
]

FORMAT_VERSION = 1

_NAME = re.compile(r'(?![. ])[^/\\:*?"<>|]{1,60}(?<! )')
_MAX_FILE_BYTES = 64 << 10
_TENANTS = "tenants"


class VoiceAttributes(msgspec.Struct, frozen=True):
    """What a client can ask of a designed voice."""

    gender: Gender
    pitch: Level = "moderate"
    speed: Level = "moderate"


class VoiceStyle(VoiceAttributes, frozen=True, kw_only=True):
    """The attributes of a designed voice, with the finer values that the model chose for them."""

    pitch_value: Annotated[int, msgspec.Meta(ge=0, le=1000)]
    speed_value: Annotated[int, msgspec.Meta(ge=0, le=10)]


class Voice(msgspec.Struct, kw_only=True):
    """The contents of a voice file. `codec` is the fingerprint of the codec that it is for."""

    version: int = FORMAT_VERSION
    created_at: int = 0
    codec: str
    global_codes: GlobalCodes
    style: VoiceStyle | None = None


# OpenAI's names, which every model has. A name's index seeds its voice, so add new ones last.
BUILT_IN_VOICES = {
    "alloy": VoiceAttributes("female"),
    "ash": VoiceAttributes("male"),
    "ballad": VoiceAttributes("male", "high"),
    "cedar": VoiceAttributes("male", "low"),
    "coral": VoiceAttributes("female", "high"),
    "echo": VoiceAttributes("male"),
    "fable": VoiceAttributes("male", "high", "high"),
    "marin": VoiceAttributes("female"),
    "nova": VoiceAttributes("female", "high", "high"),
    "onyx": VoiceAttributes("male", "very_low", "low"),
    "sage": VoiceAttributes("female", "moderate", "low"),
    "shimmer": VoiceAttributes("female", "low"),
    "verse": VoiceAttributes("male", "moderate", "high"),
}


class VoiceStore:
    """Reads and writes the voice files in one folder, and reads `everyones` behind them.

    Nothing is cached, so routers that share the folder always agree. Every method blocks.
    """

    def __init__(self, folder: Path, everyones: "VoiceStore | None" = None) -> None:
        self._folder = folder
        self._everyones = everyones

    def of(self, tenant: str) -> "VoiceStore":
        """The voices as a tenant sees them. The default tenant's own are everyone's."""
        if tenant == DEFAULT_TENANT:
            return self
        return VoiceStore(self._folder / _TENANTS / tenant, self)

    def report_orphans(self, tenants: Collection[str]) -> None:
        """Logs how to reclaim the voices of those who are not among `tenants`."""
        with suppress(OSError):  # a request for a voice will say so, and text needs none
            for folder in sorted({p.parent for p in self._folder.glob(f"{_TENANTS}/*/*.json")}):
                if folder.name not in tenants:
                    log.warning(
                        "The voices in %s belong to a tenant that has no key. To reclaim them, "
                        "put the line 'KEY %s' in the key file",
                        *(folder, folder.name),
                    )

    def names(self) -> list[str]:
        with _reporting_folder_errors():
            stems = {path.stem for path in self._folder.glob("*.json")}
        stems.update(self._everyones.names() if self._everyones else ())
        return sorted(filter(_is_name, stems))

    def exists(self, name: str) -> bool:
        """Whether this folder itself has the voice. One of everyone's leaves its name free."""
        with _reporting_folder_errors():
            return self._path(name).exists()

    def load(self, name: str, codecs: Collection[str] = ()) -> Voice | None:
        """Reads a voice, or gives None if it has no file.

        It raises if the file is damaged, or if there are `codecs` and the voice is for none of
        them.
        """
        try:
            with self._path(name).open("rb") as file:
                fields = json.loads(file.read(_MAX_FILE_BYTES))  # takes a BOM and UTF-16 too
            if isinstance(fields, dict):
                check_compatible(name, fields.get("version"), fields.get("codec"), codecs)
            return msgspec.convert(fields, Voice)
        except (FileNotFoundError, NotADirectoryError):
            return self._everyones.load(name, codecs) if self._everyones else None
        except (IsADirectoryError, ValueError, RecursionError, msgspec.ValidationError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise _unusable(name, f"has a damaged file ({cause})") from None
        except OSError as error:  # the router's fault, or its machine's: the voice may be good
            message = f"The router cannot read the voice {quoted(name)}: {error.strerror}."
            raise Failure(Kind.INTERNAL, message) from error

    def add(self, name: str, voice: Voice) -> bool:
        """Writes a new voice's file atomically, or gives False if the name is taken."""
        path, draft = self._path(name), self._folder / f".{secrets.token_hex(8)}.tmp"
        with _reporting_folder_errors():
            self._make_folder()
            try:
                with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.write(msgspec.json.encode(voice) + b"\n")
                    file.flush()
                    os.fsync(file.fileno())
                path.hardlink_to(draft)  # unlike a rename, this never replaces another's file
            except FileExistsError:
                return False
            finally:
                draft.unlink(missing_ok=True)
        return True

    def delete(self, name: str) -> bool:
        """Deletes a voice's file, or gives False if it has none."""
        with _reporting_folder_errors():
            try:
                self._path(name).unlink()
            except FileNotFoundError:
                if self._everyones and self._everyones.exists(name):
                    raise _not_yours(name) from None
                return False
        return True

    def _make_folder(self) -> None:
        """Makes the folder, and those of ours above it, for the router's user alone."""
        if self._everyones:
            self._everyones._make_folder()
            self._folder.parent.mkdir(0o700, exist_ok=True)
        self._folder.mkdir(0o700, parents=True, exist_ok=True)

    def _path(self, name: str) -> Path:
        name = unicodedata.normalize("NFC", name)
        if not _is_name(name):
            raise bad_request(
                f"{quoted(name)} cannot name a voice. A name has 1 to 60 printable characters, "
                'none of / \\ : * ? " < > |, no leading dot, and no space at either end.',
                "voice",
            )
        return self._folder / f"{name}.json"


def check_compatible(name: str, version: object, codec: object, codecs: Collection[str]) -> None:
    """Refuses a voice in another format version, or for a codec that is not among `codecs`."""
    if version not in (None, FORMAT_VERSION):
        raise _unusable(name, f"is not in format version {FORMAT_VERSION}, which this router reads")
    if codecs and codec not in (None, *codecs):
        raise _unusable(name, "was made for another codec")


def no_such_voice(name: str) -> Failure:
    message = f"The voice {quoted(name)} does not exist. GET /v1/audio/voices lists those that do."
    return Failure(Kind.NOT_FOUND, message, param="voice", code="voice_not_found")


def _is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and name.isprintable()


def _not_yours(name: str) -> Failure:
    message = (
        f"The voice {quoted(name)} is everyone's, so only the tenant '{DEFAULT_TENANT}' may delete "
        "it. A voice that you create with that name takes its place, for you alone."
    )
    return Failure(Kind.FORBIDDEN, message, param="voice", code="voice_shared")


def _unusable(name: str, problem: str) -> Failure:
    message = f"The voice {quoted(name)} {problem}. It has to be deleted and created again."
    return Failure(Kind.INVALID, message, param="voice", code="voice_unusable")


@contextmanager
def _reporting_folder_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(
            Kind.INTERNAL, f"The router cannot use its --voices-dir: {error.strerror}."
        ) from error
