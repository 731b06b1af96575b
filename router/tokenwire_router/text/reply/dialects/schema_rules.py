"""Turns a JSON Schema into rules, by way of its normal form.

llguidance does that for JSON alone. Where arguments are written otherwise, it is still given each
value that is written as in JSON.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from tokenwire_common.grammars import json_rule
from tokenwire_router.text.reply.dialects.json_schema.normal import Normaliser
from tokenwire_router.text.reply.dialects.json_schema.standard import PLACE, refuse
from tokenwire_router.text.reply.dialects.lark import Rules, quote
from tokenwire_router.text.reply.dialects.schemas import ALL_TYPES, Parameters, resolve
from tokenwire_router.typedefs import Json

_REFERENCE = re.compile(r'"\$ref": "#/\$defs/(\w+)"')
_IN_NO_KEY = r"""\x00-\x1f<>"'=:,(){}\[\]\\"""  # each ends a key in some notation
_ANY_KEY = rf"/[^{_IN_NO_KEY}\s\/]([^{_IN_NO_KEY}]*[^{_IN_NO_KEY}\s])?/"


class SchemaRules:
    """Writes the rules for one schema, and has what the notations other than JSON share."""

    def __init__(self, rules: Rules, schema: Json, is_strict: bool) -> None:
        self.rules = rules
        self._is_strict = is_strict
        self._options = {key: schema[key] for key in schema.keys() & {"x-guidance"}}
        self.root = Normaliser(schema, rules.coverage, self._skip, rules.spend).normalise()

    def variants(self, schema: Any) -> list[Json]:
        """The schema as a union of parts, each with one type or value, and no `$ref` on top."""
        if schema and "$ref" in schema:
            schema = resolve(self.root, schema["$ref"])
        if schema is False:
            return []
        return [variant for part in schema.get("anyOf", [schema]) for variant in _by_type(part)]

    def whole_as_json(self) -> str:
        return self.as_json(self.root | self._options)

    def as_json(self, schema: Json) -> str:
        """The rule for a part of the schema as JSON, with all that it refers to."""
        alone = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
        used: Json = {}
        waiting = [alone]
        while waiting:
            for name in _REFERENCE.findall(json.dumps(waiting.pop())):
                if name in self.root["$defs"] and name not in used:
                    used[name] = self.root["$defs"][name]
                    waiting.append(used[name])
        return self.rules.rule(json_rule(alone | ({"$defs": used} if used else {})))

    def members(
        self,
        schema: Json,
        member: Callable[[str, Any], str],
        separator: str,
        *,
        is_sorted: bool = False,
    ) -> str:
        """The rule for an object's members. `member` takes a key's rule and the value's schema."""
        for keyword in sorted(schema.keys() & {"minProperties", "maxProperties"}):
            self._skip(keyword, schema, "does not apply to the way this model writes calls")
        rules = self.rules
        required, properties = set(schema.get("required", ())), schema.get("properties", {})
        if not properties and (unlisted := [member(*pair) for pair in self._unlisted(schema)]):
            one = rules.either(unlisted)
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

    def _unlisted(self, schema: Json) -> list[tuple[str, Any]]:
        """The lexeme for the keys, and the schema, of each kind of member that has no set name."""
        by_pattern = {_as_lexeme(p): v for p, v in schema.get("patternProperties", {}).items()}
        self.rules.spend(len(by_pattern) * sum(map(len, by_pattern)))
        kinds = [
            (" & ~".join([f"{_ANY_KEY} & {own}", *(p for p in by_pattern if p != own)]), value)
            for own, value in by_pattern.items()
        ]
        # `"properties": {}` is how a function with no arguments is usually described.
        others = schema.get("additionalProperties", "properties" not in schema and {})
        kinds.append((" & ~".join([_ANY_KEY, *by_pattern]), others))
        return [(self.rules.rule(key, "KEY"), value) for key, value in kinds if value is not False]

    def string_shapes(self, schema: Json) -> list[str]:
        """Regular expressions, all of which a string's own characters must fit."""
        parts = (schema, *schema.get("allOf", ()))
        shapes = [_as_lexeme(part["pattern"]) for part in parts if "pattern" in part]
        if "minLength" in schema or "maxLength" in schema:
            shapes.append(f"/(?s:.{self.repeats(schema, 'Length')})/")
        return shapes

    @staticmethod
    def repeats(schema: Json, what: str) -> str:
        return f"{{{schema.get(f'min{what}', 0)},{schema.get(f'max{what}', '')}}}"

    def _skip(self, keyword: str, part: Json, cause: str = "cannot be met") -> None:
        """Leaves out a keyword that cannot be enforced, or refuses it if the schema is strict."""
        if self._is_strict:
            raise refuse(keyword, part[PLACE], f"{cause}, and the schema is strict")
        self.rules.coverage.is_exact = False


def _by_type(schema: Json) -> Iterator[Json]:
    if "const" in schema:
        yield schema
    elif "enum" in schema:
        yield from ({"const": value} for value in schema["enum"])
    else:
        types = schema.get("type") or Parameters(schema).whole.types or ALL_TYPES
        yield from (schema | {"type": kind} for kind in sorted(types))


def _as_lexeme(pattern: str) -> str:
    """A normal schema's pattern, which has an anchor at each end, in Lark's syntax."""
    return "/" + pattern[1:-1].replace("/", r"\/") + "/"
