"""Rewrites a tool's JSON schema into forms that more templates can show."""

from collections.abc import Callable
from typing import Any

from tokenwire_router.typedefs import Json

DEFINITIONS = ("$defs", "definitions")
# The keywords whose value is a schema or a list of them, and those that hold schemas by name.
HOLDS_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "contains", "additionalProperties"}
    | {"anyOf", "oneOf", "allOf", "not", "if", "then", "else", "propertyNames"}
)
HOLDS_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", *DEFINITIONS}
)
_MOST_INLINED_NODES = 1000
_MOST_INLINED_CHARS = 1 << 16
_MOST_GROWTH = 4  # a small request is planned on the event loop, and has to stay small
_DEEPEST_INLINED = 32


class _CannotInlineError(Exception):
    """A schema refers to itself or to nothing, or would grow or change if it were inlined."""


def inline_references(root: Json) -> Json:
    """Replaces each `$ref` by what it names, and each "X or null" by a nullable X.

    It gives `root` itself if that cannot be done within bounds.
    """
    num_nodes = num_chars = 0
    most_chars = min(_MOST_INLINED_CHARS, _MOST_GROWTH * len(str(root)))

    def inline(schema: Json, depth: int) -> Json:
        nonlocal num_nodes, num_chars
        num_nodes += 1
        if num_nodes > _MOST_INLINED_NODES or depth > _DEEPEST_INLINED:
            raise _CannotInlineError
        rest = {key: value for key, value in schema.items() if key not in DEFINITIONS}
        if "$ref" in rest:
            target = _resolve(root, rest.pop("$ref"))
            num_chars += len(str(target))
            if num_chars > most_chars:
                raise _CannotInlineError
            return inline(_merged(target, rest), depth + 1)
        for keyword in ("anyOf", "oneOf", "allOf"):
            members = rest[keyword] if isinstance(rest.get(keyword), list) else []
            others = [member for member in members if member != {"type": "null"}]
            if len(others) == 1 and isinstance(others[0], dict):
                nullable = {"nullable": True} if len(members) > 1 else {}
                del rest[keyword]
                return inline(_merged(others[0], rest | nullable), depth + 1)
        return _map_subschemas(rest, lambda inner: inline(inner, depth + 1))

    try:
        return inline(root, 0)
    except _CannotInlineError:
        return root


def with_expected_keywords(schema: Any) -> Json:
    """Gives a schema the shape that templates take for granted when they rewrite one."""
    if not isinstance(schema, dict):
        return {}
    made = dict(schema)
    if isinstance(kinds := schema.get("type"), list):
        made["type"] = next((kind for kind in kinds if kind != "null"), "null")
    if made.get("type") == "object" and isinstance(known := made.get("properties", {}), dict):
        made["properties"] = {name: with_expected_keywords(part) for name, part in known.items()}
    if made.get("type") == "array":
        made["items"] = with_expected_keywords(made.get("items"))
    return made


def only_names_and_types(schema: Json) -> Json:
    """Keeps of each argument only its type, and whether it is required."""
    known, required = schema.get("properties"), schema.get("required")
    properties = {
        name: with_expected_keywords({"type": part["type"]} if "type" in part else {})
        for name, part in (known.items() if isinstance(known, dict) else ())
        if isinstance(part, dict)
    }
    required = required if isinstance(required, list) else []
    return {"type": "object", "properties": properties, "required": required}


def without_arguments(_: Json) -> Json:
    return {"type": "object", "properties": {}}


def _merged(target: Json, siblings: Json) -> Json:
    """One schema with the keywords of both."""
    merged = target | siblings
    if clashes := {k: v for k, v in target.items() if k != "title" and v != merged[k]}:
        if "description" in clashes:
            merged["description"] = f"{siblings['description']} {clashes.pop('description')}"
        if clashes:
            raise _CannotInlineError
    return merged


def _resolve(root: Json, reference: Any) -> Json:
    start, *steps = str(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise _CannotInlineError
    return target


def _map_subschemas(schema: Json, change: Callable[[Json], Json]) -> Json:
    def each(value: Any) -> Any:
        if isinstance(value, list):
            return [each(item) for item in value]
        return change(value) if isinstance(value, dict) else value

    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in HOLDS_SCHEMAS:
            changed[keyword] = each(value)
        elif keyword in HOLDS_NAMED_SCHEMAS and isinstance(value, dict):
            changed[keyword] = {name: each(inner) for name, inner in value.items()}
    return changed
