"""Reads arguments that are written as JSON, and calls that are JSON objects."""

import json
import re
from typing import Any

from tokenwire_router.text.reply.dialects.literal_arguments import string_as_json
from tokenwire_router.text.reply.dialects.pending_call import (
    Damaged,
    PendingCall,
    expect,
    load_json,
)
from tokenwire_router.text.reply.dialects.scanner import (
    MarkPattern,
    Reading,
    Scanner,
    Write,
    pattern,
)

_EVERY_ESCAPE = MarkPattern(
    r'["\x00-\x1f]|\\(?:u[0-9a-fA-F]{4}|[^u]|u(?P<ahead>[0-9a-fA-F]{0,3}[^0-9a-fA-F]))',
    r'["\x00-\x1f\\]',
)
# Once a string has had an escape, the usual ones need no attention, so the hint passes over them.
_IN_STRING = MarkPattern(r'["\x00-\x1f]|\\.', r'["\x00-\x1f]|\\(?![a-z/])')
_ESCAPE = re.compile(r"""\\(["'\\/bfnrt]|u....)""")  # or \', which may be meant as one
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_STRUCTURE = r"[^ \t\r\n0-9,:.+\-EaeflnrstuTFN]"  # or what cannot be JSON at all
_OUTSIDE_STRINGS = MarkPattern(
    rf"{_STRUCTURE}|True|False|None|,(?P<ahead>\s*[}}\]])", rf'{_STRUCTURE}|[TFN]|,(?!\s*["\d])'
)
_VALUE_START = pattern(r"""(?P<open>["'{\[])|[-+.\w]+(?P<ahead>[^-+.\w])""")
_COLON, _BRACE = pattern(":"), pattern(r"\{")
_AFTER_MEMBER = pattern(r"(?:,\s*)?(?P<last>\})|,(?P<ahead>\s*[^\s}])")
_ANOTHER_MEMBER = pattern(r"""\s*,\s*["'][^"']*["']\s*:""")

_ARGUMENT_KEYS = ("arguments", "parameters")
_IDLE_KEYS = ("id", "type", "index", "tool_call_id")


def read_members(scanner: Scanner, write: Write) -> Reading[str]:
    """Copies the inside of the object or array just opened, and gives its closing bracket."""
    depth = 0
    while found := (yield from scanner.until(_OUTSIDE_STRINGS, write)):
        char = scanner.skip(found)
        if char in "}]" and not depth:
            return char
        if char == '"':
            write(char)
            yield from _read_string(scanner, write)
        elif char in "{}[]":
            write(char)
            depth += 1 if char in "{[" else -1
        elif char == "'":
            write((yield from string_as_json(scanner, char)))
        elif char in _PYTHON_WORDS:
            write(_PYTHON_WORDS[char])
        elif char != ",":  # which is found only before a closing bracket, and dropped
            break
    raise Damaged


def read_arguments(scanner: Scanner, call: PendingCall) -> Reading[None]:
    if (yield from read_members(scanner, call.write)) != "}":
        raise Damaged


def read_call_object(scanner: Scanner, call: PendingCall, name_key: str | None) -> Reading[None]:
    """Reads a call that is one JSON object, with its name and its arguments in any order."""
    has_arguments = False
    strays = {}
    while True:
        yield from scanner.take_space()
        key = yield from _read_value(scanner)
        if not isinstance(key, str):
            raise Damaged
        yield from expect(scanner, _COLON)
        yield from scanner.take_space()
        if name_key is None:
            call.begin(key)
        if key == name_key:
            call.begin((yield from _read_value(scanner)))
        elif name_key is None or key in _ARGUMENT_KEYS:
            if has_arguments:
                raise Damaged
            has_arguments = True
            if (yield from scanner.take(_BRACE)):
                yield from read_arguments(scanner, call)
            else:
                call.write_object((yield from _read_value(scanner)))
        else:
            strays[key] = yield from _read_value(scanner)
        if (yield from expect(scanner, _AFTER_MEMBER))["last"]:
            break
    for key, value in strays.items():
        has_slipped_out = key in call.parameters.declared and key not in _IDLE_KEYS
        is_misspelt = isinstance(value, dict) and not has_arguments
        if has_slipped_out or is_misspelt:
            raise Damaged


def refuse_more_members(scanner: Scanner) -> Reading[None]:
    """Raises `Damaged` if a member follows the call's end, as after one brace too many."""
    if (yield from scanner.peek(_ANOTHER_MEMBER)):
        raise Damaged


def copy_string(scanner: Scanner, write: Write) -> Reading[None]:
    """Copies the rest of a string as it stands, whatever marks it holds."""
    while found := (yield from scanner.until(_IN_STRING, write)):
        write(text := scanner.skip(found))
        if text == '"':
            return


def _read_string(scanner: Scanner, write: Write) -> Reading[None]:
    """Copies the rest of a string. Its backslashes stand for themselves if none begins an escape.

    One that has both kinds, such as `C:\\new\\dir`, can be read in two ways, and is damaged.
    """
    marks, has_bare_backslash = _EVERY_ESCAPE, False
    while found := (yield from scanner.until(marks, write)):
        text = scanner.skip(found)
        if text == '"':
            write(text)
            return
        if marks is _EVERY_ESCAPE and _ESCAPE.fullmatch(text):
            if has_bare_backslash:
                break
            marks = _IN_STRING
        elif text < " " or marks is _EVERY_ESCAPE:
            has_bare_backslash |= text[0] == "\\"
            text = json.dumps(text, ensure_ascii=False)[1:-1]
        write(text)
    raise Damaged


def _read_value(scanner: Scanner) -> Reading[Any]:
    start = yield from scanner.peek(_VALUE_START)
    if not start:
        raise Damaged
    pieces = [scanner.skip(start)]
    if start["open"] == '"':
        yield from _read_string(scanner, pieces.append)
    elif start["open"] == "'":
        pieces = [(yield from string_as_json(scanner, "'"))]
    elif start["open"]:
        pieces.append((yield from read_members(scanner, pieces.append)))
    return load_json("".join(pieces))
