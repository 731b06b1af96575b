"""`tokenwire transcribe`, which writes down what is said in a recording."""

import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import click
import msgspec

from tokenwire_common.commands import CONTEXT_SETTINGS
from tokenwire_router.commands.connection import (
    ApiError,
    ClientError,
    RouterClient,
    connection_flags,
)
from tokenwire_router.commands.output import atomic_write, progress_bar
from tokenwire_router.listening.subtitles import to_srt, to_vtt
from tokenwire_router.runtime.limits import MAX_RECORDING_BYTES

# These would move the cursor. Other invisible characters belong to words, as in Persian.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class TranscriptEvent(msgspec.Struct, rename={"text": "delta", "start_s": "start", "end_s": "end"}):
    """One server-sent event of `/v1/audio/transcriptions`."""

    type: str
    text: str = ""
    start_s: float = 0
    end_s: float = 0
    duration: float = 0
    error: ApiError | None = None


def _to_text(segments: list[TranscriptEvent]) -> str:
    return "".join(_CONTROLS.sub(" ", segment.text).strip() + "\n" for segment in segments)


_WRITERS = {".txt": _to_text, ".srt": to_srt, ".vtt": to_vtt}


@click.command(context_settings=CONTEXT_SETTINGS, params=connection_flags())
@click.argument("file", type=click.File("rb"))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    allow_from_autoenv=False,  # TOKENWIRE_OUTPUT names the audio file of `say`
    help=f"The file to write: {', '.join(_WRITERS)}. With -, text goes to standard output.",
)
@click.option("--language", help="The spoken language, such as en.  [default: detected]")
@click.option("--prompt", help="Names and terms that the model should know how to write.")
@click.option("--translate", is_flag=True, help="Write in English, whatever is spoken.")
@click.option(
    "--model",
    allow_from_autoenv=False,  # TOKENWIRE_MODEL says what to serve, which may be a text model
    help="Which of several transcription models.  [default: the router's first]",
)
def transcribe(
    file: BinaryIO,
    output: str,
    translate: bool,
    url: str,
    api_key: tuple[str, ...],
    **options: str | None,
) -> None:
    """Write down what is said in FILE, an audio or video file, or - for a pipe.

    \b
        tokenwire transcribe interview.mp3
        tokenwire transcribe talk.mp4 -o talk.srt --language de
    """
    router = RouterClient(url, api_key)
    if not (write := _WRITERS.get(".txt" if output == "-" else Path(output).suffix.lower())):
        raise ClientError(f"The name {output} must end in one of {', '.join(_WRITERS)}.")
    if len(data := file.read(MAX_RECORDING_BYTES + 1)) > MAX_RECORDING_BYTES:
        raise ClientError(
            f"The file is larger than the limit of {MAX_RECORDING_BYTES >> 20} MiB. This makes "
            "three hours fit: ffmpeg -i FILE -vn -ac 1 -b:a 16k small.opus"
        )
    path = "/v1/audio/translations" if translate else "/v1/audio/transcriptions"
    form = {name: value for name, value in options.items() if value} | {"stream": "true"}
    segments = _download(router, path, data=form, files={"file": ("recording", data)})
    try:
        with nullcontext() if output == "-" else atomic_write(Path(output)) as target:
            heard = list(_show_progress(segments, prints_text=not target))
            if target:
                target.write(write(heard).encode())
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        raise ClientError(f"Cannot write {output}: {error.strerror}.") from None
    if not heard:
        click.echo("No speech was found.", err=True)


def _download(router: RouterClient, path: str, **body: Any) -> Iterator[TranscriptEvent]:
    """Makes the request, and yields its segments."""
    for event in router.stream(path, TranscriptEvent, **body):
        if event.error:
            raise ClientError(event.error.message)
        if event.type == "transcript.text.done":
            return
        if event.text:
            yield event
    raise ClientError("The connection broke before the transcript was complete.")


def _show_progress(
    segments: Iterator[TranscriptEvent], *, prints_text: bool
) -> Iterator[TranscriptEvent]:
    with progress_bar("Transcribing", unit="s") as progress:
        for segment in segments:
            progress.total = round(segment.duration)
            progress.update(round(segment.end_s) - progress.n)
            if prints_text:
                progress.write(_to_text([segment]), sys.stdout, end="")
                sys.stdout.flush()
            yield segment
        progress.update((progress.total or 0) - progress.n)
