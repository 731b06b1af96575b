"""Turns a JSON Schema into rules for arguments that are not written as JSON.

llguidance does that for JSON alone. It is still given each value that is written as in JSON.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from tokenwire_common.grammars import cannot_enforce
from tokenwire_router.text.reply.dialects.lark import Rules, quote
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, Parameters, resolve
from tokenwire_router.typedefs import Json

_UNENFORCED = frozenset(
    {
        *("not", "if", "contains", "uniqueItems", "unevaluatedItems", "unevaluatedProperties"),
        *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
        *("dependencies", "dependentRequired", "dependentSchemas"),
    }
)
_DATE = r"[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_TIME = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_HOST = r"[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*(\.[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*)*"
_OCTET = r"(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": r"P([0-9]+[YMWD])+(T([0-9]+[HMS])+)?|PT([0-9]+[HMS])+",
    "email": rf"[a-zA-Z0-9_%+-]+(\.[a-zA-Z0-9_%+-]+)*@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": r"[0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4}){7}",
    "uri": r"[a-zA-Z][a-zA-Z0-9+.-]*:[a-zA-Z0-9._~:/?#@!$&'()*+,;=%-]*",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_ANCHOR_OR_OTHER = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*\])|[$^]", re.DOTALL)
_BEYOND_AUTOMATA = re.compile(r"\(\?<?[=!]|\\[bB1-9]")
_MOST_VARIANTS = 256
_IN_NO_KEY = r"""\x00-\x1f<>"'=:,(){}\[\]\\"""  # each ends a key in some notation
_ANY_KEY = rf"/[^{_IN_NO_KEY}\s\/]([^{_IN_NO_KEY}]*[^{_IN_NO_KEY}\s])?/"


class SchemaRules:
    """What the writers for tags and for literals share, for the schema of one tool."""

    def __init__(self, rules: Rules, root: Json, is_strict: bool) -> None:
        self.rules = rules
        self.root = root
        self.is_strict = is_strict

    def variants(self, schema: Any) -> list[Json]:
        """The schema as a union of parts, each with one type or value, and no `$ref` on top."""
        variants: list[Json] = []
        waiting = [schema]
        for _ in range(_MOST_VARIANTS):
            if not waiting:
                return variants
            if (part := waiting.pop()) is False:
                continue
            part = {} if part is True else dict(part)
            if "$ref" in part:
                waiting.append(_merge(self._target(part.pop("$ref")), part))
            elif parts := part.pop("allOf", None):
                waiting.append(_merge(parts[0], part | {"allOf": parts[1:]}))
            elif choices := part.pop("anyOf", None) or part.pop("oneOf", None):
                waiting += [_merge(choice, part) for choice in reversed(choices)]
            else:
                variants += _by_type(part)
        raise cannot_enforce("it has too many alternatives, or refers to nothing but itself")

    def as_json(self, schema: Json) -> str:
        """The rule for a part of the schema as JSON, with copies of all that it refers to."""
        names: dict[str, str] = {}
        waiting: list[str] = []

        def relink(value: Any) -> Any:
            if isinstance(value, list):
                return [relink(item) for item in value]
            if not isinstance(value, dict):
                return value
            copy = {k: relink(v) for k, v in value.items() if k not in ("$defs", "description")}
            if isinstance(value.get("description"), dict):  # a property of that name
                copy = {k: relink(v) for k, v in value.items()}
            if isinstance(reference := value.get("$ref"), str):
                if reference not in names:
                    names[reference] = f"d{len(names)}"
                    waiting.append(reference)
                copy["$ref"] = f"#/$defs/{names[reference]}"
            return copy

        alone, definitions = relink(schema), {}
        while waiting:
            reference = waiting.pop()
            definitions[names[reference]] = relink(self._target(reference))
        return self.rules.json(alone | {"$defs": definitions}, self.is_strict)

    def check_keywords(self, schema: Json) -> None:
        if self.is_strict and (found := sorted(_UNENFORCED.intersection(schema))):
            raise cannot_enforce(f"{found[0]} does not apply to the way this model writes calls")

    def members(
        self,
        schema: Json,
        member: Callable[[str, Any], str],
        separator: str,
        *,
        is_sorted: bool = False,
    ) -> str:
        """The rule for an object's members. `member` takes a key's rule and the value's schema."""
        self.check_keywords(schema)
        rules = self.rules
        required = set(schema.get("required", ()))
        others = schema.get("additionalProperties", True)
        properties = dict(schema.get("properties", {}))
        properties |= {key: others for key in sorted(required) if key not in properties}
        if "properties" not in schema and not required and others is not False:
            one = rules.rule(member(_ANY_KEY, others))
            return f"({one} ({separator} {one})*)?"
        from_here = after_one = ""
        for key in reversed(sorted(properties) if is_sorted else properties):
            if properties[key] is False:
                continue
            one = rules.rule(member(quote(key), properties[key]))
            is_optional = key not in required
            from_here = rules.either([f"{one} {after_one}", *[from_here] * is_optional])
            after_one = rules.rule(f"({separator} {one}){'?' * is_optional} {after_one}")
        return from_here

    def string_shapes(self, schema: Json) -> list[str]:
        """Regular expressions, all of which a string's own characters must fit."""
        shapes = []
        if "minLength" in schema or "maxLength" in schema:
            shapes.append(f"(?s:.{self.repeats(schema, 'Length')})")
        if (name := schema.get("format")) in _FORMATS:
            shapes.append(_FORMATS[name])
        elif name and self.is_strict:
            raise cannot_enforce(f"the format {json.dumps(name)[:50]} is unknown")
        given = schema.get("pattern")
        if given and (self.is_strict or not _BEYOND_AUTOMATA.search(given)):
            before = "" if given.startswith("^") else "(?s:.*)"
            after = "" if given.endswith("$") else "(?s:.*)"
            shapes.append(f"{before}({_ANCHOR_OR_OTHER.sub(lambda m: m[1] or '', given)}){after}")
        return [f"/{_as_lark_regex(shape)}/" for shape in shapes]

    @staticmethod
    def repeats(schema: Json, what: str) -> str:
        most = schema.get(f"max{what}")
        return f"{{{int(schema.get(f'min{what}', 0))},{'' if most is None else int(most)}}}"

    def _target(self, reference: Any) -> Any:
        if (target := resolve(self.root, reference)) is None:
            raise cannot_enforce(f"{json.dumps(reference)[:100]} refers to nothing")
        return target


def _merge(first: Any, second: Json) -> Any:
    if isinstance(first, bool):
        return first and second
    merged = first | second
    for key in first.keys() & second.keys():
        if key == "properties":
            both = first[key].keys() & second[key].keys()
            merged[key] = first[key] | second[key]
            merged[key] |= {name: {"allOf": [first[key][name], second[key][name]]} for name in both}
        elif key in ("required", "allOf"):
            merged[key] = first[key] + second[key]
        elif key in ("$ref", "anyOf", "oneOf"):
            merged["allOf"] = [*merged.get("allOf", ()), {key: first[key]}]
    return merged


def _by_type(schema: Json) -> Iterator[Json]:
    if "const" in schema or "enum" in schema:
        values = [schema["const"]] if "const" in schema else schema["enum"]
        yield from ({"const": value} for value in values)
        return
    named = schema.get("type", ())
    if not ALL_TYPES.issuperset([named] if isinstance(named, str) else named):
        raise cannot_enforce(f"the type {json.dumps(named)[:50]} is unknown")
    for kind in sorted(Parameters(schema).describe_schemas([schema]).types or ALL_TYPES):
        yield schema | {"type": kind}


def _as_lark_regex(source: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return {"/": r"\/", "\n": r"\n", "\r": r"\r"}.get(match[0], match[0])

    return re.sub(r"\\.|[/\n\r]", escape, source)
