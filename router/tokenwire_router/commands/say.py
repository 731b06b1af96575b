"""`tokenwire say`, which speaks a text into an audio file."""

import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import click
import msgspec

from tokenwire_common.commands import CONTEXT_SETTINGS, require_extra
from tokenwire_router.audio.formats import FORMATS
from tokenwire_router.commands.connection import (
    ApiError,
    ClientError,
    RouterClient,
    connection_flags,
)
from tokenwire_router.commands.output import atomic_write, progress_bar
from tokenwire_router.commands.text_input import read_text, split_text
from tokenwire_router.speech.preprocess.layout import PARAGRAPH_PAUSE_S

_EXTENSIONS = ", ".join(f".{name}" for name in FORMATS)
_WAV_HEADER_BYTES = 44


class SpeechEvent(msgspec.Struct):
    """One server-sent event of `/v1/audio/speech`."""

    type: str
    audio: bytes = b""
    error: ApiError | None = None


@click.command(context_settings=CONTEXT_SETTINGS, params=connection_flags())
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("-f", "--file", type=click.File("rb"), help="Take the text from this file.")
@click.option("--encoding", help="That of the file or pipe.  [default: detected]")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    required=True,
    help=f"The file to write: {_EXTENSIONS}. With -, MP3 goes to standard output.",
)
@click.option(
    "--voice",
    allow_from_autoenv=False,  # TOKENWIRE_VOICE says which voices a worker's model has
    default="alloy",
    help="One that 'tokenwire voices' lists.",
)
@click.option("--speed", type=float, default=1.0, help="From 0.25 to 4.")
@click.option("--seed", type=int, help="Makes the result repeatable.")
@click.option(
    "--model",
    allow_from_autoenv=False,  # TOKENWIRE_MODEL says what to serve, which may be a text model
    help="Which of several speech models.  [default: the router's first]",
)
def say(
    words: tuple[str, ...],
    file: BinaryIO | None,
    encoding: str | None,
    output: str,
    model: str | None,
    url: str,
    api_key: tuple[str, ...],
    **options: Any,
) -> None:
    """Speak TEXT, a file or a pipe into an audio file.

    \b
        tokenwire say "Hello there." -o hello.mp3
        tokenwire say -f chapter.txt -o chapter.opus --voice onyx
    """
    router = RouterClient(url, api_key)
    audio_format = "mp3" if output == "-" else Path(output).suffix.lower().removeprefix(".")
    if audio_format not in FORMATS:
        raise ClientError(f"The name {output} must end in one of {_EXTENSIONS}.")
    request = options | {
        "model": model or "tts-1",
        "response_format": audio_format,
        "stream_format": "sse",  # unlike plain audio, it can say why it failed
        "stream": output == "-",  # for a file, any sentence can still be tried again
    }
    parts = list(split_text(_choose_text(words, file, encoding)))

    try:
        with (
            nullcontext(sys.stdout.buffer) if output == "-" else atomic_write(Path(output)) as audio
        ):
            if len(parts) == 1:
                _write(_download(router, request | {"input": parts[0]}), audio)
            else:
                _write(_download_and_join(router, request, parts, audio), audio)
            if audio_format == "wav":
                _fill_in_wav_sizes(audio)
    except OSError as error:
        raise ClientError(f"Cannot write {output}: {error.strerror}.") from None


def _choose_text(words: tuple[str, ...], file: BinaryIO | None, encoding: str | None) -> str:
    if words and file:
        raise ClientError("Give either TEXT or --file, not both.")
    if words and words != ("-",):
        return " ".join(words)
    if not (words or file) and sys.stdin.isatty():
        raise ClientError("There is no text: give it as an argument, with --file, or in a pipe.")
    return read_text(file or sys.stdin.buffer, encoding)


def _write(chunks: Iterable[bytes], audio: BinaryIO) -> None:
    """Writes the audio as it arrives, and shows progress if standard error is a terminal."""
    with progress_bar("Speaking", unit="B", unit_scale=True) as progress:
        for chunk in chunks:
            size = audio.write(chunk)  # an encoder may also write to the file itself
            progress.update(audio.tell() - progress.n if audio.seekable() else size)
            audio.flush()


def _download(router: RouterClient, request: dict[str, Any]) -> Iterator[bytes]:
    """Makes one speech request, and yields its audio."""
    for event in router.stream("/v1/audio/speech", SpeechEvent, json=request):
        if event.error:
            raise ClientError(event.error.message)
        if event.type == "speech.audio.done":
            return
        yield event.audio
    raise ClientError("The connection broke before the speech was complete.")


def _download_and_join(
    router: RouterClient, request: dict[str, Any], parts: list[str], file: BinaryIO
) -> Iterator[bytes]:
    """Makes a request for each part, and yields the audio as one file.

    Files of most formats cannot be joined, so it asks for samples and encodes them here. A
    format that needs its length in the header is written straight to `file`.
    """
    require_extra("speech", "av", "soxr")
    import numpy as np

    from tokenwire_router.audio.encoder import AudioEncoder

    audio_format = FORMATS[request["response_format"]]
    rate = audio_format.default_rate
    request = request | {"response_format": "pcm", "sample_rate": rate}
    encoder = AudioEncoder(audio_format, rate, rate, 1, file if audio_format.needs_length else None)
    yield encoder.header
    for part in filter(str.strip, parts):
        for pcm in _download(router, request | {"input": part}):
            yield encoder.feed(np.frombuffer(pcm, "<i2") / np.float32(32768))
        if part.endswith("\n\n"):
            pause_s = PARAGRAPH_PAUSE_S / request["speed"]
            yield encoder.feed(np.zeros(round(pause_s * rate), np.float32))
    yield encoder.finish()


def _fill_in_wav_sizes(file: BinaryIO) -> None:
    """Replaces the placeholder sizes in a streamed WAV's header, which strict readers trust."""
    size = file.tell()
    for chunk_start in (8, _WAV_HEADER_BYTES):  # each size stands just before what it counts
        file.seek(chunk_start - 4)
        file.write(struct.pack("<I", min(size - chunk_start, 2**32 - 1)))
