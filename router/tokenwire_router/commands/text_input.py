"""Reads the text for `tokenwire say`, and cuts it into requests."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import click

from tokenwire_common.text_files import decode_text
from tokenwire_router.commands.connection import ClientError
from tokenwire_router.runtime.limits import MAX_SPEECH_CHARS
from tokenwire_router.speech.preprocess.blocks import BlockFilter

_MAX_BYTES = 64 << 20  # over a thousand hours of speech
_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_DOCUMENT_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF-", b"{\\rtf")
_DOS_END_OF_FILE = "\x1a"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


def read_text(file: BinaryIO, encoding: str | None) -> str:
    """Reads a file or a pipe as plain text, without terminal colours and with Unix line ends."""
    data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ClientError(f"The text is longer than the limit of {_MAX_BYTES >> 20} MiB.")
    if data.startswith(_DOCUMENT_SIGNATURES):
        raise ClientError("The input is a formatted document. Save it as plain text.")
    try:
        text = decode_text(data, encoding).replace("\ufeff", "")
    except LookupError:
        raise ClientError(f"{encoding!r} is not the name of a text encoding.") from None
    except UnicodeError as error:
        raise ClientError(f"Cannot read the text: {error}. Give its --encoding.") from None
    text = click.unstyle(text).removesuffix(_DOS_END_OF_FILE)
    if _CONTROL_CHARACTER.search(text):
        raise ClientError("The input is not plain text, or it needs its --encoding given.")
    return re.sub(r"\r\n?", "\n", text)


def split_text(text: str) -> Iterator[str]:
    """Cuts `text` into parts that fit a request, each at the largest break in its second half."""
    if len(text) > MAX_SPEECH_CHARS:  # a cut would leave a code block open, and have it read
        blocks = BlockFilter()
        text = "".join(rest for _, rest in [*blocks.feed(text), *blocks.finish()])
    start, size = 0, MAX_SPEECH_CHARS
    while len(text) - start > size:
        found = ((text.rfind(sep, start + size // 2, start + size), sep) for sep in _BREAKS)
        end = next((at + len(sep) for at, sep in found if at >= 0), start + size)
        yield text[start:end]
        start = end
    yield text[start:]
