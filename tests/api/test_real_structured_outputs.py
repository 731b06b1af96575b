"""vLLM's `structured_outputs` and a custom tool's grammar, on an engine that enforces them."""

import re

import pytest

from tests.support.agents import agent_body, ask
from tests.support.clients import CHAT, COMPLETIONS, RESPONSES, call

CODE = 'start: "say \\"" WORD "\\"" LF\nWORD: /[a-z]{2,4}/\n%import common.LF'
RUN = {"type": "custom", "name": "run", "format": {"type": "grammar", "syntax": "lark"}}
FLAG = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


def with_grammar(definition, syntax="lark"):
    return RUN | {"format": RUN["format"] | {"syntax": syntax, "definition": definition}}


def complete(real, **fields):
    body = {"model": "hermes", "prompt": "One, two,", "max_tokens": 30} | fields
    return call(real.router, COMPLETIONS, body)


@pytest.mark.parametrize(
    ("shape", "pattern"),
    [
        ({"choice": ["plum", "quince"]}, "plum|quince"),
        ({"regex": "[A-F]{2}/[0-9]"}, "[A-F]{2}/[0-9]"),
        ({"grammar": 'root ::= "(" [xy] ")"'}, r"\([xy]\)"),
        ({"json": FLAG | {"additionalProperties": False}}, r'\{"on": (true|false)\}'),
        ({"json": '{"enum": [404]}'}, "404"),
    ],
)
def test_a_reply_has_the_shape(real, shape, pattern):
    choices = complete(real, prompt=["One,", "Two,"], structured_outputs=shape).json()["choices"]
    answer = ask(real.router, CHAT, True, tools=[], structured_outputs=shape, max_tokens=30)
    for text in answer.content, choices[0]["text"], choices[1]["text"]:
        assert re.fullmatch(pattern, text)


def test_a_completion_takes_a_response_format(real):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"const": [7]}}}
    assert complete(real, response_format=wanted).json()["choices"][0]["text"] == "[7]"


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"regex": "(?=a)"}, "invalid regex"),
        ({"regex": "a\\"}, "lone backslash"),
        ({"regex": "a", "choice": ["a"]}, "only one of"),
        ({"choice": []}, ">= 1"),
        ({"grammar": "root ::= missing"}, "'missing' not found"),
        ({"grammar": "root ::= " + "(" * 5000}, "cannot be enforced"),
        ({"grammar": 'root ::= "a"\n' * 513}, "512 rules"),
        ({"grammar": 'start: "a"\n}\nx: %lark {\nstart: "b"'}, "expecting rule"),
        ({"json": "[1]"}, "no JSON object"),
        ({"json": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json": {}, "whitespace_pattern": " "}, "not supported"),
    ],
)
def test_what_cannot_be_enforced_is_refused(real, shape, words):
    chat = call(real.router, CHAT, agent_body(CHAT, tools=[], structured_outputs=shape))
    for reply in chat, complete(real, structured_outputs=shape):
        assert reply.status == 400 and words in reply.error["message"]
        assert reply.error["param"].startswith("structured_outputs")


@pytest.mark.parametrize("token", ["<|no_such_token|>", "<[99999999]>"])
def test_a_grammar_that_names_an_unknown_token_fails_alone(real, token):
    assert complete(real, structured_outputs={"grammar": f"start: {token}"}).status == 400
    assert complete(real, max_tokens=1).status == 200


def test_a_grammar_that_proves_too_complex_in_mid_reply_is_no_clean_ending(real):
    branches = " | ".join(f'"c" y{n}' for n in range(2500))
    rules = "".join(f'\ny{n}: "d" y{n} | "{n}"' for n in range(2500))
    reply = complete(real, structured_outputs={"grammar": f'start: "a" ({branches}){rules}'})
    assert reply.status >= 400


@pytest.mark.parametrize(
    ("tools", "choice", "stream", "pattern"),
    [
        ([with_grammar(CODE), RUN | {"name": "other"}], RUN, True, 'say "[a-z]{2,4}"\n'),
        ([with_grammar(r"\d\\\d", "regex")], "required", False, r"\d\\\d"),
    ],
)
def test_a_forced_custom_tools_input_matches_its_grammar(real, tools, choice, stream, pattern):
    def respond(limit):
        fields = {"tool_choice": choice, "stream": stream, "max_output_tokens": limit}
        reply = call(real.router, RESPONSES, agent_body(RESPONSES, tools=tools, **fields))
        return reply.events[-1]["response"] if stream else reply.json()

    (item,) = respond(30)["output"]
    assert (item["type"], item["name"], item["status"]) == ("custom_tool_call", "run", "completed")
    assert re.fullmatch(pattern, item["input"]) and item["call_id"]
    cut = respond(1)
    assert (cut["status"], cut["output"][0]["input"]) == ("incomplete", "")


def test_a_forced_tools_broken_grammar_is_refused(real):
    body = agent_body(RESPONSES, tools=[with_grammar("start: missing")], tool_choice=RUN)
    reply = call(real.router, RESPONSES, body)
    assert (reply.status, reply.error["param"]) == (400, "tools")
