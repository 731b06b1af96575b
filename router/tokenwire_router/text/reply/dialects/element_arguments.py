"""Reads arguments that nest as elements, and gives each value the type of its schema."""

from tokenwire_router.text.reply.dialects.notations import Elements
from tokenwire_router.text.reply.dialects.pending_call import (
    Damaged,
    PendingCall,
    dump_json,
    expect,
)
from tokenwire_router.text.reply.dialects.scanner import Reading, Scanner
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, Parameters
from tokenwire_router.text.reply.dialects.tag_arguments import as_typed

ITEM = "item"  # the name of a list's elements
_MOST_DEPTH = 64


def read_arguments(scanner: Scanner, call: PendingCall, tags: Elements) -> Reading[None]:
    yield from _read_members(scanner, call, tags, call.parameters, 0)


def _read_members(
    scanner: Scanner, call: PendingCall, tags: Elements, schema: Parameters, depth: int
) -> Reading[None]:
    """Writes an object's members. One that is required, missing and may be null is null."""
    keys: set[str] = set()

    def write_key(key: str) -> None:
        if key in keys:
            raise Damaged
        call.write(f"{', ' if keys else ''}{dump_json(key)}: ")
        keys.add(key)

    while opener := (yield from scanner.take(tags.child)):
        write_key(key := opener["key"])
        is_wrapper = not depth and call.is_wrapper(key)
        member = schema if is_wrapper else schema.member(key)
        yield from _read_value(scanner, call, tags, member, depth)
        closer = yield from expect(scanner, tags.end)
        # A grammar cannot make a free key's two tags agree.
        if closer["key"] != key and key in schema.declared:
            raise Damaged
        if is_wrapper:
            keys.update(schema.required)
    for key in schema.required:
        if key not in keys and "null" in schema.member(key).whole.types:
            write_key(key)
            call.write("null")


def _read_value(
    scanner: Scanner, call: PendingCall, tags: Elements, schema: Parameters, depth: int
) -> Reading[None]:
    """Writes the value of the element just opened, and stops before its closing tag."""
    if depth > _MOST_DEPTH:
        raise Damaged
    types = schema.whole.types or ALL_TYPES
    child = yield from scanner.peek(tags.child)
    if child and child["key"] == ITEM and ("array" in types or "object" not in types):
        yield from _read_items(scanner, call, tags, schema, depth + 1)
    elif child:
        call.write("{")
        yield from _read_members(scanner, call, tags, schema, depth + 1)
        call.write("}")
    elif types == {"string"} or (
        types == {"string", "null"} and not (yield from scanner.peek(tags.null))
    ):
        call.write('"')
        yield from scanner.until(tags.any_tag, call.write_in_string)
        call.write('"')
    else:
        pieces: list[str] = []
        yield from scanner.until(tags.any_tag, pieces.append)
        if (text := "".join(pieces)).strip() or "string" in types:
            call.write(dump_json(as_typed(text, schema.whole)))
        elif "object" in types and "array" not in types:
            call.write("{")
            yield from _read_members(scanner, call, tags, schema, depth + 1)
            call.write("}")
        else:
            call.write("[]" if "array" in types else "null")


def _read_items(
    scanner: Scanner, call: PendingCall, tags: Elements, schema: Parameters, depth: int
) -> Reading[None]:
    count = 0
    while opener := (yield from scanner.take(tags.child)):
        call.write(", " if count else "[")
        yield from _read_value(scanner, call, tags, schema.item(count), depth)
        closer = yield from expect(scanner, tags.end)
        if not opener["key"] == closer["key"] == ITEM:
            raise Damaged
        count += 1
    call.write("]")
