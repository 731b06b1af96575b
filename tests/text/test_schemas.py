"""Each schema is enforced, served without a keyword if it is not strict, or refused by its place.

What a grammar allows is sampled, read back, and checked by `jsonschema` against the schema as sent.
"""

import json
import random
import re
import time
from dataclasses import replace
from decimal import Decimal

import jsonschema
import pytest

from tests.support.families import WRITINGS, own_family
from tests.support.grammars import end_ids, find_grammar, new_matcher, read_tokens, sample, walks
from tests.support.text import chain_of_references
from tokenwire_common.grammars import check_grammar
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_router.text.reply.sections import CONTENT

FORMAT = "format"
NOTATIONS = [FORMAT, "hermes", "qwen-xml", "deepseek-v4", "minimax-m3", "lfm", "gemma4"]
QUICK = [FORMAT, "gemma4"]
each_notation = pytest.mark.parametrize(
    "notation", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in NOTATIONS]
)
FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
BEYOND_FLOATS = re.compile(r"\d[eE]\+?\d{3}")
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def holding(schema, **definitions):
    closed = {"required": ["v"], "additionalProperties": False}
    return {"type": "object", "properties": {"v": schema}, **closed, "$defs": definitions}


def animal(kind, **others):
    return {"type": "object", "properties": {"kind": {"const": kind, "default": kind}} | others}


class Served:
    """A schema as the format of a reply, or as a forced tool in the notation of a family."""

    @classmethod
    async def of(cls, notation, schema, is_strict):
        self = cls()
        self.schema, self.notation = schema, notation
        self.family = own_family("hermes" if notation == FORMAT else notation, True)
        named = {"name": "f", "strict": is_strict}
        if notation == FORMAT:
            wanted = {"type": "json_schema", "json_schema": named | {"schema": schema}}
            fields = {"response_format": wanted}
        else:
            fields = {"tools": [{"function": named | {"parameters": schema}}]}
            fields["tool_choice"] = {"type": "function", "function": {"name": "f"}}
        self.grammar, spec = await find_grammar(self.family, **fields)
        # Read as calls of a tool that is not strict, so that the validator hides no fault.
        self.spec = replace(spec, tools=[type(t)(t.name, "", t.parameters) for t in spec.tools])
        self.matcher = new_matcher(self.family, self.grammar.lark)
        return self

    def allows(self, value):
        is_format = self.notation == FORMAT
        text = json.dumps(value) if is_format else WRITINGS[self.notation].write(("f", value))
        return walks(self.matcher, [*self.family.tokenizer.encode(text), end_ids(self.family)[0]])

    def check_samples(self, count):
        """Checks what a model writes at random. Returns how many of its replies could be read."""
        tokenizer, chance = self.family.tokenizer, random.Random(json.dumps(self.schema))
        closers = ['"', "'", "}", "]", ")", ",", "@", "\n</parameter>", "</｜DSML｜parameter>"]
        closers += [mark for mark in tokenizer.added_token_ids if "think" not in mark]
        favourites = [*map(tokenizer.encode, closers), tokenizer.encode("</think>")]
        validator = jsonschema.validators.validator_for(self.schema)
        schema, num_read = json.loads(json.dumps(self.schema), parse_float=Decimal), 0
        for _ in range(count):
            token_ids = sample(self.family, self.matcher, chance, favourites)
            if token_ids and not BEYOND_FLOATS.search(tokenizer.decode(token_ids)):
                texts, _ = read_tokens(self.family, self.spec, token_ids)
                calls = [text for section, text in texts.items() if section.kind == "call"]
                for text in [texts[CONTENT]] if self.notation == FORMAT else calls:
                    value = json.loads(text)
                    if "multipleOf" in str(schema):
                        value = json.loads(text, parse_float=Decimal)
                    validator(schema, format_checker=FORMATS).validate(value)
                    num_read += 1
        return num_read


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
ENFORCEABLE = {
    "record": ({"type": "object", "propertyNames": STRING}, {"a b": 1}, 1),
    "keys of an enum": ({"type": "object", "propertyNames": {"enum": ["a"]}}, {"a": 1}, {"b": 1}),
    "keys of a pattern": (
        {"type": "object", "propertyNames": {"pattern": "^a"}}, {"ab": 1}, {"b": 1}
    ),
    "unknown format": (STRING | {"format": "path", "maxLength": 3}, "a/b", "a/bc"),
    "long text": (STRING | {"minLength": 2, "maxLength": 5000}, "a <b> </par <<", "a"),
    "leap year": (STRING | {"format": "date"}, "2024-02-29", "2023-02-29"),
    "anchors": (STRING | {"pattern": r"^$|(^\d{2}|^x)/$"}, "12/", "٣٣/"),
    "two patterns": (
        {"allOf": [STRING, {"pattern": "^a"}, {"pattern": "b$", "maxLength": 5}]}, "a{b", "bab"
    ),
    "tags with defaults": (
        {"oneOf": [animal("cat", n=INTEGER), animal("dog"), INTEGER]}, {"kind": "dog"}, {"n": 1}
    ),
    "ranges": ({"oneOf": [INTEGER | {"maximum": 1}, INTEGER | {"minimum": 5}]}, 5, 3),
    "tighter bounds": ({"allOf": [INTEGER | {"minimum": 5}, {"minimum": 2}]}, 5, 3),
    "64 bits": (INTEGER | {"minimum": -(2**63), "maximum": 2**63 - 1}, 10**18, 10**19),
    "enum of a type": (INTEGER | {"enum": [1, 2, "a"], "not": {"const": 2}}, 1, 2),
    "never": ({"anyOf": [{"not": {}}, INTEGER]}, 1, "a"),
    "tuple": ({"type": "array", "items": [INTEGER, STRING], "maxItems": 2}, [1, "a"], ["a", 1]),
    "idle keywords": (INTEGER | {"uniqueItems": True, "if": {"const": 1}}, 1, "a"),
    "dependency": (
        {"properties": {"a": INTEGER, "b": INTEGER}, "dependencies": {"a": ["b"]}},
        {"a": 1, "b": 2},
        {"a": 1},
    ),
    "recursion beside keywords": (
        {"type": "array", "maxItems": 1, "items": {"$ref": "#/properties/v", "type": "array"}},
        [[]],
        [1],
    ),
}  # fmt: skip


@each_notation
@pytest.mark.parametrize("name", ENFORCEABLE)
async def test_a_keyword_that_says_nothing_or_has_an_equal_is_enforced(name, notation):
    schema, good, bad = ENFORCEABLE[name]
    served = await Served.of(notation, holding(schema) | DRAFT_7, is_strict=True)
    assert served.grammar.is_exact and served.allows({"v": good}) and not served.allows({"v": bad})
    assert served.check_samples(3)


CLOSED = {"properties": {"w": INTEGER}, "required": ["w"], "additionalProperties": False}
UNENFORCEABLE = {
    "pattern": (STRING | {"pattern": r"^(?!\.).+$"}, "a"),
    "uniqueItems": ({"type": "array", "uniqueItems": True}, [1]),
    "oneOf": ({"oneOf": [INTEGER, {"minimum": 2}]}, 1),
    "not": (INTEGER | {"not": {"multipleOf": 2}}, 1),
    "additionalProperties": ({"allOf": [holding(INTEGER), CLOSED]}, {"v": 2, "w": 1}),
    # Only llguidance can tell that it fails on these.
    "patternProperties": ({"type": "object", "patternProperties": {"a": INTEGER, "b": {}}}, {}),
    "multipleOf": ({"type": "number", "multipleOf": 1e-300}, 1),
}  # fmt: skip


@each_notation
@pytest.mark.parametrize("keyword", UNENFORCEABLE)
async def test_any_other_is_refused_by_its_place_only_if_strict(keyword, notation):
    schema, good = UNENFORCEABLE[keyword]
    if keyword == "patternProperties" and notation in ("minimax-m3", "lfm", "gemma4"):
        pytest.skip("this notation has its own rules for objects, which can hold the keyword")
    served = await Served.of(notation, holding(schema), is_strict=False)
    assert served.allows({"v": good}) and not served.grammar.is_exact
    with pytest.raises(RequestError, match=f"{keyword} at #/properties/v.* strict"):
        await Served.of(notation, holding(schema), is_strict=True)


@pytest.mark.parametrize("keyword", UNENFORCEABLE)
async def test_under_auto_a_strict_tool_leaves_such_a_keyword_to_the_validator(keyword):
    function = {"name": "f", "strict": True, "parameters": holding(UNENFORCEABLE[keyword][0])}
    grammar, _ = await find_grammar(own_family("hermes"), tools=[{"function": function}])
    assert grammar.lark and not grammar.is_exact


async def test_under_auto_a_grammar_that_is_too_large_leaves_all_to_the_validator():
    function = {"name": "f", "strict": True, "parameters": holding({"const": "x" * (600 << 10)})}
    grammar, _ = await find_grammar(own_family("hermes"), tools=[{"function": function}])
    assert not grammar.lark and not grammar.is_exact


async def test_a_grammar_is_written_once_for_each_set_of_tools():
    async def find(maximum):
        function = {"name": "f", "strict": True, "parameters": holding({"maximum": maximum})}
        return (await find_grammar(own_family("hermes"), tools=[{"function": function}]))[0]

    assert await find(1) is await find(1) != await find(2)


@each_notation
@pytest.mark.parametrize("schema", [{"required": "é" * 100}, {"items": 5}, {"minLength": -1}])
async def test_a_schema_that_is_not_valid_is_refused_by_its_place(schema, notation):
    with pytest.raises(
        RequestError, match=f"{next(iter(schema))} at #/properties/v is of the wrong"
    ):
        await Served.of(notation, holding(schema), is_strict=False)


@pytest.mark.parametrize(
    ("schema", "words"),
    [(chain_of_references(10_000), "too deeply nested"), ({"const": "x" * (512 << 10)}, "512 KiB")],
    ids=["deep", "large"],
)
async def test_a_schema_beyond_the_limits_is_refused(schema, words):
    with pytest.raises(RequestError, match=words):
        await Served.of(FORMAT, schema, is_strict=False)


async def test_a_panic_of_the_compiler_is_a_refusal():
    with pytest.raises(RequestError):
        await check_grammar(pb.Grammar(json_schema=json.dumps({"required": "é" * 100})))
    assert await check_grammar(pb.Grammar(json_schema='{"const": "after a panic"}'))


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
async def test_references_cannot_make_a_small_schema_slow(keyword):
    halves = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    start = time.process_time()
    with pytest.raises(RequestError, match=r"too large|too many"):
        await Served.of(FORMAT, holding({"$ref": "#/$defs/d0"}, **halves, d40=STRING), False)
    assert time.process_time() - start < 5


# Patterns that look ahead, `uniqueItems`, a `oneOf` that overlaps, and closed objects that clash.
BEYOND_GRAMMARS = {
    *("zod duration", "zod hostname", "zod43 duration", "zod43 hostname", "zod43 email"),
    *("pydantic212 Decimal@2.12.5", "pydantic212 condecimal@2.12.5"),
    *("pydantic set", "notion API-post-page", "zod43 intersection"),
}


@pytest.mark.slow
@pytest.mark.parametrize("notation", NOTATIONS)
async def test_each_schema_that_users_send(reference_data, notation):
    refused, unread = set(), []
    for path in sorted((reference_data / "schemas").glob("*.json")):
        for entry in json.loads(path.read_text()):
            served = await Served.of(notation, entry["schema"], is_strict=False)
            try:
                served = await Served.of(notation, entry["schema"], is_strict=True)
            except RequestError as error:
                assert " at #/" in str(error)
                refused.add(f"{path.stem} {entry['name']}")
                continue
            if not (served.check_samples(2) or served.check_samples(10)):
                unread.append(entry["name"])
    assert refused == BEYOND_GRAMMARS and not unread
