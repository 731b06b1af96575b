"""`tokenwire voices`, which lists and changes the voices of a router."""

import json
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO, get_args
from urllib.parse import quote

import click
import msgspec

from tokenwire_common.commands import CONTEXT_SETTINGS
from tokenwire_router.commands.connection import (
    ClientError,
    RouterClient,
    connection_flags,
    printable,
)
from tokenwire_router.commands.tables import print_table
from tokenwire_router.runtime.limits import MAX_FORM_BYTES
from tokenwire_router.speech.voice_store import Gender, Level

_PATH = "/v1/audio/voices"

# These flags read no environment variable: TOKENWIRE_MODEL, for one, is meant for `serve`.
_flag = partial(click.option, allow_from_autoenv=False)


class Voice(msgspec.Struct):
    """One voice in the reply of `GET /v1/audio/voices`."""

    name: str
    created_at: int | None
    models: list[str]
    error: str | None = None


class Voices(msgspec.Struct):
    """The reply of `GET /v1/audio/voices`."""

    voices: list[Voice]
    custom_voice_models: list[str]

    def row(self, voice: Voice) -> list[str]:
        created = "at its first use"
        if voice.created_at is not None:
            created = f"{datetime.fromtimestamp(voice.created_at):%Y-%m-%d %H:%M}"
        elif voice.models and set(voice.models).isdisjoint(self.custom_voice_models):
            created = "with its model"
        if voice.error:
            return [voice.name, voice.error]
        return [voice.name, created, ", ".join(voice.models)]


@click.command(context_settings=CONTEXT_SETTINGS, params=connection_flags())
@_flag("--create", metavar="NAME", help="Design this voice by --gender, or import it from --file.")
@_flag("--clone", metavar="NAME", help="Make this voice from the recording in --file.")
@_flag("--export", metavar="NAME", help="Print this voice, for --create to import.")
@_flag("--delete", metavar="NAME", help="Delete this voice.")
@_flag("-f", "--file", type=click.File("rb"), help="A recording, or an exported voice.")
@_flag("--gender", type=click.Choice(get_args(Gender)), help="Of the voice to design.")
@_flag("--pitch", type=click.Choice(get_args(Level)), help="[default: moderate]")
@_flag("--speed", type=click.Choice(get_args(Level)), help="[default: moderate]")
@_flag("--seed", type=int, help="Makes the design repeatable.")
@_flag("--model", help="Which of several speech models.  [default: the first that can]")
def voices(
    create: str | None,
    clone: str | None,
    export: str | None,
    delete: str | None,
    file: BinaryIO | None,
    url: str,
    api_key: tuple[str, ...],
    **fields: Any,
) -> None:
    """List a router's voices, or create, clone, export or delete one.

    \b
        tokenwire voices --create narrator --gender male --pitch low
        tokenwire voices --clone me -f me.m4a
        tokenwire voices --export me > me.json
    """
    if sum(name is not None for name in (create, clone, export, delete)) > 1:
        raise ClientError("Give only one of --create, --clone, --export and --delete.")
    router = RouterClient(url, api_key)
    fields = {key: value for key, value in fields.items() if value is not None}
    if create is not None:
        if bool(file) == ("gender" in fields):
            raise ClientError("--create needs either --gender or --file.")
        body = (_read_export(file) if file else {}) | fields | {"name": create}
        router.post(_PATH, json=body)
        click.echo(printable(f"Created the voice '{create}'."))
    elif clone is not None:
        if not file:
            raise ClientError("--clone needs a recording in --file.")
        router.post(_PATH, data=fields | {"name": clone}, files={"audio_sample": _read(file)})
        click.echo(printable(f"Created the voice '{clone}'."))
    elif file or fields:
        raise ClientError(f"--{next(iter(fields), 'file')} goes with --create or --clone.")
    elif export is not None:
        click.echo(json.dumps(router.get(_path_of(export), dict, is_slow=True)))
    elif delete is not None:
        router.delete(_path_of(delete))
        click.echo(printable(f"Deleted the voice '{delete}'."))
    else:
        listing = router.get(_PATH, Voices)
        print_table([["VOICE", "CREATED", "MODELS"], *map(listing.row, listing.voices)])


def _path_of(name: str) -> str:
    return f"{_PATH}/{quote(name, safe='', errors='surrogateescape')}"


def _read(file: BinaryIO) -> bytes:
    if len(data := file.read(MAX_FORM_BYTES + 1)) > MAX_FORM_BYTES:
        raise ClientError(f"The file is larger than the limit of {MAX_FORM_BYTES >> 20} MiB.")
    return data


def _read_export(file: BinaryIO) -> dict[str, Any]:
    try:
        return msgspec.convert(json.loads(_read(file)), dict[str, Any])  # takes UTF-16 too
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise ClientError("The file is not an exported voice. A recording needs --clone.") from None
