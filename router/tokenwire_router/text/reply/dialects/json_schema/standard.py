"""Checks a client's JSON Schema, and rewrites it from whichever draft into 2020-12.

Only the keywords that constrain a value are kept. Each reference leads into the root's `$defs`, and
each part has its place in the client's schema as its `$comment`.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from tokenwire_common.grammars import cannot_enforce
from tokenwire_protos.validation import RequestError
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, resolve
from tokenwire_router.typedefs import Json

DEFINITIONS = "#/$defs/"
PLACE = "$comment"

_ONE_SCHEMA = (
    *("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_LISTS_OF_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_COUNTS = [
    end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")
]
_MOST_PARTS = 50_000
_MOST_PLACE_CHARS = 200


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


# For each keyword, what its value must be.
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(_ONE_SCHEMA, ("a schema", lambda v: isinstance(v, dict | bool))),
    **dict.fromkeys((*_LISTS_OF_SCHEMAS, "enum"), ("a list", lambda v: isinstance(v, list))),
    **dict.fromkeys(_MAPS_OF_SCHEMAS, ("an object", lambda v: isinstance(v, dict))),
    **dict.fromkeys(("$ref", "pattern", "format"), ("a string", lambda v: isinstance(v, str))),
    **dict.fromkeys(_COUNTS, ("a count", lambda v: _is_number(v) and v >= 0 and v % 1 == 0)),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), ("a number", _is_number)
    ),
    "multipleOf": ("a number above 0", lambda v: _is_number(v) and v > 0),
    "const": ("a value", lambda v: True),
    "type": ("a type or a list of types", _are_names),
    "required": ("a list of names", _are_names),
    "uniqueItems": ("true or false", lambda v: isinstance(v, bool)),
    "dependentRequired": (
        "an object with lists of names",
        lambda v: isinstance(v, dict) and all(map(_are_names, v.values())),
    ),
}


def standardise(schema: Json) -> Json:
    """Gives the schema in 2020-12, or raises a refusal that names the place of its fault."""
    return _Rewriter(schema).rewrite()


def is_any(part: Any) -> bool:
    """Whether a part of a standard schema has no keyword, so that any value fits it."""
    return part is True or (part is not False and part.keys() <= {PLACE, "$defs"})


def refuse(keyword: str, place: str, cause: str) -> RequestError:
    """Makes the error that refuses one keyword of a schema."""
    return cannot_enforce(f"{keyword} at {place} {cause}")


class _Rewriter:
    """Rewrites one schema, and all that it refers to."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._names: dict[int, str] = {}  # of the parts that are referred to, by their identity
        self._waiting: list[tuple[Any, str]] = []
        self._num_parts = 0

    def rewrite(self) -> Json:
        root, definitions = self._part(self._root, "#"), {}
        while self._waiting:
            target, place = self._waiting.pop()
            definitions[self._names[id(target)]] = self._part(target, place)
        return dict(root) | {"$defs": definitions}

    def _part(self, given: Any, place: str) -> Any:
        if isinstance(given, bool):
            return given
        place = place[-_MOST_PLACE_CHARS:]
        if not isinstance(given, dict):
            raise refuse("the value", place, "is of the wrong kind: it must be a schema")
        self._num_parts += 1
        if self._num_parts > _MOST_PARTS:
            raise cannot_enforce(f"it has more parts than the limit of {_MOST_PARTS:,}")
        part: Json = {PLACE: place}
        for keyword, value in _from_older_drafts(given).items():
            if keyword in _KINDS:
                kind, is_of_kind = _KINDS[keyword]
                if not is_of_kind(value):
                    raise refuse(keyword, place, f"is of the wrong kind: it must be {kind}")
                part[keyword] = self._value(keyword, value, place)
        # What is left unevaluated is found last, once the other keywords have shown their cost.
        return dict(sorted(part.items(), key=lambda item: item[0].startswith("unevaluated")))

    def _value(self, keyword: str, value: Any, place: str) -> Any:
        inner = f"{place}/{keyword}"
        if keyword in _ONE_SCHEMA:
            return self._part(value, inner)
        if keyword in _LISTS_OF_SCHEMAS:
            return [self._part(item, f"{inner}/{index}") for index, item in enumerate(value)]
        if keyword in _MAPS_OF_SCHEMAS:
            return {name: self._part(item, f"{inner}/{name}") for name, item in value.items()}
        if keyword == "type" and (unknown := sorted(set(value) - ALL_TYPES)):
            raise refuse(f"the type {unknown[0][:50]!r}", place, "is unknown")
        if keyword == "$ref":
            return self._link(value, place)
        return int(value) if keyword in _COUNTS else value

    def _link(self, reference: str, place: str) -> str:
        address, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            target = self._named_parts.get(f"#{fragment}")
        else:
            base = self._named_parts.get(address) if address else self._root
            target = resolve(base, f"#{fragment}")
        if target is None:
            raise refuse(f"$ref {reference[:100]!r}", place, "refers to nothing in the schema")
        if id(target) not in self._names:
            self._names[id(target)] = f"d{len(self._names)}"
            self._waiting.append((target, reference))
        return DEFINITIONS + self._names[id(target)]

    @cached_property
    def _named_parts(self) -> dict[str, Json]:
        """The parts that have an ID or an anchor, by the reference that names each."""
        named: dict[str, Json] = {}
        waiting: list[Any] = [self._root]
        while waiting:
            if isinstance(part := waiting.pop(), list):
                waiting += part
            elif isinstance(part, dict):
                waiting += part.values()
                for keyword in ("$id", "id", "$anchor", "$dynamicAnchor"):
                    if isinstance(name := part.get(keyword), str):
                        named[name.rstrip("#") if keyword.endswith("id") else f"#{name}"] = part
        return named


def _from_older_drafts(given: Json) -> Json:
    """One part of a schema, with what older drafts and OpenAPI spell otherwise put right."""
    part = {key: value for key, value in given.items() if value is not None or key == "const"}
    for keyword in _REFERENCES[1:]:
        if keyword in part:
            part.setdefault("$ref", part[keyword])
    if isinstance(part.get("type"), str):
        part["type"] = [part["type"]]
    if part.get("nullable") is True and isinstance(part.get("type"), list):
        part["type"] = [*part["type"], "null"]
    if isinstance(part.get("items"), list):
        part["prefixItems"], part["items"] = part["items"], part.get("additionalItems", True)
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(part.get(flag), bool) and part.pop(flag) and bound in part:
            part[flag] = part.pop(bound)
    if isinstance(needs := part.get("dependencies"), dict):
        part["dependentSchemas"] = {
            name: {"required": need} if isinstance(need, list) else need
            for name, need in needs.items()
        }
    if isinstance(part.get("required"), bool):  # its parent has taken that up
        del part["required"]
    properties, required = part.get("properties"), part.get("required", [])
    if isinstance(properties, dict) and isinstance(required, list):
        own = [
            n for n, p in properties.items() if isinstance(p, dict) and p.get("required") is True
        ]
        part |= {"required": required + own} if own else {}
    return part
