"""From a client's JSON to a typed struct, within limits that keep one parse short."""

import codecs
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from tokenwire_common.text_files import decode_text
from tokenwire_router.errors import Failure, bad_request
from tokenwire_router.runtime.limits import (
    MAX_JSON_DEPTH,
    MAX_JSON_VALUES,
    SMALL_REQUEST_BYTES,
    VALUES_PER_JSON_OBJECT,
)
from tokenwire_router.typedefs import Json

T = TypeVar("T")

# For fields that were once ignored, so that "false", 0 and "128" are served still, as in vLLM.
LaxBool = Annotated[bool, msgspec.Meta(extra={"lax": bool})]
LaxInt = Annotated[int, msgspec.Meta(extra={"lax": int})]

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Nothing shorter can hold too many values: each list, object or string takes two bytes.
_UNCOUNTED_BYTES = 2 * MAX_JSON_VALUES // (VALUES_PER_JSON_OBJECT + 1)
_BYTES_PER_REFERENCE = 8
_FIELD_AT_FAULT = re.compile(r"at `\$\.([^`]+)`$|missing required field `([^`]+)`$")
_ABOUT_UNICODE = re.compile("surrogate|UTF-8")
# msgspec calls this "truncated", since it looks for the pair's other half beyond the end.
_ENDS_AFTER_HALF_A_PAIR = re.compile(rb"(?<!\\)\\ud[89ab]\w\w(?!\\u).{2,5}\Z", re.I | re.S)
_MAY_BE_UNTIDY = re.compile("got `(null|float|int|str)`")
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def parse_json(data: bytes, shape: type[T]) -> T:
    return to_struct(decode_object(data)[0], shape)


def decode_object(data: bytes) -> tuple[Json, int]:
    """Also gives about how many bytes the object takes in memory."""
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
    """Comes before parsing them, because the parser holds the GIL and builds every value."""
    if sum(map(len, texts)) <= _UNCOUNTED_BYTES:
        return
    counts = (_count_values(text.encode() if isinstance(text, str) else text) for text in texts)
    if sum(counts) > MAX_JSON_VALUES:
        raise bad_request(
            f"The JSON holds more than the limit of {MAX_JSON_VALUES} values, where a string, a "
            f"key, a list or an object counts as {VALUES_PER_JSON_OBJECT}."
        )


def to_struct(value: Json, shape: type[T]) -> T:
    """An option that is null counts as absent, and 200.0 as the count 200."""
    try:
        try:
            return msgspec.convert({k: _whole(v) for k, v in value.items() if v is not None}, shape)
        except msgspec.ValidationError as error:
            if not _MAY_BE_UNTIDY.search(str(error)):
                raise
        # Few requests need this, so the others are spared the walk.
        return msgspec.convert(_tidy(value, _type_info(shape)), shape)
    except msgspec.ValidationError as error:
        field = _FIELD_AT_FAULT.search(str(error))
        message = f"Invalid request: {str(error).replace('`$.', '`')}."
        raise bad_request(message, field and (field[1] or field[2])) from None


def _count_values(data: bytes) -> int:
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    num_strings = data.count(b'"') // 2
    if num_strings * VALUES_PER_JSON_OBJECT > MAX_JSON_VALUES:
        return num_strings * VALUES_PER_JSON_OBJECT
    outside_strings = b"".join(data.split(b'"')[::2])
    num_containers = outside_strings.count(b"[") + outside_strings.count(b"{")
    num_values = outside_strings.count(b",") + outside_strings.count(b":") + num_containers
    return num_values + (num_strings + num_containers) * (VALUES_PER_JSON_OBJECT - 1)


def _measure(value: Json) -> int:
    """Raises if it is nested too deeply."""
    num_bytes = 0
    level: list[Any] = [value]
    for _ in range(MAX_JSON_DEPTH):
        parents, level = level, []
        for parent in parents:
            num_bytes += parent.__sizeof__() + _BYTES_PER_REFERENCE * len(parent)
            for item in parent.values() if type(parent) is dict else parent:
                if type(item) is dict or type(item) is list:
                    level.append(item)
                else:
                    num_bytes += item.__sizeof__()
        if not level:
            return num_bytes
    raise _too_deep()


def _tidy(value: Any, kind: inspect.Type) -> Any:
    """Follows the struct's own fields, and so leaves schemas, arguments and variables alone."""
    match kind:
        case inspect.Metadata(extra={"lax": shape}):
            with suppress(msgspec.ValidationError):  # the second conversion names the field
                return msgspec.convert(value, shape, strict=False)
        case inspect.Metadata():
            return _tidy(value, kind.type)
        case inspect.UnionType():
            for member in kind.types:
                value = _tidy(value, member)
        case inspect.ListType() if isinstance(value, list):
            return [_tidy(v, kind.item_type) if isinstance(v, dict) else v for v in value]
        case inspect.StructType() if isinstance(value, dict):
            if kind.tag_field and value.get(kind.tag_field, kind.tag) != kind.tag:
                return value
            kinds = {field.encode_name: field.type for field in kind.fields}
            present = ((key, item) for key, item in value.items() if item is not None)
            return {k: _tidy(v, kinds[k]) if k in kinds else v for k, v in present}
        case inspect.IntType():
            return _whole(value)
    return value


def _whole(value: Any) -> Any:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _explain(data: bytes, error: Exception) -> Failure:
    is_about_unicode = isinstance(error, UnicodeError) or _ABOUT_UNICODE.search(str(error))
    if is_about_unicode or _ENDS_AFTER_HALF_A_PAIR.search(data[-16:]):
        return bad_request(
            "The request body holds invalid Unicode: bytes that are not UTF-8, or half of a "
            "surrogate pair."
        )
    return bad_request(f"The request body is not valid JSON: {error}.")


def _too_deep() -> Failure:
    return bad_request(f"The JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
