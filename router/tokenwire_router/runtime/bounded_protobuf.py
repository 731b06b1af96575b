"""Parses a client's protobuf message, within a limit that keeps it small in memory.

An empty entry of a list, such as an image, takes 2 bytes on the wire and 56 once it is parsed.
"""

import re
from typing import TypeVar

from google.protobuf.message import Message

from tokenwire_router.errors import bad_request

M = TypeVar("M", bound=Message)

_MAX_FIELDS = 16_384
_UNCOUNTED_BYTES = 1 << 20  # which may have more, as a prompt whose IDs are not packed does
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
_WIRE_VARINT, _WIRE_LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def parse_message(data: bytes, shape: type[M]) -> M:
    """Parses `data`, unless it is large and has too many fields. A packed list is one field."""
    if len(data) > _UNCOUNTED_BYTES and _has_too_many_fields(data):
        raise bad_request(f"The message has more than the limit of {_MAX_FIELDS} fields.")
    return shape.FromString(data)


def _has_too_many_fields(data: bytes) -> bool:
    """Walks the top level, and leaves it to the parser to refuse what is malformed."""
    position = 0
    for _ in range(_MAX_FIELDS):
        tag, position = _read_varint(data, position)
        if (wire_type := tag & 7) in (_WIRE_VARINT, _WIRE_LENGTH):
            value, position = _read_varint(data, position)
            position += value if wire_type == _WIRE_LENGTH else 0
        else:
            position += _FIXED_BYTES.get(wire_type, 0)
        if position >= len(data):
            return False
    return True


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Gives the number and its end, which is the end of the data if there is no number."""
    if not (match := _VARINT.match(data, position)):
        return 0, len(data)
    return sum((byte & 127) << 7 * n for n, byte in enumerate(match[0])), match.end()
