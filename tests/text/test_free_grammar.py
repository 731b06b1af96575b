"""Under `auto`, a grammar holds the calls of strict tools, and leaves the rest of a reply free."""

import json
import random
from dataclasses import replace
from functools import cache

import jsonschema
import pytest

from tests.support.families import WRITINGS, each_published, own_family, published_family
from tests.support.grammars import end_ids, new_matcher, read_tokens, sample, walks
from tests.text.replies import tool
from tests.text.test_published_families import DIALECT_OF
from tokenwire_router.text.reply.free_grammar import can_be_free, write_free_grammar

AMOUNT = {
    "type": "object",
    "properties": {"amount": {"type": "integer", "minimum": 0, "maximum": 99}},
    "required": ["amount"],
    "additionalProperties": False,
}
PAY = tool("pay", AMOUNT)
PAY["function"]["strict"] = True
NOTE = tool("note", {"properties": {"a": {"type": "integer"}, "b": {"type": "nonsense"}}})
GOOD, BAD = ("pay", {"amount": 10}), ("pay", {"amount": "ten"})
WITHOUT_OPENER = ["llama3", "llama4"]
QUICK = ["hermes", "deepseek-v4", "gpt-oss", "gemma4"]
each_with_opener = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
        for name in WRITINGS
        if name not in WITHOUT_OPENER
    ],
)


@cache
def family_of(name, kind_of_marks):
    """A model with a second end token, and with added tokens that are no marks."""
    family = own_family(name, kind_of_marks == "special")
    marks = {"<|im_start|>": True} if kind_of_marks == "text" else family.marks
    others = {"<|done|>": True, "<td>": False, "    ": False}
    return replace(family, marks=marks | others, other_ends=("<|done|>",))


def matcher_of(family, spec):
    grammar = write_free_grammar(spec, family.tokenizer.added_token_ids, end_ids(family))
    return new_matcher(family, grammar)


@pytest.mark.parametrize("kind_of_marks", ["special", "added", "text"])
@each_with_opener
def test_only_a_call_is_held_to_anything(name, kind_of_marks):
    family, writing = family_of(name, kind_of_marks), WRITINGS[name]
    spec = family.reply_spec([PAY, NOTE])
    matcher = matcher_of(family, spec)

    def allows(text, matcher=matcher):
        return all(walks(matcher, [*family.tokenizer.encode(text), n]) for n in end_ids(family))

    (opener, closer), write = writing.thought, writing.write
    answer = 'A <td>, <b>\n    {"é": [1]}'.join(writing.answer)
    thought = f"{opener}Hm, <td>.{closer}"
    has_token = kind_of_marks != "text" and name != "nemotron-v2"
    assert can_be_free(spec, family.tokenizer.added_token_ids) == has_token
    assert not spec.is_constrained
    assert allows("") and allows(answer) and allows(thought + answer) and allows(opener + "Hm.")
    assert allows(write(GOOD)) and allows(thought + write(GOOD))
    assert allows(answer + "\n" + write(GOOD) + "Done.")
    assert allows(write(("note", {"z": [{"src/a b": None}], "a": "é\n"})))
    assert not allows(write(BAD)) and not allows(thought + "Now. " + write(BAD))
    assert not allows(write(("other", {})))
    if writing.between is not None:
        assert allows(write(("note", {}), GOOD)) and not allows(write(("note", {}), BAD))
    if spec.reasoning != "off":
        opened = matcher_of(family, replace(spec, reasoning="opened"))
        assert allows(f"Hm.{closer}{write(GOOD)}", opened) and allows("No closer.", opened)
        assert not allows(f"Hm.{closer}{write(BAD)}", opened)


@pytest.mark.parametrize("name", ["hermes", "deepseek-v4", "gemma4"])
def test_reasoning_may_draft_any_call(name):
    family, writing = family_of(name, "added"), WRITINGS[name]
    text = writing.write(BAD).join(writing.thought) + writing.write(GOOD)
    assert walks(matcher_of(family, family.reply_spec([PAY])), family.tokenizer.encode(text))


@each_with_opener
def test_whatever_is_allowed_holds_only_valid_calls(name):
    family, chance = family_of(name, "special"), random.Random(name)
    spec = family.reply_spec([PAY])
    matcher, num_calls = matcher_of(family, spec), 0
    marks = [n for n in family.tokenizer.added_token_ids.values() if n not in end_ids(family)]
    unchecked = family.reply_spec([tool("pay", AMOUNT)])
    opener = family.tokenizer.encode(spec.syntaxes[0].opening_mark)
    for start in [[], opener] * 3:
        if token_ids := sample(
            family, matcher, chance, [[n] for n in marks + end_ids(family)[:1]], start
        ):
            texts, _ = read_tokens(family, unchecked, token_ids)
            for arguments in (text for section, text in texts.items() if section.kind == "call"):
                jsonschema.validate(json.loads(arguments), AMOUNT)
                num_calls += 1
    assert num_calls


@pytest.mark.parametrize("name", WITHOUT_OPENER)
def test_calls_with_no_opener_have_no_such_grammar(name):
    family = own_family(name)
    assert not can_be_free(family.reply_spec([PAY]), family.tokenizer.added_token_ids)


@pytest.mark.slow
@each_published([n for n, dialect in DIALECT_OF.items() if dialect not in [None, *WITHOUT_OPENER]])
def test_a_published_familys_own_reply_is_allowed_with_each_end_token(name):
    family, writing = published_family(name), WRITINGS[DIALECT_OF[name]]
    spec = family.reply_spec([PAY, NOTE])
    matcher, encode = matcher_of(family, spec), family.tokenizer.encode
    thought = "" if spec.reasoning == "off" else "Hm.".join(writing.thought)
    if spec.starts_in_reasoning:
        thought = thought.removeprefix(writing.thought[0])
    for reply in ("Paid.".join(writing.answer), writing.write(GOOD)):
        assert all(walks(matcher, [*encode(thought + reply), n]) for n in end_ids(family))
    assert not walks(matcher, encode(thought + writing.write(BAD)))
    assert can_be_free(spec, family.tokenizer.added_token_ids) == (name != "nemotron-nano-v2")
