"""Reduces a client's JSON Schema to the few forms that a grammar can enforce.

A normal schema is `false`, a `$ref` alone, an `anyOf` alone, an `enum` alone, or types with their
keywords. A keyword that constrains nothing is dropped, and one with an equal is replaced. Any other
goes to `skip`, which refuses it if the schema is strict.
"""

import time
from collections.abc import Iterable
from typing import Any

from tokenwire_common.grammars import cannot_enforce
from tokenwire_router.text.reply.dialects.json_schema import scalars
from tokenwire_router.text.reply.dialects.json_schema.alternatives import (
    BRANCH,
    COMBINERS,
    Alternatives,
    Row,
    Skip,
    Spend,
    keep_branches_apart,
    value_key,
)
from tokenwire_router.text.reply.dialects.json_schema.coverage import Coverage
from tokenwire_router.text.reply.dialects.json_schema.standard import (
    DEFINITIONS,
    PLACE,
    is_any,
    standardise,
)
from tokenwire_router.text.reply.dialects.json_schema.validator import StrictParameters
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, resolve, type_of
from tokenwire_router.typedefs import Json

_SETTLED = frozenset({*COMBINERS, BRANCH, PLACE, "$defs", "type", "const", "enum"})
_STRING = {"type": ["string"]}
_MOST_COUNTED_ITEMS = 10_000  # llguidance makes rules for them, and fails on many more
_WORK_PER_S = 1_000_000


class Normaliser:
    """Normalises one schema. Its methods for a type give its keywords, or None if no value fits."""

    def __init__(self, schema: Json, coverage: Coverage, skip: Skip, spend: Spend) -> None:
        self._root = standardise(schema)
        self._coverage = coverage
        self._spend = spend
        self._skip = skip
        self._alternatives = Alternatives(self._root, skip, spend)
        self._parts: dict[frozenset[int], list[Any]] = {}  # kept, since their IDs are the key
        self._results: dict[frozenset[int], Any] = {}
        self._names: dict[frozenset[int], str] = {}
        self._by_name: dict[str, frozenset[int]] = {}
        self._empty_place = ""  # the first that no value fits

    def normalise(self) -> Json:
        if (root := self._value([self._root])) is False:
            raise cannot_enforce(f"no value fits the schema at {self._empty_place or '#'}")
        return dict(root) | {"$defs": {name: self._results[k] for k, name in self._names.items()}}

    def _value(self, given: Iterable[Any]) -> Any:
        """The normal schema for a value that fits all of `given`. One that recurs gets a name."""
        if not (parts := [part for part in given if not is_any(part)]):
            return {}
        is_shared = False
        if len(parts) == 1 and parts[0] and parts[0].keys() == {"$ref", PLACE}:
            parts, is_shared = [resolve(self._root, parts[0]["$ref"])], True
        if (key := frozenset(map(id, parts))) in self._parts:
            is_shared = True
        else:
            self._parts[key] = parts
            self._results[key] = self._union(parts)
        if key in self._results and not (is_shared and self._results[key]):
            return self._results[key]
        name = self._names.setdefault(key, f"n{len(self._names)}")
        self._by_name[name] = key
        return {"$ref": DEFINITIONS + name}

    def _look_up(self, schema: Any) -> Any:
        """What a normal schema refers to. One that is not done yet counts as any value."""
        if schema and "$ref" in schema:
            return self._results.get(self._by_name[schema["$ref"].removeprefix(DEFINITIONS)], {})
        return schema

    def _union(self, parts: list[Any]) -> Any:
        outer = parts[0] if len(parts) == 1 else None
        found = ((row, self._merge(row, outer)) for row in self._alternatives.of(parts))
        rows = [(row, schema) for row, schema in found if schema is not None]
        schemas = [schema for _, schema in rows]
        keep_branches_apart([row for row, _ in rows], schemas, self._look_up, self._skip)
        if not schemas and all(parts):
            self._empty_place = self._empty_place or parts[0].get(PLACE, "")
        return {"anyOf": schemas} if len(schemas) > 1 else schemas[0] if schemas else False

    def _merge(self, row: Row, outer: Any) -> Json | None:
        self._spend(16 * len(row))
        types = set(ALL_TYPES)
        for part in row:
            types &= scalars.types_of(part)
        lists = [part["enum"] for part in row if "enum" in part]
        if lists := lists + [[part["const"]] for part in row if "const" in part]:
            shared = set.intersection(*(set(map(value_key, values)) for values in lists))
            values = [v for v in lists[0] if type_of(v) in types and value_key(v) in shared]
            self._spend(2 * sum(map(len, lists)))
            rest = [{k: v for k, v in part.items() if k not in _SETTLED} for part in row]
            return {"enum": values} if (values := self._fitting(values, rest)) else None

        for part in row:
            types = scalars.without_negated(types, part, self._skip)
            if "if" in part and not all(is_any(part.get(k, True)) for k in ("then", "else")):
                self._skip("if", part)
        if "number" in types:
            types.discard("integer")
        coverage, merged = self._coverage, Json()
        for kind in sorted(types):
            keywords: Json | None = {}
            if kind == "string":
                keywords = scalars.string_keywords(row, coverage, self._skip)
            elif kind in ("integer", "number"):
                keywords = scalars.number_keywords(row, kind, coverage, self._skip)
            elif kind in ("array", "object"):
                keywords = (self._array if kind == "array" else self._object)(row, outer)
            if keywords is None:
                types.remove(kind)
            merged |= keywords or {}
        is_untyped = len(types) == len(ALL_TYPES) - 1 and not any("type" in part for part in row)
        return merged if is_untyped else {"type": sorted(types)} | merged if types else None

    def _array(self, row: Row, outer: Any) -> Json | None:
        least, most = scalars.counts(row, "Items")
        most = most and min(most, max(least, _MOST_COUNTED_ITEMS))
        rest = [part["items"] for part in row if "items" in part]
        leftover = self._unevaluated(row, outer, "unevaluatedItems", is_moot=bool(rest))
        first = []
        for index in range(max((len(part.get("prefixItems", ())) for part in row), default=0)):
            each = (
                (part.get("prefixItems", [])[index:] or [part.get("items", True)]) for part in row
            )
            if index == most or (item := self._value(items[0] for items in each)) is False:
                most = index
                break
            first.append(item)
        if (items := self._value(rest + leftover) if most != len(first) else False) is False:
            most = len(first)
        if most is not None and least > most:
            return None
        for part in row:
            if part.get("uniqueItems") and (most is None or most > 1):
                self._skip("uniqueItems", part)
            if "contains" in part and (part.get("minContains", 1) or "maxContains" in part):
                self._skip("contains", part)
        found = {"prefixItems": first or None, "items": None if items == {} else items}
        return _given(found | {"minItems": least or None, "maxItems": most})

    def _object(self, row: Row, outer: Any) -> Json | None:
        required = list(dict.fromkeys(name for part in row for name in part.get("required", ())))
        listed = dict.fromkeys(name for part in row for name in part.get("properties", ()))
        rest = [part["additionalProperties"] for part in row if "additionalProperties" in part]
        leftover = self._unevaluated(row, outer, "unevaluatedProperties", is_moot=bool(rest))
        namers = [part for part in row if not is_any(part.get("propertyNames", True))]
        name_parts = [part["propertyNames"] for part in namers]
        keys = self._look_up(self._value([*name_parts, _STRING])) if namers else _STRING
        has_few_keys = keys is False or "enum" in keys
        names = [*listed, *required, *(keys["enum"] if keys and has_few_keys else ())]
        allowed = set(self._fitting(names, name_parts))
        closed = [part for part in row if part.get("additionalProperties") is False]
        # zod writes an intersection as closed objects that forbid each other's members.
        is_clash = len(closed) > 1 and any(
            name in listed and False in scalars.member_parts(part, name)
            for part in closed
            for name in required
        )
        if is_clash:
            self._skip("additionalProperties", closed[0])
        properties = {}
        for name in dict.fromkeys(names):
            parts = [each for part in row for each in scalars.member_parts(part, name)]
            parts = [part for part in parts if part is not False or not is_clash]
            parts += [] if name in listed else leftover
            properties[name] = name in allowed and self._value(parts)
        if any(properties[name] is False for name in required):
            return None

        others = not has_few_keys and self._value(rest + leftover)
        found: Json = {"required": required or None}
        if properties or any("properties" in part for part in row):
            found["properties"] = properties
        if rest or others != {}:
            found["additionalProperties"] = others
        if not has_few_keys:
            found |= self._by_pattern(row, others, keys, namers)
        return self._counted(row, _given(found))

    def _by_pattern(self, row: Row, others: Any, keys: Json, namers: Row) -> Json:
        """The keywords for the members that are not listed, where patterns have a say in them."""
        owners = [part for part in row if part.get("patternProperties")]
        if keys != _STRING and (owners or others is not False):
            if not owners and (pattern := scalars.as_one_pattern(keys)):
                by_pattern = {"patternProperties": {pattern: others}, PLACE: namers[0][PLACE]}
                return by_pattern | {"additionalProperties": False}
            self._skip("propertyNames", namers[0])
        if not owners:
            return {}
        given = owners[0]["patternProperties"]
        patterns = [scalars.anchored(pattern, owners[0]) for pattern in given]
        closers = [p for p in row if p.keys() & {"additionalProperties", "unevaluatedProperties"}]
        if all(part is owners[0] for part in owners + closers) and all(patterns):
            trial = {"type": "object", "patternProperties": dict.fromkeys(patterns, True)}
            if len(set(patterns)) == len(patterns) and self._coverage.compiles(trial):
                values = (self._value([value]) for value in given.values())
                by_pattern = dict(zip(map(str, patterns), values, strict=True))
                return {"patternProperties": by_pattern, PLACE: owners[0][PLACE]}
        values = (value for part in owners for value in part["patternProperties"].values())
        if others != {} or not all(map(is_any, values)):
            self._skip("patternProperties", owners[0])
        return {"additionalProperties": {}}

    def _counted(self, row: Row, schema: Json) -> Json | None:
        """Adds to an object's keywords the bounds on its members that say anything more."""
        least, most = scalars.counts(row, "Properties")
        properties, num_required = schema.get("properties", {}), len(schema.get("required", ()))
        is_closed = (
            schema.get("additionalProperties") is False and "patternProperties" not in schema
        )
        num_allowed = sum(member is not False for member in properties.values())
        if (most is not None and most < max(least, num_required)) or (
            is_closed and least > num_allowed
        ):
            return None
        most = None if most is None or (is_closed and most >= num_allowed) else most
        least_asked = least if least > num_required else None
        if not (bounds := _given({"minProperties": least_asked, "maxProperties": most})):
            return schema
        keyword = next(iter(bounds))
        part = next(part for part in row if keyword in part)
        outline = schema | bounds | {"type": "object"}
        for key in schema.keys() & {"properties", "patternProperties"}:
            outline[key] = {name: member is not False for name, member in schema[key].items()}
        outline["additionalProperties"] = schema.get("additionalProperties") is not False
        if self._coverage.compiles(outline):
            return schema | bounds | {PLACE: part[PLACE]}
        self._skip(keyword, part)
        return schema

    def _unevaluated(self, row: Row, outer: Any, keyword: str, *, is_moot: bool) -> list[Any]:
        """The schema for what no part of `row` names. Only the outermost part sees all of them."""
        owners = [part for part in row if not is_any(part.get(keyword, True))]
        for part in owners:
            if part is not outer:
                self._skip(keyword, part)
        return [part[keyword] for part in owners if part is outer and not is_moot]

    def _fitting(self, values: list[Any], parts: list[Any]) -> list[Any]:
        """Those of `values` that fit all of `parts`, which are standard."""
        if all(map(is_any, parts)):
            return values
        start = time.thread_time()
        validator = StrictParameters({"allOf": parts, "$defs": self._root["$defs"]})
        fitting = list(filter(validator.accepts, values))
        self._spend(int((time.thread_time() - start) * _WORK_PER_S))
        return fitting


def _given(keywords: Json) -> Json:
    return {keyword: value for keyword, value in keywords.items() if value is not None}
