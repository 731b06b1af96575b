"""The messages between the router and its codec process. Each request gets one reply."""

import struct
from collections.abc import Callable

import msgspec

from tokenwire_router.codec_layers.spec import CodecSpec

LENGTH = struct.Struct("<I")


class Load(msgspec.Struct, tag=True):
    """Asks the process to load a codec. It is the first request, and comes only once."""

    spec: CodecSpec
    device: str


class Loaded(msgspec.Struct, tag=True):
    """Describes the codec that has been loaded."""

    folder: str
    fingerprint: str
    device: str  # in words, for the log
    batch_codes: int  # the most that a batch may hold
    batch_s: float  # how long the first such batch took
    fetch_s: float  # how long the download took


class Chunk(msgspec.Struct):
    """The next codes of one stream, as an entry of a batch."""

    stream_id: int
    conditioning: list[int]
    codes: list[int]
    is_last: bool


class Decode(msgspec.Struct, tag=True):
    """Asks for the audio of a batch."""

    batch: list[Chunk]
    abandoned: list[int]  # streams whose last codes will not come


class Decoded(msgspec.Struct, tag=True):
    """The audio of a batch."""

    audio: list[bytes]  # float32 samples, for each chunk of the batch


class Clone(msgspec.Struct, tag=True):
    """Asks for the voice of a recording, which is given as float32 samples."""

    audio: bytes


class Cloned(msgspec.Struct, tag=True):
    """The voice of a recording."""

    conditioning: list[int]


class Failed(msgspec.Struct, tag=True):
    """Says why a `Load` or a `Clone` failed."""

    cause: str


Request = Load | Decode | Clone
Reply = Loaded | Decoded | Cloned | Failed

read_request: Callable[[bytes], Request] = msgspec.msgpack.Decoder(Request).decode
read_reply: Callable[[bytes], Reply] = msgspec.msgpack.Decoder(Reply).decode


def pack(message: Request | Reply) -> bytes:
    """Encodes a message for the pipe: its length, then MessagePack."""
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
