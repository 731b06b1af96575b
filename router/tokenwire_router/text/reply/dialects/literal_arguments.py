"""Reads arguments that are written as Python's literals or as Gemma's, and writes them as JSON."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from tokenwire_router.text.reply.dialects.pending_call import (
    Damaged,
    PendingCall,
    dump_json,
    expect,
    load_json,
)
from tokenwire_router.text.reply.dialects.scanner import (
    AT_END,
    END,
    MarkPattern,
    Reading,
    Scanner,
    pattern,
)
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, Parameters

_RAW_QUOTE = '<|"|>'
_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[\w -]+\}|[0-7]{3}|[^xuUN0-7])"
_STRING_ENDS = {_RAW_QUOTE: MarkPattern.of(_RAW_QUOTE)} | {
    quote: MarkPattern(rf"{quote}|{_ESCAPE}|\\0(?P<ahead>[^0-7])", rf"[{quote[0]}\\]")
    for quote in ("'", '"', "'''", '"""')
}
_ESCAPED = dict(zip("abfnrtv\\'\"/0", "\a\b\f\n\r\t\v\\'\"/\0", strict=True)) | {"\n": ""}

_QUOTES = rf"""{re.escape(_RAW_QUOTE)}|'''|\"\"\"|'(?P<ahead>[^']|'[^'])|"(?P<ahead>[^"]|"[^"])"""
_AFTER_BARE = rf"""=:,(){{}}\[\]'"<\n{END}"""
_VALUE = pattern(rf"{_QUOTES}|[\[({{]|[^{_AFTER_BARE}]+(?P<ahead>[{_AFTER_BARE}])")
_WORDS_OF_TEXT = re.compile(r"[-+./@#~\w]+( +\w[-./@\w]*)*")  # and no expression
_KEY = pattern(rf"""{_QUOTES}|(?P<bare>[^=:,(){{}}\[\]'"<]+)(?P<ahead>[=:])""")
_ASSIGN, _COMMA = pattern("[=:]"), pattern(",")
_CLOSERS = {"(": pattern(r"\)"), "[": pattern(r"\]"), "{": pattern(r"\}")}
_AFTER_STRING = pattern(r"\s*[,:}\]]")
_WORDS = {"True": "true", "False": "false", "None": "null"}
_MOST_DEPTH = 64


def read_arguments(scanner: Scanner, call: PendingCall, bracket: str) -> Reading[None]:
    """Reads from just after the opening `bracket` to just after its partner."""
    while (yield from _has_item(scanner, bracket, is_first=not call.keys)):
        key = yield from _read_key(scanner)
        call.claim_key(key)
        call.write_key(key)
        yield from _read_value(scanner, call, call.parameters.member(key), 0)


def load_literal(text: str) -> Any:
    """The value that all of `text` stands for. Raises `Damaged` if there is none."""
    held = PendingCall({}, False, None)

    def read(scanner: Scanner) -> Reading[None]:
        yield from _read_value(scanner, held, None, 0)
        yield from expect(scanner, AT_END)

    scanner = Scanner(read)
    scanner.feed(text)
    scanner.finish(is_cut=False)
    return load_json("".join(held.pieces))


def string_as_json(scanner: Scanner, quote: str) -> Reading[str]:
    """Reads the rest of the string that `quote` has opened, and returns all of it as JSON."""
    held = PendingCall({}, False, None)
    yield from _read_string(scanner, held, quote)
    return "".join(held.pieces)


def _has_item(scanner: Scanner, bracket: str, is_first: bool) -> Reading[bool]:
    yield from scanner.take_space()
    has_comma = not is_first and (yield from scanner.take(_COMMA))
    yield from scanner.take_space()
    if (yield from scanner.take(_CLOSERS[bracket])):
        return False
    if not (is_first or has_comma):
        raise Damaged
    return True


def _read_key(scanner: Scanner) -> Reading[str]:
    found = yield from scanner.peek(_KEY)
    if not found:
        raise Damaged
    key = scanner.skip(found).strip()
    if not found["bare"]:
        key = load_json((yield from string_as_json(scanner, quote=key)))
    yield from expect(scanner, _ASSIGN)
    return key


def _read_value(
    scanner: Scanner, call: PendingCall, schema: Parameters | None, depth: int
) -> Reading[None]:
    """Reads one value. A string may lack its quotes only where `schema` allows a string."""
    yield from scanner.take_space()
    found = yield from scanner.peek(_VALUE)
    if not found or depth > _MOST_DEPTH:
        raise Damaged
    start = scanner.skip(found)
    if start in _STRING_ENDS:
        yield from _read_string(scanner, call, quote=start)
    elif start in _CLOSERS:
        call.write("{" if start == "{" else "[")
        count = 0
        while (yield from _has_item(scanner, start, is_first=not count)):
            if count:
                call.write(", ")
            if start == "{":
                key = yield from _read_key(scanner)
                call.write(dump_json(key) + ": ")
                inner = schema and schema.member(key)
            else:
                inner = schema and schema.item(count)
            yield from _read_value(scanner, call, inner, depth + 1)
            count += 1
        call.write("}" if start == "{" else "]")
    else:
        call.write(_bare_value(start.strip(), schema))


def _bare_value(text: str, schema: Parameters | None) -> str:
    with suppress(Damaged):
        return dump_json(load_json(_WORDS.get(text, text)))
    may_be_string = schema and "string" in (schema.whole.types or ALL_TYPES)
    if not (may_be_string and _WORDS_OF_TEXT.fullmatch(text)):
        raise Damaged
    return dump_json(text)


def _read_string(scanner: Scanner, call: PendingCall, quote: str) -> Reading[None]:
    call.write('"')
    while found := (yield from scanner.until(_STRING_ENDS[quote], call.write_in_string)):
        mark = scanner.skip(found)
        if mark.startswith("\\u"):
            call.write(mark)  # it may be half of a pair
        elif mark != quote:
            if text := _unescape(mark):
                call.write_in_string(text)
        elif quote != _RAW_QUOTE or (yield from scanner.peek(_AFTER_STRING)):
            call.write('"')
            return
        elif call.pieces[-1].endswith((":", ",", "[")):
            break  # this mark opens the next string, so the last one was never closed
        else:
            call.write_in_string(mark)
    raise Damaged


def _unescape(escape: str) -> str:
    kind = escape[1]
    if len(escape) == 2:
        return _ESCAPED.get(kind, escape)
    with suppress(KeyError, ValueError, OverflowError):
        if kind == "N":
            return unicodedata.lookup(escape[3:-1])
        char = chr(int(escape[2:], 16) if kind in "xU" else int(escape[1:], 8))
        return char.encode().decode()  # raises for a surrogate
    raise Damaged
