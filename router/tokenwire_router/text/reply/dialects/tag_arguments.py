"""Reads arguments that are bare text between tags, and gives each the type of its schema.

Such a value has no escapes, so it may hold the tags themselves. Where the text could mean two
things, the call counts as damaged.
"""

import re
from contextlib import suppress
from html import unescape
from typing import Any

from tokenwire_router.text.reply.dialects.literal_arguments import load_literal
from tokenwire_router.text.reply.dialects.notations import Tags
from tokenwire_router.text.reply.dialects.pending_call import (
    Damaged,
    PendingCall,
    dump_json,
    load_json,
)
from tokenwire_router.text.reply.dialects.scanner import END, Reading, Scanner, Write, pattern
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, Parameter
from tokenwire_router.text.reply.dialects.syntax import Syntax

_STRING = Parameter(frozenset({"string"}))
_LINE_BREAK = pattern("\n")
_A_TAGS_LENGTH = pattern(f".{{48}}|[^{END}]*{END}")
_NAME_IN_TAG = re.compile(r'(?<=[=">])[\w.-]+|[\w.-]+(?=[>"]|</)')
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def read_arguments(
    scanner: Scanner, call: PendingCall, syntax: Syntax, tags: Tags
) -> Reading[None]:
    while True:
        yield from scanner.take_space()
        opener = yield from scanner.take(tags.key)
        if not opener:
            return
        key = opener["key"].strip().strip("'\"")
        if key not in call.parameters.declared and unescape(key) in call.parameters.declared:
            key = unescape(key)  # some templates escape an attribute as XML does
        call.claim_key(key)
        if tags.opener.endswith("\n"):
            yield from scanner.take(_LINE_BREAK)
        parameter = _as_flagged(call.parameters.describe(key), opener.groupdict())
        types = parameter.types
        if types == {"string"} or (
            types == {"string", "null"} and not (yield from scanner.peek(tags.null))
        ):
            call.write_key(key)
            call.write('"')
            yield from _read_value(scanner, call, syntax, call.write_in_string)
            call.write('"')
            continue
        pieces: list[str] = []
        yield from _read_value(scanner, call, syntax, pieces.append)
        text = "".join(pieces)
        if text.strip() or "string" in (types or ALL_TYPES):
            value = as_typed(text, parameter)
            if (
                value is text
                and "string" not in (types or ALL_TYPES)
                and tags.closer.strip() in text
            ):
                raise Damaged
            call.write_key(key)
            call.write(dump_json(value))


def _read_value(scanner: Scanner, call: PendingCall, syntax: Syntax, write: Write) -> Reading[None]:
    """Copies a value, up to an unpaired closing tag before another key or the call's end.

    An opening tag that could be meant in earnest takes the next closing tag for its own. So a value
    may quote a whole call, while a value that lacks its closing tag never ends.
    """
    declared = call.parameters.declared

    def is_awaited(key: str) -> bool:
        return key in declared and key not in call.keys

    depth = 0
    pairs_all = not declared
    has_loose_key = False
    while found := (yield from scanner.until(syntax.value_marks, write)):
        mark = scanner.skip(found)
        if found["end"] and depth:
            depth -= 1
        elif found["end"]:
            after = yield from scanner.peek(syntax.after_value)
            if after and not (has_loose_key and after["key"] and not is_awaited(after["key"])):
                return
            nearby = yield from scanner.peek(_A_TAGS_LENGTH)
            stretch = nearby[0].partition(mark.strip())[0] if nearby else ""
            if any(map(is_awaited, _NAME_IN_TAG.findall(stretch))):
                break  # it is the next opening tag that is damaged
        elif not found["key"]:
            pairs_all = True  # another call begins here
        elif pairs_all or is_awaited(found["key"]):
            depth += 1
        else:
            has_loose_key = True
        write(mark)
    raise Damaged


def _as_flagged(parameter: Parameter | None, flags: dict[str, Any]) -> Parameter:
    """Narrows a parameter's types, for models that say whether each value is a string."""
    is_string = flags.get("is_string")
    if json_type := flags.get("json_type"):
        is_string = "true" if json_type == "string" else "false"
    if is_string is None:
        return parameter or _STRING
    types = (parameter and parameter.types) or ALL_TYPES
    return Parameter((types & {"string"} if is_string == "true" else types - {"string"}) or types)


def as_typed(text: str, parameter: Parameter) -> Any:
    """Converts text to a type of `parameter`. If none fits, it stays, for the tool to refuse."""
    types, word = parameter.types or ALL_TYPES, text.strip()
    if text in parameter.choices:
        return text
    for load in (load_json, load_literal):
        with suppress(Damaged):
            value = load(word)
            dump_json(value)
            if isinstance(value, float) and "number" not in types and value.is_integer():
                value = int(value)
            if _fits(value, types):
                return value
    if "string" in types:
        return text
    if "boolean" in types and word.lower() in _BOOLEANS:
        return _BOOLEANS[word.lower()]
    for kinds, convert in (({"integer", "number"}, int), ({"number"}, float)):
        with suppress(ValueError, Damaged):  # forms that JSON lacks, such as 007 and .5
            if kinds & types and dump_json(number := convert(word)):
                return number
    return text


def _fits(value: Any, types: frozenset[str]) -> bool:
    match value:
        case None:
            return "null" in types
        case bool():
            return "boolean" in types
        case int():
            return "integer" in types or "number" in types
        case float():
            return "number" in types
        case list():
            return "array" in types
    return isinstance(value, dict) and "object" in types
