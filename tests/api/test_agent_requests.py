"""What the requests of Claude Code and Codex ask of the core, with no server."""

import pytest

from tests.support.conversations import parse
from tokenwire_router.api.anthropic.messages import MessagesRequest
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.openai.response_tools import custom_input
from tokenwire_router.api.openai.responses import ResponsesRequest
from tokenwire_router.errors import Failure
from tokenwire_router.text.prompt.messages import template_messages
from tokenwire_router.text.prompt.thinking import EFFORTS, ThinkingControls

HI = {"role": "user", "content": "Hi"}
NOTE = "[An image was left out: this model reads only text.]"


def core_request(shape, **fields):
    return parse(shape, **fields).to_request(0)


def from_messages(**fields):
    return core_request(MessagesRequest, **{"messages": [HI]} | fields)


def from_responses(**fields):
    return core_request(ResponsesRequest, **{"input": "Hi"} | fields)


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def tool_names(request):
    return [tool.name for tool in request.prompt.tools]


def test_blocks_become_the_same_conversation_as_a_chat():
    picture = {"type": "image", "source": {"type": "base64", "data": "AA=="}}
    reply = [
        {"type": "thinking", "thinking": "Hm.", "signature": "any"},
        {"type": "redacted_thinking", "data": "?"},
        text("Looking."),
        {"type": "tool_use", "id": "1", "name": "see", "input": {"far": True}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "1", "content": [text("Fog"), picture]},
        {"type": "tool_result", "tool_use_id": "2", "content": "Deaf", "is_error": True},
        text("Go on."),
    ]
    turns = [
        HI,
        {"role": "user", "content": [text("there")]},
        {"role": "system", "content": "It is late."},
        {"role": "assistant", "content": reply},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "2", "name": "hear"}]},
        {"role": "user", "content": results},
    ]
    calls = [
        {"id": "1", "function": {"name": "see", "arguments": '{"far": true}'}},
        {"id": "2", "function": {"name": "hear"}},
    ]
    chat = [
        {"role": "system", "content": "Be\nbrief."},
        HI,
        {"role": "user", "content": "there"},
        {"role": "system", "content": "It is late."},
        {"role": "assistant", "content": "Looking.", "reasoning": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": f"Fog\n{NOTE}"},
        {"role": "tool", "tool_call_id": "2", "content": "Error: Deaf"},
        {"role": "user", "content": "Go on."},
    ]
    asked = from_messages(system=[text("Be"), text("brief.")], messages=turns)
    as_chat = core_request(ChatRequest, messages=chat)
    assert template_messages(asked.prompt) == template_messages(as_chat.prompt)


@pytest.mark.parametrize(
    "system",
    [
        [text("x-anthropic-billing-header: cc_version=2; cch=1a2b;"), text("Be brief.")],
        "x-anthropic-billing-header: cch=3c4d;\n\nBe brief.",
    ],
)
def test_the_line_that_varies_is_left_out(system):
    assert from_messages(system=system) == from_messages(system="Be brief.")


def test_a_last_assistant_turn_is_continued_unless_it_is_empty():
    begun = from_messages(messages=[HI, {"role": "assistant", "content": "It is"}])
    assert begun.prompt.continue_final_message
    assert not begun.prompt.add_generation_prompt
    assert from_messages(messages=[HI, {"role": "assistant", "content": []}]) == from_messages()


@pytest.mark.parametrize(
    ("thinking", "variables", "budget"),
    [
        (None, {"enable_thinking": True, "reasoning_effort": "high"}, None),
        ({"type": "adaptive"}, {"enable_thinking": True, "reasoning_effort": "high"}, None),
        (
            {"type": "enabled", "budget_tokens": 9},
            {"enable_thinking": True, "reasoning_effort": "high"},
            9,
        ),
        ({"type": "disabled"}, {"enable_thinking": False}, None),
    ],
)
def test_thinking(thinking, variables, budget):
    asked = from_messages(thinking=thinking, output_config={"effort": "high"})
    assert ThinkingControls(None, False, EFFORTS).variables(asked.prompt) == variables
    assert asked.prompt.thinking.budget == budget


def test_the_session_salt_sampling_and_schema_are_passed_on():
    asked = from_messages(
        metadata={"user_id": "session"},
        cache_salt="salt",
        temperature=0,
        output_config={"format": {"type": "json_schema", "schema": {"type": "object"}}},
    )
    assert (asked.session_key, asked.cache_salt) == ("session", "salt")
    assert [field.name for field, _ in asked.sampling.ListFields()] == ["temperature"]
    assert asked.prompt.schema == {"type": "object"}


def function(name):
    return {"type": "function", "name": name}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"About {name}.", "tools": tools}


def test_hosted_tools_that_are_only_offered_are_left_out():
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    assert tool_names(from_messages(tools=[hosted, {"name": "f"}])) == ["f"]
    assert tool_names(from_responses(tools=[{"type": "web_search"}, function("f")])) == ["f"]


def test_tools_may_be_offered_in_the_input():
    added = {"type": "additional_tools", "role": "developer", "tools": [function("g")]}
    offered_apart = from_responses(tools=[function("f")], input=[added, HI])
    assert offered_apart == from_responses(tools=[function("f"), function("g")])


def test_tools_whose_flat_names_would_clash_stay_apart_in_the_history_too():
    tools = [
        namespace("a", function("b__c")),
        namespace("a__b", function("c")),
        function("a__b__c"),
    ]
    addresses = [("a", "b__c"), ("a__b", "c"), (None, "a__b__c"), ("gone", "f")]
    history = [{"type": "function_call", "namespace": space, "name": n} for space, n in addresses]
    asked = from_responses(tools=tools, input=history)

    (turn,) = template_messages(asked.prompt)
    called = [call["function"]["name"] for call in turn["tool_calls"]]
    assert called == [*tool_names(asked), "gone__f"] and len(set(called)) == 4


def test_the_model_is_told_of_a_namespace_once_and_of_a_custom_tools_grammar():
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "patch"'}
    custom = {"type": "custom", "name": "patch", "description": "Edits.", "format": grammar}
    read, patch = from_responses(tools=[namespace("fs", function("read"), custom)]).prompt.tools
    assert read.description == "About fs."
    assert patch.description == 'Edits.\n\nThe input must match this grammar:\nstart: "patch"'
    assert patch.parameters["required"] == ["input"]


def test_a_custom_call_and_a_pictured_result_in_the_history():
    output = [{"type": "input_text", "text": "Done"}, {"type": "input_image", "image_url": "?"}]
    history = [
        {"type": "custom_tool_call", "call_id": "1", "name": "patch", "input": "+a"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": output},
    ]
    turn, result = template_messages(from_responses(input=history).prompt)
    assert turn["tool_calls"][0]["function"] == {"name": "patch", "arguments": {"input": "+a"}}
    assert (result["name"], result["content"]) == ("patch", f"Done\n{NOTE}")


@pytest.mark.parametrize(
    "choice", [{"name": "read", "namespace": "fs"}, {"name": "fs.read"}, {"name": "read"}]
)
def test_a_namespaced_tool_can_be_forced(choice):
    tools = [namespace("fs", function("read"), function("write"))]
    asked = from_responses(tools=tools, tool_choice={"type": "function", **choice})
    assert asked.prompt.tool_choice.name == "fs__read"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "'web_search'"),
        ({"tools": [{"type": "funtion", "name": "f"}]}, "'funtion'"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "does not name"),
        ({"tools": [namespace("a", namespace("b"))]}, "'namespace'"),
        ({"tools": [namespace(name, *[function("f")] * 600) for name in "ab"]}, "limit of 1024"),
    ],
)
def test_tools_that_cannot_be_served_are_refused_by_name(fields, words):
    with pytest.raises(Failure, match=words):
        from_responses(**fields)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"input": "a\\n"}', "a\n"),
        ('{"patch": "a"}', "a"),
        ('{"input": 1}', '{"input": 1}'),
        ('{"input": "a", "path": "b"}', '{"input": "a", "path": "b"}'),
    ],
)
def test_a_custom_tools_input_loses_nothing_that_the_model_wrote(arguments, expected):
    assert custom_input(arguments) == expected
