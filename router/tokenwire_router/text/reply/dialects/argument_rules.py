"""The grammar of one tool's arguments, in each notation that is not JSON."""

import json
from typing import Any

from tokenwire_router.text.reply.dialects.lark import quote
from tokenwire_router.text.reply.dialects.schema_rules import SchemaRules
from tokenwire_router.text.reply.dialects.syntax import Literals, Syntax, Tags
from tokenwire_router.typedefs import Json

_UNESCAPED = r"[^'\\\x00-\x1f]"
_WORDS = {"boolean": (True, False), "null": (None,)}


def _words(value: Any) -> list[str]:
    """The ways to write a constant: as JSON, and as Python, which some templates teach."""
    is_word = value is None or isinstance(value, bool)
    return [quote(json.dumps(value, ensure_ascii=False)), *[quote(str(value))] * is_word]


class TagRules:
    """Writes the rules for arguments that stand between tags."""

    def __init__(self, schemas: SchemaRules, syntax: Syntax, tags: Tags) -> None:
        self._schemas = schemas
        self._rules = schemas.rules
        self._tags = tags
        self._excluded = (tags.closer.strip(), tags.key_mark, syntax.call_mark)

    def arguments(self, schema: Json) -> str:
        return self._schemas.members(schema, self._argument, "")

    def _argument(self, key: str, schema: Any) -> str:
        rules = self._rules
        before, _, after = self._tags.opener.partition("KEY")
        values = []
        for variant in self._schemas.variants(schema):
            is_string = variant.get("type") == "string" or isinstance(variant.get("const"), str)
            flagged = rules.literal(after.replace("IS_STRING", json.dumps(is_string)))
            values.append(f"{flagged} {self._value(variant)}")
        return f"{rules.literal(before)} {key} {rules.either(values)}"

    def _value(self, schema: Json) -> str:
        rules, closer = self._rules, self._tags.closer
        if schema.get("type") == "string":
            end = closer.rstrip()
            text = rules.text_until(end, self._excluded, self._schemas.string_shapes(schema))
            return f"{text} {rules.literal(closer.removeprefix(end))}"
        if isinstance(schema.get("const"), str):
            value = quote(schema["const"])
        elif "const" in schema or schema["type"] in _WORDS:
            values = [schema["const"]] if "const" in schema else _WORDS[schema["type"]]
            value = rules.either(word for value in values for word in _words(value))
        else:
            value = self._schemas.as_json(schema)
        return f"{value} {rules.literal(closer)}"


class LiteralRules:
    """Writes the rules for arguments in Python's notation, or in Gemma's."""

    def __init__(self, schemas: SchemaRules, notation: Literals) -> None:
        self._schemas = schemas
        self._rules = schemas.rules
        self._notation = notation
        self._comma = self._rules.literal(notation.comma)
        self._names: dict[str, str] = {}

    def arguments(self, schema: Json) -> str:
        def argument(key: str, value: Any) -> str:
            return f"{key} {self._rules.literal(self._notation.assign)} {self._value(value)}"

        is_sorted = bool(self._notation.raw_quote)
        return self._schemas.members(schema, argument, self._comma, is_sorted=is_sorted)

    def _value(self, schema: Any) -> str:
        """The rule for a value. It gets its name first, since a schema may contain itself."""
        key = json.dumps(schema)
        if key not in self._names:
            name = self._names[key] = self._rules.new_name()
            choices = self._rules.either(map(self._variant, self._schemas.variants(schema)))
            self._rules.define(name, choices)
        return self._names[key]

    def _variant(self, schema: Json) -> str:
        if "const" in schema:
            return self._constant(schema["const"])
        match schema["type"]:
            case "string":
                return self._string(schema)
            case "array":
                return f'"[" {self._items(schema)} "]"'
            case "object":
                is_sorted = bool(self._notation.raw_quote)
                members = self._schemas.members(
                    schema, self._member, self._comma, is_sorted=is_sorted
                )
                return f'"{{" {members} "}}"'
            case kind if kind in _WORDS:
                return self._rules.either(word for value in _WORDS[kind] for word in _words(value))
        return self._schemas.as_json(schema)

    def _member(self, key: str, schema: Any) -> str:
        if not self._notation.raw_quote:
            key = self._rules.either(f"{mark} {key} {mark}" for mark in map(quote, "'\""))
        return f"{key} {self._rules.literal(self._notation.colon)} {self._value(schema)}"

    def _items(self, schema: Json) -> str:
        self._schemas.check_keywords(schema)
        first = [self._value(item) for item in schema.get("prefixItems", ())]
        least = max(0, int(schema.get("minItems", 0)) - len(first))
        most = None if "maxItems" not in schema else int(schema["maxItems"]) - len(first)
        start = f" {self._comma} ".join(first)
        if schema.get("items") is False or (most is not None and most <= 0):
            return start
        item = self._value(schema.get("items", True))
        more = self._rules.rule(f"{self._comma} {item}")
        if first:
            return f"{start} {more}{{{least},{most or ''}}}"
        others = "" if most == 1 else f"{more}{{{max(0, least - 1)},{most - 1 if most else ''}}}"
        return f"({item} {others}){'?' * (not least)}"

    def _string(self, schema: Json) -> str:
        rules = self._rules
        if mark := self._notation.raw_quote:
            text = rules.text_until(mark, [mark], self._schemas.string_shapes(schema))
            return f"{rules.literal(mark)} {text}"
        if "pattern" in schema or "format" in schema:  # which would be thrown off by escapes
            inside = " & ".join([f"/{_UNESCAPED}*/", *self._schemas.string_shapes(schema)])
        else:
            inside = rf"""/({_UNESCAPED}|\\['"\\nrt]){self._schemas.repeats(schema, "Length")}/"""
        single_quoted = rules.rule(f"/'/ ({inside}) /'/", "TEXT")
        return rules.either([self._schemas.as_json(schema), single_quoted])

    def _constant(self, value: Any) -> str:
        rules, mark = self._rules, self._notation.raw_quote
        if isinstance(value, str) and mark:
            return f"{rules.literal(mark)} {quote(value)} {rules.literal(mark)}"
        if isinstance(value, str):
            return rules.either([*_words(value), quote(repr(value))])
        if isinstance(value, list):
            return '"[" ' + f" {self._comma} ".join(map(self._constant, value)) + ' "]"'
        if isinstance(value, dict):
            properties = {key: {"const": item} for key, item in value.items()}
            return self._variant({"type": "object", "properties": properties, "required": value})
        return rules.either(_words(value))
