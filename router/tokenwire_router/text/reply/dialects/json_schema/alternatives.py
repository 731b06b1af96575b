"""Takes the references, unions and intersections out of a standard schema's top level.

What is left is a list of alternatives. Each is a row of parts, all of which a value must fit.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tokenwire_common.grammars import cannot_enforce
from tokenwire_router.text.reply.dialects.json_schema.standard import PLACE
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, resolve, type_of
from tokenwire_router.typedefs import Json

Row = list[Json]
Skip = Callable[[str, Json], None]  # takes a keyword that cannot be enforced, and its part
Spend = Callable[[int], None]  # counts work, and raises when there has been too much

COMBINERS = ("$ref", "allOf", "anyOf", "oneOf", "dependentRequired", "dependentSchemas")
BRANCH = "$branch"  # in a row, the part that tells which branch of which `oneOf` it has taken
_MOST_COMBINATIONS = 256
_MOST_ROWS = 10_000


class Alternatives:
    """Finds the alternatives of any parts of one schema."""

    def __init__(self, root: Json, skip: Skip, spend: Spend) -> None:
        self._root = root
        self._skip = skip
        self._spend = spend

    def of(self, parts: Iterable[Any]) -> list[Row]:
        """The alternatives for a value that fits all of `parts`."""
        rows: list[Row] = [[]]
        for part in parts:
            rows = self._combine(rows, self._of_one(part), "allOf", part)
        return rows

    def _of_one(self, part: Any) -> list[Row]:
        if isinstance(part, bool):
            return [[]] * part
        referred = [resolve(self._root, part["$ref"])] if "$ref" in part else []
        rows = self._combine(self.of([*referred, *part.get("allOf", ())]), [[part]], "allOf", part)
        for keyword, choices in self._unions(part):
            rows = self._combine(rows, choices, keyword, part)
        return rows

    def _unions(self, part: Json) -> Iterator[tuple[str, list[Row]]]:
        for keyword in ("anyOf", "oneOf"):
            choices: list[Row] = []
            for index, branch in enumerate(part.get(keyword, ())):
                taken = [{BRANCH: (part, index)}] * (keyword == "oneOf")
                choices += [row + taken for row in self._of_one(branch)]
                if len(choices) > _MOST_ROWS:
                    raise cannot_enforce(f"{keyword} at {part[PLACE]} has too many alternatives")
            if keyword in part:
                yield keyword, choices
        for keyword in ("dependentRequired", "dependentSchemas"):
            for name, need in part.get(keyword, {}).items():
                need = {"required": need} if isinstance(need, list) else need
                present = self.of([{"type": ["object"], "required": [name]}, need])
                yield keyword, [[{"properties": {name: False}}], *present]

    def _combine(self, rows: list[Row], choices: list[Row], keyword: str, part: Json) -> list[Row]:
        if min(len(rows), len(choices)) > 1 and len(rows) * len(choices) > _MOST_COMBINATIONS:
            self._skip(keyword, part)
            return rows
        combined = [list({id(p): p for p in a + b}.values()) for a in rows for b in choices]
        self._spend(4 * sum(map(len, combined)) + 4)
        return combined


def keep_branches_apart(
    rows: list[Row], schemas: list[Json], look_up: Callable[[Any], Any], skip: Skip
) -> None:
    """Narrows the normal `schemas` of `rows`, so that none has a value of another branch.

    A `oneOf` refuses a value that fits two branches, which a grammar cannot. Where only a tag with
    a default tells them apart, the tag becomes required.
    """
    unions: dict[int, tuple[Json, list[tuple[int, Json]]]] = {}
    for row, schema in zip(rows, schemas, strict=True):
        for union, index in (part[BRANCH] for part in row if BRANCH in part):
            unions.setdefault(id(union), (union, []))[1].append((index, schema))
    changes: list[tuple[Json, list[str]]] = []
    for union, branches in unions.values():
        if all("enum" in schema for _, schema in branches):
            pairs = {(index, key) for index, schema in branches for key in _keys(schema)}
            if len(pairs) > len({key for _, key in pairs}):
                skip("oneOf", union)
        elif len(branches) > _MOST_COMBINATIONS:
            skip("oneOf", union)
        else:
            for a, b in ((a, b) for i, a in branches for j, b in branches if i != j):
                if (tags := _find_tags(a, b, look_up)) is None:
                    skip("oneOf", union)
                elif not _are_apart(a, b, look_up):
                    changes.append((a, tags))
    for schema, tags in changes:
        schema["type"] = ["object"]
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *tags]))


def value_key(value: Any) -> str:
    """A key that is equal for equal values. To Python, true equals 1."""
    return json.dumps(int(value) if type_of(value) == "integer" else value, sort_keys=True)


def _find_tags(a: Json, b: Json, look_up: Callable[[Any], Any]) -> list[str] | None:
    """The names that an object of `a` must have to be none of `b`. None if no names will do."""
    if _are_apart(a, b, look_up):
        return []
    is_object = a["type"] == ["object"] if "type" in a else a.keys() & {"properties", "required"}
    if "enum" in b or not is_object:
        return None
    if _are_apart(a | {"type": ["object"]}, b, look_up):
        return []
    for name, member in a.get("properties", {}).items():
        is_tag = isinstance(member := look_up(member), dict) and "enum" in member
        if is_tag and _are_apart(member, _member(b, name), look_up):
            return [name]
    return None


def _are_apart(a: Any, b: Any, look_up: Callable[[Any], Any], depth: int = 2) -> bool:
    """Whether two normal schemas surely share no value."""
    a, b = look_up(a), look_up(b)
    if a is False or b is False:
        return True
    if "enum" in a and "enum" in b:
        return _keys(a).isdisjoint(_keys(b))
    shared = _types(a) & _types(b)
    if shared == {"number"}:
        return _is_below(a, b) or _is_below(b, a)
    if shared == {"object"} and depth and not ("enum" in a or "enum" in b):
        names = [*a.get("required", ()), *b.get("required", ())]
        return any(_are_apart(_member(a, n), _member(b, n), look_up, depth - 1) for n in names)
    return not shared


def _is_below(a: Json, b: Json) -> bool:
    return any(
        a[top] < b[bottom] or (a[top] == b[bottom] and (top, bottom) != ("maximum", "minimum"))
        for top in a.keys() & {"maximum", "exclusiveMaximum"}
        for bottom in b.keys() & {"minimum", "exclusiveMinimum"}
    )


def _member(schema: Json, name: str) -> Any:
    others = {} if "patternProperties" in schema else schema.get("additionalProperties", {})
    return schema.get("properties", {}).get(name, others)


def _keys(schema: Json) -> set[str]:
    return set(map(value_key, schema["enum"]))


def _types(schema: Json) -> set[str]:
    kinds = map(type_of, schema["enum"]) if "enum" in schema else schema.get("type", ALL_TYPES)
    return {"number" if kind == "integer" else kind for kind in kinds}
