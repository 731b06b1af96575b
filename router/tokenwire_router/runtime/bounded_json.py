"""Decodes a client's JSON, within limits that keep one parse short."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from tokenwire_common.text_files import decode_text
from tokenwire_router.errors import Failure, bad_request
from tokenwire_router.runtime.limits import (
    MAX_JSON_DEPTH,
    MAX_JSON_VALUES,
    SMALL_REQUEST_BYTES,
    VALUES_PER_JSON_OBJECT,
)
from tokenwire_router.typedefs import Json

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Nothing shorter can hold too many values: each list, object or string takes two bytes.
_UNCOUNTED_BYTES = 2 * MAX_JSON_VALUES // (VALUES_PER_JSON_OBJECT + 1)
_PUNCTUATION = b'",:[{\\'
_STRETCH_BYTES = 16 << 10
_BYTES_PER_REFERENCE = 8
_BYTES_PER_VALUE = 16
_BYTES_PER_MARK = 48
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'",[{'))
_LEADS_OF_FOUR_BYTES = range(0xF0, 0xF5)
_LONGEST_USUAL_KEYS = 64  # of one object together. The decoder shares short keys among objects.
_HALF_A_SURROGATE_PAIR = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w\\u[dD])[c-fC-F]\w\w)"
)


def decode_object(data: bytes) -> tuple[Json, int]:
    """Decodes a JSON object. Returns it, and about how many bytes it takes in memory."""
    try:
        if data.startswith(_BYTE_ORDER_MARKS):
            data = decode_text(data).encode()
        check_num_values([data])
        value = msgspec.json.decode(data)
    except RecursionError:
        raise _too_deep() from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _explain(data, error) from None
    if not isinstance(value, dict):
        raise bad_request("The request body must be a JSON object.")
    if len(data) <= SMALL_REQUEST_BYTES and data.count(b"[") + data.count(b"{") <= MAX_JSON_DEPTH:
        return value, len(data)
    return value, max(len(data), _measure(value))


def check_num_values(texts: Sequence[bytes] | Sequence[str]) -> None:
    """Refuses JSON texts with too many values, before the parser holds the GIL to build them."""
    if sum(map(len, texts)) <= _UNCOUNTED_BYTES:
        return
    counts = (_count_values(text.encode() if isinstance(text, str) else text) for text in texts)
    _check_count(sum(counts))


def estimate_memory(data: bytes) -> int:
    """About how many bytes JSON will take once it is decoded. Refuses too many values."""
    if len(data) <= _UNCOUNTED_BYTES:  # far quicker, though it also counts the marks in strings
        return len(data) + len(data.translate(None, _ALL_BUT_MARKS)) * _BYTES_PER_MARK
    _check_count(num_values := _count_values(data))
    return len(data) + num_values * _BYTES_PER_VALUE


def estimate_widening(data: bytes) -> int:
    """The most bytes that UTF-8 gains when decoded, where one character widens a whole string."""
    if data.isascii():
        return 0
    return len(data) * (3 if any(lead in data for lead in _LEADS_OF_FOUR_BYTES) else 1)


def _check_count(num_values: int) -> None:
    if num_values > MAX_JSON_VALUES:
        raise bad_request(
            f"The JSON holds more than the limit of {MAX_JSON_VALUES} values, where a string, a "
            f"key, a list or an object counts as {VALUES_PER_JSON_OBJECT}."
        )


def _count_values(data: bytes) -> int:
    data = _without_plain_stretches(data).replace(b"\\\\", b"").replace(b'\\"', b"")
    num_strings = data.count(b'"') // 2
    if num_strings * VALUES_PER_JSON_OBJECT > MAX_JSON_VALUES:
        return num_strings * VALUES_PER_JSON_OBJECT
    outside_strings = b"".join(data.split(b'"')[::2])
    num_containers = outside_strings.count(b"[") + outside_strings.count(b"{")
    num_values = outside_strings.count(b",") + outside_strings.count(b":") + num_containers
    return num_values + (num_strings + num_containers) * (VALUES_PER_JSON_OBJECT - 1)


def _without_plain_stretches(data: bytes) -> bytes:
    """Shortens what has no punctuation, such as an image, which is far quicker than counting it."""

    def shortened(start: int) -> bytes:
        end = start + _STRETCH_BYTES
        is_plain = all(data.find(mark, start, end) < 0 for mark in _PUNCTUATION)
        return b"x" if is_plain else data[start:end]

    return b"".join(map(shortened, range(0, len(data), _STRETCH_BYTES)))


def _measure(value: Json) -> int:
    """The bytes that `value` takes in memory. Raises if it is nested too deeply."""
    num_bytes = 0
    level: list[Any] = [value]
    for _ in range(MAX_JSON_DEPTH):
        parents, level = level, []
        for parent in parents:
            num_bytes += parent.__sizeof__() + _BYTES_PER_REFERENCE * len(parent)
            if type(parent) is dict and len(keys := "".join(parent)) > _LONGEST_USUAL_KEYS:
                num_bytes += keys.__sizeof__()
            for item in parent.values() if type(parent) is dict else parent:
                if type(item) is dict or type(item) is list:
                    level.append(item)
                else:
                    num_bytes += item.__sizeof__()
        if not level:
            return num_bytes
    raise _too_deep()


def _explain(data: bytes, error: Exception) -> Failure:
    is_not_utf8 = len(data.decode(errors="ignore").encode()) < len(data)
    if is_not_utf8 or _HALF_A_SURROGATE_PAIR.search(data):
        return bad_request(
            "The request body holds invalid Unicode: bytes that are not UTF-8, or half of a "
            "surrogate pair."
        )
    return bad_request(f"The request body is not valid JSON: {error}.")


def _too_deep() -> Failure:
    return bad_request(f"The JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
