"""Whatever a grammar lets a model write, the parser reads as what was asked for."""

import json
import random
from functools import cache

import jsonschema
import pytest
from llguidance import LLMatcher, LLTokenizer

from tests.support.chat_models import CHAT_MODELS, TOOLS, WEATHER
from tests.support.conversations import conversation
from tests.text.test_reply_parser import parse, spec_of
from tokenwire_router.text.reply.decoder import TextDecoder
from tokenwire_router.text.reply.grammar import write_grammar

END = 2
SCHEMA = WEATHER["parameters"]


@cache
def guidance_tokenizer(tokenizer):
    return LLTokenizer(tokenizer.files["tokenizer.json"].decode(), eos_token=END)


def new_matcher(tokenizer, spec, schema):
    grammar = write_grammar(spec, schema, tokenizer.added_token_ids)
    return LLMatcher(guidance_tokenizer(tokenizer), grammar, log_level=0)


def write_at_random(tokenizer, spec, schema, seed):
    """As a model would that is fond of marks, and of ending."""
    matcher, chance = new_matcher(tokenizer, spec, schema), random.Random(seed)
    marks = list(tokenizer.added_token_ids.values())
    spelt_closer = tokenizer.encode_text("</think>")
    token_ids = []
    while not matcher.is_stopped():
        allowed = matcher.compute_logit_bias()
        allowed_marks = [n for n in marks if allowed[n]]
        if allowed_marks and chance.random() < 0.3:
            step = [chance.choice(allowed_marks)]
        elif chance.random() < 0.2 and (count := matcher.validate_tokens(spelt_closer)):
            step = spelt_closer[:count]
        else:
            step = [
                (allowed * 2).index(max(allowed), chance.randrange(len(allowed))) % len(allowed)
            ]
        assert matcher.consume_tokens(step), matcher.get_error()
        token_ids += step
    token_texts = tokenizer.tables(spec, [END]).token_texts
    decoder = TextDecoder(tokenizer.vocabulary.detokenizer(), token_texts=token_texts)
    return parse(spec, [*map(decoder.feed, token_ids), decoder.finish()])


@pytest.mark.parametrize("open_tag", [False, True])
@pytest.mark.parametrize("name", CHAT_MODELS)
class TestEachFormat:
    @pytest.mark.slow
    def test_forced_calls(self, load, name, open_tag):
        variables = {"open_tag": open_tag}
        spec = spec_of(load(name), TOOLS, variables, is_constrained=True)
        schemas = {tool.name: tool.parameters for tool in conversation(tools=TOOLS).tools}
        for seed in range(6):
            _, content, calls = write_at_random(load(name), spec, None, seed)
            assert calls and not content
            for tool, arguments in calls:
                jsonschema.validate(arguments, schemas[tool])

    def test_a_schema(self, load, name, open_tag):
        spec = spec_of(load(name), [], {"open_tag": open_tag}, is_constrained=True)
        for seed in range(4):
            _, content, _ = write_at_random(load(name), spec, SCHEMA, seed)
            jsonschema.validate(json.loads(content), SCHEMA)


def test_with_tools_and_a_schema_the_model_may_think_then_call_or_answer(load):
    tokenizer, model = load("hermes"), CHAT_MODELS["hermes"]
    spec = spec_of(tokenizer, TOOLS, is_constrained=True)

    def allows(text):
        return new_matcher(tokenizer, spec, SCHEMA).consume_tokens([*model.encode(text), END])

    assert allows("<think>\nHm.\n</think>\n\n" + model.write_call("get_time", {}).strip())
    assert allows('<think>Hm.</think>{"city": "Oslo"}') and allows('{"city": "Oslo"}')
    assert not allows("Oslo") and not allows(model.write_call("other", {}).strip())


def test_a_model_with_a_response_template_is_held_to_its_own_marks(load):
    tokenizer, model = load("own"), CHAT_MODELS["own"]
    matcher = new_matcher(tokenizer, spec_of(tokenizer, TOOLS, is_constrained=True), None)
    marks = tokenizer.added_token_ids
    allowed = {mark for mark, n in marks.items() if matcher.compute_logit_bias()[n]}
    assert allowed == set(model.special_marks) - {"<|over|>"}


def test_a_schemas_own_layout_wins(load):
    tokenizer = load("llama3")
    schema = {"type": "object", "x-guidance": {"key_separator": ":", "whitespace_flexible": False}}
    matcher = new_matcher(tokenizer, spec_of(tokenizer, [], is_constrained=True), schema)
    assert matcher.consume_tokens([*tokenizer.encode('{"a":1}'), END])
