"""What the router and its codec process say to each other: one reply for each request."""

import struct
from collections.abc import Callable

import msgspec

from tokenwire_router.codec_layers.spec import CodecSpec

LENGTH = struct.Struct("<I")


class Load(msgspec.Struct, tag=True):
    """The first request, and only the first."""

    spec: CodecSpec
    device: str


class Loaded(msgspec.Struct, tag=True):
    folder: str
    fingerprint: str
    device: str  # in words, for the log
    batch_codes: int  # the most that a batch may hold
    batch_s: float  # how long the first such batch took
    fetch_s: float


class Codes(msgspec.Struct):
    """One utterance's share of a batch."""

    utterance_id: int
    conditioning: list[int]
    codes: list[int]
    is_last: bool


class Decode(msgspec.Struct, tag=True):
    batch: list[Codes]
    abandoned: list[int]  # utterances whose last codes will not come


class Decoded(msgspec.Struct, tag=True):
    audio: list[bytes]  # float32 samples, for each of the batch


class Clone(msgspec.Struct, tag=True):
    audio: bytes


class Cloned(msgspec.Struct, tag=True):
    conditioning: list[int]


class Failed(msgspec.Struct, tag=True):
    cause: str


Request = Load | Decode | Clone
Reply = Loaded | Decoded | Cloned | Failed

read_request: Callable[[bytes], Request] = msgspec.msgpack.Decoder(Request).decode
read_reply: Callable[[bytes], Reply] = msgspec.msgpack.Decoder(Reply).decode


def pack(message: Request | Reply) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
