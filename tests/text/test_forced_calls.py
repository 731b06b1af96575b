"""A forced call is written in the model's own syntax, and is read back as the schema demands."""

import json
import random
from functools import cache

import jsonschema
import pytest
from llguidance import LLMatcher, LLTokenizer

from tests.support.families import WRITINGS, own_family
from tests.text.replies import read, tool
from tests.text.token_replies import Got, Model
from tokenwire_protos.validation import RequestError
from tokenwire_router.text.reply.decoder import TextDecoder
from tokenwire_router.text.reply.grammar import write_grammar

SHORT = {"type": "string", "maxLength": 20}
PLAN = {
    "type": "object",
    "properties": {
        "city": SHORT,
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "force": {"type": "boolean"},
        "mode": {"enum": ["fast", "faster", 2]},
        "note": {"anyOf": [SHORT, {"type": "null"}]},
        "on": {"type": "string", "format": "date"},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}, "maxItems": 2},
        "zip": {"type": "string", "pattern": "^[0-9]{2}/[A-Z]$"},
    },
    "required": ["city", "stops"],
    "additionalProperties": False,
    "$defs": {
        "Stop": {
            "type": "object",
            "properties": {"at": SHORT, "then": {"$ref": "#/$defs/Stop"}},
            "required": ["at"],
            "additionalProperties": False,
        }
    },
}
NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
TOOLS = [tool("plan", PLAN), tool("plan_more", NOTHING)]
CALLS = [
    ("plan", {"city": " a < b\n'\"é", "days": 3, "force": True, "mode": "fast", "stops": []}),
    (
        "plan",
        {"city": "7", "note": None, "stops": [{"at": "x", "then": {"at": ""}}], "zip": "12/A"},
    ),
    ("plan_more", {}),
]
ONE_OF_EACH_CODEC = ["qwen-xml", "deepseek-v4", "lfm", "gemma4", "minimax-m3"]


@cache
def guidance_tokenizer(family):
    ends = (family.config["eos_token"], *family.other_ends)
    end_ids = [family.tokenizer.added_token_ids[end] for end in ends]
    return LLTokenizer(family.files["tokenizer.json"].decode(), eos_token=end_ids)


def new_matcher(family, tools, schema=None):
    spec = family.reply_spec(tools, is_constrained=True)
    grammar = write_grammar(spec, schema, family.tokenizer.added_token_ids)
    matcher = LLMatcher(guidance_tokenizer(family), grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def allows(family, text, tools=TOOLS, schema=None):
    """Asks for the mask at each step, as an engine does."""
    matcher = new_matcher(family, tools, schema)
    for token_id in family.tokenizer.encode(text):
        if not (matcher.compute_logit_bias()[token_id] and matcher.consume_token(token_id)):
            return False
    return matcher.is_accepting()


def write_at_random(family, tools, chance):
    """As a model would that is fond of marks, and soon tires of any text."""
    tokenizer, matcher = family.tokenizer, new_matcher(family, tools)
    marks = list(tokenizer.added_token_ids.values())
    token_ids = []
    while not matcher.is_stopped():
        allowed = [n for n, bias in enumerate(matcher.compute_logit_bias()) if bias]
        favoured = [n for n in marks if n in allowed] if chance.random() < 0.3 else []
        token_ids.append(chance.choice(favoured or allowed))
        assert matcher.consume_token(token_ids[-1]), matcher.get_error()
    spec = family.reply_spec(tools, is_constrained=True)
    token_texts = tokenizer.tables(spec).token_texts
    decoder = TextDecoder(tokenizer.vocabulary.detokenizer(), token_texts=token_texts)
    pieces = [*map(decoder.feed, token_ids), decoder.finish()]
    return read(spec, pieces), "".join(pieces)


@pytest.mark.parametrize("are_marks_special", [False, True])
@pytest.mark.parametrize("name", WRITINGS)
class TestEachDialect:
    def test_the_models_own_reply_is_allowed(self, name, are_marks_special):
        family, writing = own_family(name, are_marks_special), WRITINGS[name]
        thought = "Hm, <b>.".join(writing.thought)
        calls = writing.write(*CALLS[: 1 if writing.between is None else None])

        assert allows(family, thought + calls) and allows(family, calls)
        assert allows(family, thought + '{"at": "x"}'.join(writing.answer), [], {"type": "object"})
        assert not allows(family, thought + writing.write(("plan", {"city": "x"})))
        assert not allows(family, thought + "No.")

    def test_whatever_is_allowed_is_read_as_valid_calls(self, name, are_marks_special):
        family, chance = own_family(name, are_marks_special), random.Random(name)
        for _ in range(6 if name in ONE_OF_EACH_CODEC else 1):
            found, text = write_at_random(family, TOOLS[:1], chance)
            assert found.calls and not found.content, text
            for _, arguments in found.calls:
                jsonschema.validate(arguments, PLAN, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("name", ONE_OF_EACH_CODEC)
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$ref": "#/$defs/A", "$defs": {"A": {"required": ["a"]}}}, {"a": "x"}, {}),
        ({"allOf": [{"required": ["a"]}, {"properties": {"a": {"const": 1}}}]}, {"a": 1}, {"a": 2}),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": "x"}, {"c": "x"}),
        ({"additionalProperties": {"type": "integer"}}, {"a": 1, "b": 2}, {"a": "x"}),
        ({"properties": {"a": {"type": ["integer", "null"]}}}, {"a": None}, {"a": 0.5}),
        ({"properties": {"a": {"minItems": 2, "type": "array"}}}, {"a": [1, "x"]}, {"a": [1]}),
        ({"properties": {"a": {"type": "string", "pattern": "b+"}}}, {"a": "abc"}, {"a": "ac"}),
        ({"properties": {"a": {"const": {"b": [1]}}}}, {"a": {"b": [1]}}, {"a": {"b": [2]}}),
        ({"properties": {"a": {"$ref": "#"}}}, {"a": {"a": {}}}, {"a": 1}),
    ],
    ids=lambda value: json.dumps(value)[:30],
)
def test_a_schema_is_enforced_however_it_is_spelt(name, schema, good, bad):
    family, write = own_family(name), WRITINGS[name].write
    assert allows(family, write(("f", good)), [tool("f", schema)])
    assert not allows(family, write(("f", bad)), [tool("f", schema)])


@pytest.mark.parametrize("name", ONE_OF_EACH_CODEC)
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": 5}, "wrong kind"),
        ({"properties": {"a": {"type": "text"}}}, "'text'|\"text\""),
        ({"properties": {"a": {"$ref": "#/nowhere"}}}, "refers to nothing"),
        ({"$ref": "#"}, "itself"),
        ({"properties": {"a": {"enum": []}}, "required": ["a"]}, "no value .*a"),
        ({"properties": {}, "minProperties": 1}, "minProperties"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_with_its_cause(name, schema, cause):
    strict = tool("f", schema)
    strict["function"]["strict"] = True
    with pytest.raises(RequestError, match=cause):
        new_matcher(own_family(name), [strict])


@pytest.mark.parametrize("limits", [{}, {"maxLength": 999}])
@pytest.mark.parametrize("name", ["glm-4.7", "gemma4", "kimi-k3", "hy3"])
async def test_a_forced_value_may_spell_the_marks_that_have_tokens(name, limits):
    family, writing = own_family(name), WRITINGS[name]
    model, tools = Model.of(family), [tool("f", a={"type": "string"} | limits)]
    quoted = "Hm.".join(writing.thought) + writing.write(("f", {"a": "1"}))
    spelt = model.spell(quoted)
    text = spelt.join(writing.thought) + writing.write(("f", {"a": spelt}))
    assert allows(family, text, tools)
    assert await model.write(text, tools) == Got(quoted, "", [("f", {"a": quoted})], "tool_calls")


def test_a_forced_value_cannot_hold_a_token_that_llguidance_takes_for_text():
    writing, tools = WRITINGS["minimax-m3"], [tool("f", a={"type": "string"})]
    for value, is_allowed in [("a<b", True), (f"a{writing.marks[0]}b", False)]:
        text = writing.write(("f", {"a": value}))
        assert allows(own_family("minimax-m3"), text, tools) == is_allowed
