"""Reads the sizes that an audio file states, which FFmpeg trusts or ignores without a word."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_WAV = re.compile(rb"(?:RIFF|RF64)....WAVE", re.S)
_CHUNK = re.compile(rb"([ -~]{4})(....)", re.S)
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_UNKNOWN_WAV_SIZE = 0x7F00_0000  # from here up, what programs write that stream a WAV
_MAX_CHUNKS = 256
_MAX_STRAY_BYTES = 1024

_CLUSTER = b"\x1f\x43\xb6\x75"
_CLUSTER_OPENINGS = (b"\xe7", b"\xbf")  # its timestamp, or a checksum
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
# Of two such files that were joined, FFmpeg would leave out the second, or some of it.
_SIGNATURES = {"aiff": slice(8, 16), "asf": slice(16), "caf": slice(12), "mov": slice(4, 16)}


class Piece(NamedTuple):
    """A file, or one of several WAV files that were joined."""

    data: bytes
    share_present: float = 1  # of the audio that a WAV's header states
    is_understated: bool = False  # audio follows where that header says it ends


def split(data: bytes) -> Iterator[Piece]:
    """Parts joined WAV files, which may differ in format. Any other file is one piece."""
    if not _WAV.match(data):
        yield Piece(data)
        return
    start = 0
    while start < len(data):
        audio_start, size = _find_wav_audio(data, start)
        following = _WAV.search(data, audio_start + size)
        end = following.start() if following else len(data)
        is_whole = start + 8 + _little(data, start + 4, 4) == end
        present = 1 if is_whole or not size else min(1, max(end - audio_start, 1) / size)
        goes_on = not size or not _is_metadata(data, audio_start + size + size % 2, end)
        yield Piece(data[start:end], present, goes_on)
        start = end


def stated_size(data: bytes, container_format: str) -> int:
    """How many bytes a file must have at least, by a size in it. FFmpeg names the format."""
    if container_format == "ogg" and (page := data.rfind(b"OggS\0")) >= 0:
        body = page + 27 + _little(data, page + 26, 1)
        return body + sum(data[page + 27 : body])
    if container_format == "matroska" and (cluster := data.rfind(_CLUSTER)) >= 0:
        width = 9 - _little(data, cluster + 4, 1).bit_length()
        body, unknown = cluster + 4 + width, (1 << 7 * width) - 1
        size = int.from_bytes(data[cluster + 4 : body]) & unknown
        # A browser states no size, and its recording so far may end at any byte.
        return body + size if size != unknown and data.startswith(_CLUSTER_OPENINGS, body) else 0
    if container_format == "caf" and (chunk := data.find(b"data")) >= 0:
        return chunk + 12 + int.from_bytes(data[chunk + 4 : chunk + 12], signed=True)
    if container_format == "asf" and (properties := data.find(_ASF_PROPERTIES)) >= 0:
        is_broadcast = _little(data, properties + 88, 1) & 1
        return 0 if is_broadcast else _little(data, properties + 40, 8)
    return 0


def is_joined(data: bytes, container_format: str) -> bool:
    """Whether a second file follows the first, in a format that cannot be read so."""
    place = _SIGNATURES.get(container_format)
    return place is not None and data.find(data[place], place.stop) >= 0


def _find_wav_audio(data: bytes, start: int) -> tuple[int, int]:
    """Where the audio of the WAV at `start` begins, and its stated size, or 0 if it has none."""
    long_size = 0
    for name, body, size in _chunks(data, start + 12):
        if name == b"ds64":
            long_size = _little(data, body + 8, 8)
        elif name == b"data":
            return body, next((n for n in (size, long_size) if n < _UNKNOWN_WAV_SIZE), 0)
    return start + 12, 0


def _is_metadata(data: bytes, position: int, end: int) -> bool:
    """Whether there are only chunks and tags from here to the end of a WAV."""
    for _, body, size in _chunks(data, position):
        if body + size > end:
            break
        position = body + size + size % 2
    return end - position <= _MAX_STRAY_BYTES or data.startswith(_TAGS, position)


def _chunks(data: bytes, position: int) -> Iterator[tuple[bytes, int, int]]:
    """Yields RIFF chunks: the name, the place of the content, and its size."""
    for _ in range(_MAX_CHUNKS):
        if not (chunk := _CHUNK.match(data, position)):
            return
        size = int.from_bytes(chunk[2], "little")
        yield chunk[1], chunk.end(), size
        position = chunk.end() + size + size % 2


def _little(data: bytes, position: int, num_bytes: int) -> int:
    return int.from_bytes(data[position : position + num_bytes], "little")
