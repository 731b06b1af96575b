"""Turns a client's JSON into a typed struct, and the field types that several protocols share."""

import re
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

import msgspec

from tokenwire_protos.validation import MAX_CACHE_SALT_CHARS
from tokenwire_router.errors import bad_request, unsupported
from tokenwire_router.runtime.limits import MAX_STOP_CHARS, MAX_STOP_STRINGS, MAX_TURN_WAIT_MS
from tokenwire_router.typedefs import Json

T = TypeVar("T")

UINT32_MAX = 2**32 - 1
Count = Annotated[int, msgspec.Meta(ge=0, le=UINT32_MAX)]
ToolName = Annotated[str, msgspec.Meta(pattern=r"^[\w.:/-]{1,128}\Z")]
WaitMs = Annotated[int, msgspec.Meta(ge=0, le=MAX_TURN_WAIT_MS)]
CacheSalt = Annotated[str, msgspec.Meta(max_length=MAX_CACHE_SALT_CHARS)]

# A field that would change the answer, and so is refused unless it is empty or false.
# Fields that are not declared at all are ignored.
Unsupported = Annotated[Any, msgspec.Meta(description="Not supported: refused if it is set.")]

_FIELD_AT_FAULT = re.compile(r"at `\$\.([^`]+)`$|missing required field `([^`]+)`$")


def to_struct(value: Json, shape: type[T]) -> T:
    """Converts a JSON object to `shape`, or refuses it and names the field at fault.

    An option that is null counts as absent, and 200.0 as the count 200. Lists are too long to walk
    for that, so the structs in a list declare their optional fields as nullable.
    """
    try:
        return msgspec.convert(_tidy(value, shape), shape)
    except msgspec.ValidationError as error:
        field = _FIELD_AT_FAULT.search(str(error))
        message = f"Invalid request: {str(error).replace('`$.', '`')}."
        raise bad_request(message, field and (field[1] or field[2])) from None


def refuse_unsupported(fields: msgspec.Struct, prefix: str = "") -> None:
    """Refuses the first `Unsupported` field that is set. `prefix` is the path to `fields`."""
    for name in _unsupported_fields(type(fields)):
        value = getattr(fields, name)
        if value or type(value) is int:  # prompt_logprobs of 0 still asks for some
            raise unsupported(prefix + name)


def check_callers(allowed_callers: list[str] | None) -> None:
    """Refuses a tool that the model may call only from code, which no server here runs."""
    if allowed_callers and "direct" not in allowed_callers:
        raise unsupported("tools", "A tool whose allowed_callers lack 'direct'")


def check_stop_strings(stops: list[str], param: str) -> list[str]:
    """Returns the stop strings that are not empty, or refuses too many or too long ones."""
    if len(stops) > MAX_STOP_STRINGS:
        raise bad_request(f"{param} has more than the limit of {MAX_STOP_STRINGS} strings.", param)
    if any(len(stop) > MAX_STOP_CHARS for stop in stops):
        message = f"A stop string is longer than the limit of {MAX_STOP_CHARS} characters."
        raise bad_request(message, param)
    return [stop for stop in stops if stop]


def _tidy(value: Json, shape: Any) -> Json:
    """Follows only the fields that are structs, and so leaves schemas and variables alone."""
    nested, tidied = _nested_structs(shape), {}
    for name, item in value.items():
        if type(item) is dict and name in nested:
            item = _tidy(item, nested[name])
        elif type(item) is float and item.is_integer() and abs(item) < 2**53:
            item = int(item)
        if item is not None:
            tidied[name] = item
    return tidied


@cache
def _nested_structs(shape: Any) -> dict[str, type[msgspec.Struct]]:
    """The fields of `shape` that may hold a struct, with that struct."""
    fields = msgspec.structs.fields(shape) if _is_struct(shape) else ()
    return {
        field.encode_name: kind
        for field in fields
        for kind in (field.type, *get_args(field.type))
        if _is_struct(kind)
    }


@cache
def _unsupported_fields(shape: type[msgspec.Struct]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(shape) if field.type == Unsupported]


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)
