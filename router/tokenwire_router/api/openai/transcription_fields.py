"""The form of `/v1/audio/transcriptions` and `/translations`."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec

from tokenwire_router.api.http.form import Form
from tokenwire_router.api.structs import Unsupported, refuse_unsupported, to_struct
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.listening.transcript import TranscriptionOptions
from tokenwire_router.runtime.limits import MAX_FORM_FIELD_BYTES
from tokenwire_router.typedefs import Json

Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]

_FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
_LISTS = ("languages", "keywords", "include", "timestamp_granularities")
_SCALARS = {"temperature": float, "stream": bool, "threshold": float}


class ChunkingStrategy(msgspec.Struct):
    """How speech is found in the file."""

    type: Literal["server_vad", "auto"] = "server_vad"
    threshold: Fraction = 0.5


class TranscriptionFields(msgspec.Struct, kw_only=True):
    """All of a request but its file."""

    model: str | None = None
    language: str | None = None
    languages: list[str] = []
    prompt: str = ""
    keywords: list[str] = []
    temperature: Fraction = 0
    response_format: str = "json"
    stream: bool = False
    include: list[Literal["logprobs"]] = []
    timestamp_granularities: list[Literal["segment", "word"]] = []
    chunking_strategy: ChunkingStrategy | Literal["auto"] = "auto"
    known_speaker_names: Unsupported = None
    known_speaker_references: Unsupported = None

    def __post_init__(self) -> None:
        refuse_unsupported(self)
        name = quoted(self.response_format)
        if self.response_format not in _FORMATS:
            what = f"The response_format {name}, which is none of {', '.join(_FORMATS)},"
            raise unsupported("response_format", what)
        if "word" in self.timestamp_granularities:
            what = "A time for each word (timestamp_granularities has only 'segment')"
            raise unsupported("timestamp_granularities", what)
        if self.stream and self.response_format not in ("json", "text"):
            raise bad_request(f"The response_format {name} cannot be streamed.", "stream")
        if self.include and not (self.stream or self.response_format.endswith("json")):
            raise bad_request(f"The response_format {name} cannot include logprobs.", "include")
        if self.language and self.languages:
            raise bad_request("Give language or languages, not both.", "languages")

    def to_options(self, *, translates: bool) -> TranscriptionOptions:
        strategy = self.chunking_strategy
        return TranscriptionOptions(
            languages=(self.language,) if self.language else tuple(self.languages),
            prompt=self.prompt,
            keywords=tuple(self.keywords),
            translates=translates,
            temperature=self.temperature,
            threshold=(ChunkingStrategy() if isinstance(strategy, str) else strategy).threshold,
            has_logprobs=bool(self.include) or self.response_format == "verbose_json",
        )


def read_fields(form: Form) -> TranscriptionFields:
    """Reads the fields as SDKs write them: `name[]` for a list, and `name[key]` for an object."""
    fields: Json = {}
    for name, key, text in _texts(form):
        if name in _LISTS:
            fields.setdefault(name, []).append(text)
        elif name == "chunking_strategy" and not key and text.startswith("{"):
            fields[name] = _parse(name, text, dict)
        elif key and isinstance(fields.setdefault(name, {}), dict):
            fields[name][key] = _parse(name, text, _SCALARS.get(key, str))
        else:
            fields[name] = _parse(name, text, _SCALARS.get(name, str))
    return to_struct(fields, TranscriptionFields)


def _texts(form: Form) -> Iterable[tuple[str, str, str]]:
    """The name, key and text of each known field. An empty one counts as absent."""
    for full_name, parts in form.items():
        name, _, key = full_name.removesuffix("]").partition("[")
        for part in parts if name in TranscriptionFields.__struct_fields__ else ():
            if name.startswith("known_speaker"):
                raise unsupported(name)
            if len(part.data) > MAX_FORM_FIELD_BYTES:
                limit = f"{MAX_FORM_FIELD_BYTES >> 10} KiB"
                raise bad_request(f"{name} is longer than the limit of {limit}.", name)
            if text := part.text.strip():
                yield name, key, text


def _parse(name: str, text: str, kind: type) -> Any:
    try:
        if kind is dict:
            return msgspec.json.decode(text, type=dict[str, str | float | None])
        return float(text) if kind is float else msgspec.convert(text, kind, strict=False)
    except (ValueError, msgspec.MsgspecError):
        raise bad_request(f"{name} cannot be {quoted(text)}.", name) from None
