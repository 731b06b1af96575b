"""Merges what a row of a schema's parts says of types, of strings, of numbers and of counts."""

import sys
from collections.abc import Iterator
from typing import Any

from tokenwire_router.text.reply.dialects.json_schema.alternatives import Row, Skip
from tokenwire_router.text.reply.dialects.json_schema.coverage import Coverage
from tokenwire_router.text.reply.dialects.json_schema.patterns import (
    FORMATS,
    for_grammar,
    for_validator,
)
from tokenwire_router.text.reply.dialects.json_schema.standard import PLACE, is_any, refuse
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES
from tokenwire_router.typedefs import Json

_LOWER, _UPPER = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")
_LARGEST_BOUND = 9 * 10**18  # llguidance fails on the bounds of a 64-bit integer itself
_MATCH_LIMIT_S = 0.05


def types_of(part: Json) -> set[str]:
    """The types that `part` allows. An integer is a number too."""
    named = set(part.get("type", ALL_TYPES))
    return named | {"integer"} if "number" in named else named


def without_negated(types: set[str], part: Json, skip: Skip) -> set[str]:
    """What `not` leaves of `types`. It can be enforced where it names nothing but types."""
    if (negated := part.get("not", False)) is False:
        return types
    if is_any(negated):
        return set()
    named = types_of(negated)
    if negated.keys() == {"type", PLACE} and not ("number" in types - named and "integer" in named):
        return types - named
    if types & named:
        skip("not", part)
    return types


def counts(row: Row, what: str) -> tuple[int, int | None]:
    """The least and the most that `row` allows of a length, of items or of properties."""
    least = max((part.get(f"min{what}", 0) for part in row), default=0)
    return least, min((part[f"max{what}"] for part in row if f"max{what}" in part), default=None)


def string_keywords(row: Row, coverage: Coverage, skip: Skip) -> Json | None:
    """The lengths and the patterns of a string. A format that we do not know is only a remark."""
    least, most = counts(row, "Length")
    if most is not None and least > most:
        return None
    lengths = ({"minLength": least} if least else {}) | (
        {} if most is None else {"maxLength": most}
    )
    found: Json = {}
    for keyword, part, addition in _string_constraints(row, lengths):
        if addition and "pattern" in addition and "pattern" in found:
            addition = {"allOf": [*found.get("allOf", ()), addition]}
        if addition and coverage.compiles({"type": "string"} | found | addition):
            found |= addition
        else:
            skip(keyword, part)
    return found


def _string_constraints(row: Row, lengths: Json) -> Iterator[tuple[str, Json, Json | None]]:
    for keyword, length in lengths.items():
        yield keyword, next(part for part in row if keyword in part), {keyword: length}
    for part in row:
        if part.get("pattern"):
            pattern = anchored(part["pattern"], part)
            yield "pattern", part, {"pattern": pattern} if pattern else None
        if part.get("format") in FORMATS:
            yield "format", part, {"pattern": f"^(?:{FORMATS[part['format']]})$"}


def anchored(pattern: str, part: Json) -> str | None:
    """The pattern with one anchor at each end and no other, or None if no grammar can hold it."""
    if whole := for_grammar(pattern):
        return f"^{whole}$"
    try:
        for_validator(pattern)
    except ValueError as error:
        raise refuse("the pattern", part[PLACE], str(error)) from error
    return None


def as_one_pattern(schema: Json) -> str | None:
    """The pattern that says all that the normal schema of a string does, if there is one."""
    keywords = schema.keys() - {"type"}
    if keywords and keywords <= {"minLength", "maxLength"}:
        return rf"^[\s\S]{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}$"
    return schema["pattern"] if keywords == {"pattern"} else None


def member_parts(part: Json, name: str) -> list[Any]:
    """The schemas that `part` has for its member `name`."""
    parts = [part["properties"][name]] if name in part.get("properties", ()) else []
    for pattern, schema in part.get("patternProperties", {}).items():
        try:
            parts += [schema] if for_validator(pattern).search(name, timeout=_MATCH_LIMIT_S) else []
        except (TimeoutError, ValueError) as error:
            raise refuse("patternProperties", part[PLACE], "has a bad or slow pattern") from error
    return parts or [part.get("additionalProperties", True)]


def number_keywords(row: Row, kind: str, coverage: Coverage, skip: Skip) -> Json | None:
    """The bounds and the step of a number or an integer."""
    wanted: dict[str, tuple[Json, float]] = {}
    for part in row:
        for keyword in (*_LOWER, *_UPPER):
            sign = -1 if keyword in _LOWER else 1
            if keyword in part and sign * part[keyword] < sys.float_info.max:
                bound = min(sign * part[keyword], _LARGEST_BOUND)
                if keyword not in wanted or bound < sign * wanted[keyword][1]:
                    wanted[keyword] = part, sign * bound
        step = part.get("multipleOf")
        if step and wanted.setdefault("multipleOf", (part, step))[1] != step:
            skip("multipleOf", part)
    for low, high in ((low, high) for low in _LOWER for high in _UPPER):
        if low in wanted and high in wanted:
            gap = wanted[high][1] - wanted[low][1]
            if gap < 0 or (gap == 0 and (low, high) != ("minimum", "maximum")):
                return None
    found: Json = {}
    for keyword, (part, value) in wanted.items():
        if coverage.compiles({"type": kind} | found | {keyword: value}):
            found[keyword] = value
        else:
            skip(keyword, part)
    return found
