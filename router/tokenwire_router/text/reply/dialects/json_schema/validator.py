"""Checks a strict tool's arguments against its schema, within a limit of CPU time.

The schema is a client's, and this runs on the event loop. So each keyword looks at the clock, and
those that `jsonschema` could spend minutes on are replaced.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from tokenwire_common.grammars import cannot_enforce
from tokenwire_router.text.reply.dialects.json_schema.patterns import FORMATS, for_validator
from tokenwire_router.text.reply.dialects.json_schema.standard import PLACE, refuse, standardise
from tokenwire_router.text.reply.dialects.schemas import Parameters
from tokenwire_router.typedefs import Json

_LIMIT_S = 0.25

Errors = Iterable[ValidationError]
Keyword = Callable[[Any, Any, Any, Json], Errors]


class StrictParameters(Parameters):
    """The parameters of a strict tool. All its calls share one allowance of CPU time."""

    def __init__(self, schema: Json) -> None:
        super().__init__(schema)
        self._time_left_s = _LIMIT_S

    def check_schema(self) -> None:
        """Raises a refusal if no value could be checked against the schema."""
        clock = _Clock(_LIMIT_S)
        for part in _parts(self._schema):
            patterns = [*part.get("patternProperties", ()), part.get("pattern", "")]
            for pattern in filter(None, patterns):
                try:
                    clock.time_left_s()
                    for_validator(pattern)
                except ValueError as error:
                    raise refuse("the pattern", part[PLACE], str(error)) from error
                except TimeoutError as error:
                    raise cannot_enforce("its patterns take too long to compile") from error

    def accepts(self, arguments: Any) -> bool:
        """Whether the arguments are valid. They are not, if finding that out takes too long."""
        clock = _Clock(self._time_left_s)
        try:
            self._spell_out_names(arguments, clock)
            return bool(_Validator(self._schema, format_checker=clock).is_valid(arguments))
        except (TimeoutError, RecursionError, ValueError):
            return False
        finally:
            self._time_left_s = clock.deadline - time.thread_time()

    def _spell_out_names(self, arguments: Any, clock: "_Clock") -> None:
        """Puts for each of `patternProperties` a pattern of just the names at hand that match it.

        jsonschema matches these patterns in several keywords, with no timeout.
        """
        names = set(_names(arguments)) if self._by_pattern else set()
        for part, given in self._by_pattern:
            part["patternProperties"] = spelt = {}
            for index, (pattern, schema) in enumerate(given.items()):
                matching = [re.escape(name) for name in names if clock.matches(pattern, name)]
                spelt[rf"(?#{index})^(?:{'|'.join(matching) if matching else '(?!)'})\Z"] = schema

    @cached_property
    def _by_pattern(self) -> list[tuple[Json, Json]]:
        """Each part that has `patternProperties`, with those as they were given."""
        parts = _parts(self._schema)
        return [(part, given) for part in parts if (given := part.get("patternProperties"))]

    @cached_property
    def _schema(self) -> Json:
        return standardise(self._root)


class _Clock:
    """The time left for a validation. It travels as the format checker, which every part gets."""

    def __init__(self, limit_s: float) -> None:
        self.deadline = time.thread_time() + limit_s

    def time_left_s(self) -> float:
        if (time_left_s := self.deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return time_left_s

    def matches(self, pattern: str, text: str) -> bool:
        return bool(for_validator(pattern).search(text, timeout=self.time_left_s()))


def _names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _names(item)


def _parts(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        if isinstance(schema.get(PLACE), str):
            yield schema
            schema = {k: v for k, v in schema.items() if k not in ("const", "enum")}
        schema = list(schema.values())
    for item in schema if isinstance(schema, list) else ():
        yield from _parts(item)


def _timed(keyword: Keyword, validator: Any, value: Any, instance: Any, schema: Json) -> Errors:
    validator.format_checker.time_left_s()
    return keyword(validator, value, instance, schema)


def _pattern(validator: Any, pattern: str, instance: Any, _: Json) -> Errors:
    if isinstance(instance, str) and not validator.format_checker.matches(pattern, instance):
        yield ValidationError("pattern")


def _format(validator: Any, name: str, instance: Any, schema: Json) -> Errors:
    if name in FORMATS:
        yield from _pattern(validator, f"(?i)^(?:{FORMATS[name]})$", instance, schema)


def _unique_items(_: Any, is_asked: bool, instance: Any, __: Json) -> Errors:
    if is_asked and isinstance(instance, list):
        items = json.loads(json.dumps(instance), parse_float=_plainest_number)
        if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
            yield ValidationError("uniqueItems")


def _plainest_number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _multiple_of(_: Any, step: float, instance: Any, __: Json) -> Errors:
    """Divides in decimals, since in floats 0.07 is no multiple of 0.01."""
    if type(instance) in (int, float) and Fraction(str(instance)) % Fraction(str(step)):
        yield ValidationError("multipleOf")


_KEYWORDS: dict[str, Any] = Draft202012Validator.VALIDATORS | {
    "format": _format,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "uniqueItems": _unique_items,
}
_Validator: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: partial(_timed, keyword) for name, keyword in _KEYWORDS.items()}
)
