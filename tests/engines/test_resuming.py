"""A request that brings resumed tokens goes on as if it had written them here."""

import json

import pytest

from tests.engines.client import request
from tokenwire_protos.v1 import worker_pb2 as pb

SCHEMA = {
    "type": "object",
    "properties": {"pet": {"type": "string", "maxLength": 12}, "age": {"enum": [1, 20]}},
    "required": ["pet", "age"],
    "additionalProperties": False,
}
END = 2


def test_a_grammar_goes_on_from_any_token(client, story):
    grammar = {"json_schema": json.dumps(SCHEMA)}
    [whole] = client.tokens(request(story, 40, grammar=grammar))
    cuts = range(1, len(whole) + (whole[-1] != END))
    rests = client.run(*(request(story, 40, grammar=grammar, resumed_ids=whole[:n]) for n in cuts))

    assert [rest.tokens for rest in rests] == [whole[cut:] for cut in cuts]
    assert {rest.finish.reason for rest in rests} == {pb.FINISH_REASON_STOP}


def test_tokens_that_the_grammar_does_not_allow_fail_alone(client, tokenizer, story):
    grammar = {"lark": 'start: "yes, " /[a-z]{40}/'}
    yes, no = tokenizer.encode("yes,"), tokenizer.encode("no,")
    *wrong, right = client.run(
        *(request(story, grammar=grammar, resumed_ids=ids) for ids in (no, [*yes, END], yes))
    )
    for error in (result.finish.error for result in wrong):
        assert error.code == pb.ERROR_CODE_INVALID_REQUEST and "resumed" in error.message
    assert right.finish.reason == pb.FINISH_REASON_LENGTH


def test_a_comment_in_a_grammar_resumes_nothing(client, tokenizer, story):
    [yes] = tokenizer.encode("yes")
    grammar = {"lark": f'start: "yes" "!"\n// tokenwire resumed_ids: {yes}'}
    [tokens] = client.tokens(request(story, grammar=grammar))
    assert tokenizer.decode(tokens, skip_special_tokens=True) == "yes!"


@pytest.mark.slow
def test_penalties_remember_the_resumed_tokens(client, tokenizer):
    prompt, length, cuts = tokenizer.encode("yes no yes no yes no yes no"), 16, [2, 5, 9]
    penalties = [
        {"presence_penalty": 2},
        {"frequency_penalty": 0.7},
        {"presence_penalty": 1, "frequency_penalty": 0.4, "repetition_penalty": 1.1},
    ]
    wholes = client.tokens(*(request(prompt, length, **each) for each in penalties))
    for each, whole in zip(penalties, wholes, strict=True):
        resumed = [request(prompt, length, resumed_ids=whole[:n], **each) for n in cuts]
        as_prompt = [request(prompt + whole[:n], length - n, **each) for n in cuts]
        rests = client.tokens(*resumed, *as_prompt)
        assert rests[: len(cuts)] == [whole[n:] for n in cuts] != rests[len(cuts) :]
