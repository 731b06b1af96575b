"""The grammar of one tool's arguments, in each notation that is not JSON."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from tokenwire_router.text.reply.dialects.element_arguments import ITEM
from tokenwire_router.text.reply.dialects.lark import quote
from tokenwire_router.text.reply.dialects.notations import Elements, Literals, Tags
from tokenwire_router.text.reply.dialects.schema_rules import SchemaRules
from tokenwire_router.text.reply.dialects.schemas import Parameters
from tokenwire_router.text.reply.dialects.syntax import Syntax
from tokenwire_router.typedefs import Json

_UNESCAPED = r"[^'\\\x00-\x1f]"
_WORDS = {"boolean": (True, False), "null": (None,)}


def _words(value: Any) -> list[str]:
    """The ways to write a constant: as JSON, and as Python, which some templates teach."""
    is_word = value is None or isinstance(value, bool)
    return [quote(json.dumps(value, ensure_ascii=False)), *[quote(str(value))] * is_word]


def _json_type(variant: Json) -> str:
    """The type of a variant's values in JSON, which has no integers."""
    (kind,) = Parameters(variant).whole.types if "const" in variant else [variant["type"]]
    return "number" if kind == "integer" else kind


def _list_items(schemas: SchemaRules, schema: Json, item: Callable[[Any], str], comma: str) -> str:
    """The expression for a list's items. `item` gives the rule for one that has a given schema."""
    first = [item(each) for each in schema.get("prefixItems", ())]
    least = max(0, int(schema.get("minItems", 0)) - len(first))
    most = None if "maxItems" not in schema else int(schema["maxItems"]) - len(first)
    start = f" {comma} ".join(first)
    if schema.get("items") is False or (most is not None and most <= 0):
        return start
    one = item(schema.get("items", {}))
    more = schemas.rules.rule(f"{comma} {one}")
    if first:
        return f"{start} {more}{{{least},{most or ''}}}"
    others = "" if most == 1 else f"{more}{{{max(0, least - 1)},{most - 1 if most else ''}}}"
    return f"({one} {others}){'?' * (not least)}"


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
            kind = _json_type(variant)
            flags = after.replace("IS_STRING", json.dumps(kind == "string"))
            flagged = rules.literal(flags.replace("JSON_TYPE", kind))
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


class _NestedRules(ABC):
    """Writes the rules for values in a notation that nests."""

    def __init__(self, schemas: SchemaRules) -> None:
        self._schemas = schemas
        self._rules = schemas.rules
        self._names: dict[str, str] = {}

    def _value(self, schema: Any) -> str:
        """The rule for a value. It gets its name first, since a schema may contain itself."""
        key = json.dumps(schema)
        if key not in self._names:
            name = self._names[key] = self._rules.new_name()
            choices = self._rules.either(map(self._variant, self._schemas.variants(schema)))
            self._rules.define(name, choices)
        return self._names[key]

    @abstractmethod
    def _variant(self, schema: Json) -> str:
        """The rule for a value of one type, or for a constant."""


class ElementRules(_NestedRules):
    """Writes the rules for arguments that nest as elements."""

    def __init__(self, schemas: SchemaRules, tags: Elements) -> None:
        super().__init__(schemas)
        self._prefix = prefix = tags.prefix
        # Inside a value, a prefix of plain text is one lexeme, since a string's ends with it too.
        is_token = self._rules.first_token(prefix)
        self._inner_prefix = self._rules.literal(prefix) if is_token else quote(prefix)

    def arguments(self, schema: Json) -> str:
        return self._members(schema, self._rules.literal(self._prefix))

    def _members(self, schema: Json, prefix: str) -> str:
        """The rule for an object's members, of which one that is null may be left out."""
        described = Parameters(self._schemas.root, [schema])
        nullable = [k for k in described.required if "null" in described.member(k).whole.types]
        if nullable:
            schema = schema | {"required": [k for k in schema["required"] if k not in nullable]}
        return self._schemas.members(schema, partial(self._element, prefix), "")

    def _element(self, prefix: str, key: str, schema: Any) -> str:
        return f'{prefix} "<" {key} ">" {self._value(schema)} "<" "/" {key} ">"'

    def _variant(self, schema: Json) -> str:
        """The rule for a value, and for the prefix of its closing tag."""
        rules, prefix = self._rules, self._prefix
        if "const" in schema:
            value = self._constant(schema["const"])
        elif schema["type"] == "string":
            return rules.text_until(prefix, [prefix], self._schemas.string_shapes(schema))
        elif schema["type"] == "array":
            value = _list_items(self._schemas, schema, self._item, "")
        elif schema["type"] == "object":
            value = self._members(schema, self._inner_prefix)
        elif schema["type"] in _WORDS:
            value = rules.either(map(self._constant, _WORDS[schema["type"]]))
        else:
            value = self._schemas.as_json(schema)
        return f"{value} {self._inner_prefix}"

    def _item(self, schema: Any) -> str:
        return self._rules.rule(self._element(self._inner_prefix, quote(ITEM), schema))

    def _constant(self, value: Any) -> str:
        if isinstance(value, list):
            return " ".join(self._item({"const": item}) for item in value)
        if isinstance(value, dict):
            element = partial(self._element, self._inner_prefix)
            return " ".join(element(quote(key), {"const": item}) for key, item in value.items())
        return quote(value if isinstance(value, str) else json.dumps(value))


class LiteralRules(_NestedRules):
    """Writes the rules for arguments in Python's notation, or in Gemma's."""

    def __init__(self, schemas: SchemaRules, notation: Literals) -> None:
        super().__init__(schemas)
        self._notation = notation
        self._comma = self._rules.literal(notation.comma)

    def arguments(self, schema: Json) -> str:
        def argument(key: str, value: Any) -> str:
            return f"{key} {self._rules.literal(self._notation.assign)} {self._value(value)}"

        is_sorted = bool(self._notation.raw_quote)
        return self._schemas.members(schema, argument, self._comma, is_sorted=is_sorted)

    def _variant(self, schema: Json) -> str:
        if "const" in schema:
            return self._constant(schema["const"])
        match schema["type"]:
            case "string":
                return self._string(schema)
            case "array":
                return f'"[" {_list_items(self._schemas, schema, self._value, self._comma)} "]"'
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

    def _string(self, schema: Json) -> str:
        rules = self._rules
        if mark := self._notation.raw_quote:
            text = rules.text_until(mark, [mark], self._schemas.string_shapes(schema))
            return f"{rules.literal(mark)} {text}"
        if "pattern" in schema:  # which would be thrown off by escapes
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
