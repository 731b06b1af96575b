"""What a history may hold reaches the model, or is refused by name, alike on every route."""

import json

import pytest

from tests.support.conversations import parse
from tokenwire_router.api.anthropic.messages import MessagesRequest
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.openai.responses import ResponsesRequest
from tokenwire_router.api.realtime.items import GivenItem, to_builder
from tokenwire_router.api.structs import to_struct
from tokenwire_router.conversation import Tool
from tokenwire_router.errors import Failure
from tokenwire_router.text.prompt.messages import template_messages

HI = {"role": "user", "content": "Hi"}
NOTE = "[An image was left out: this model reads only text.]"
FUNCTION = {"type": "function", "name": "f"}


def chat(*messages, **fields):
    return parse(ChatRequest, messages=messages, **fields).to_request(0).prompt


def responses(*items, **fields):
    return parse(ResponsesRequest, input=items, **fields).to_request(0).prompt


def anthropic(*messages, **fields):
    return parse(MessagesRequest, messages=messages, **fields).to_request(0).prompt


def realtime(*items, tools=()):
    history = [to_struct(item, GivenItem).to_item() for item in items]
    return to_builder("", history).build(tools=[Tool(tool["name"]) for tool in tools])


def turn(role, *content, **fields):
    return {"role": role, "content": content, **fields}


def text(words):
    return {"type": "text", "text": words}


def contents(conversation):
    return [message["content"] for message in template_messages(conversation)]


def names(conversation):
    return [tool.name for tool in conversation.tools]


DEEP = '{"a":' * 500 + "1" + "}" * 500


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ('{"a": "one\ntwo"}', {"a": "one\ntwo"}),
        (json.dumps('{"a": 1}'), {"a": 1}),
        (json.dumps('{"a": "one\ntwo"}'), {"a": "one\ntwo"}),
        ('{"a": "cu', {"raw_arguments": '{"a": "cu'}),
        ('["é", 2]', {"raw_arguments": '["é", 2]'}),
        (["é", 2], {"raw_arguments": '["é", 2]'}),
        ('"ls -l"', {"raw_arguments": "ls -l"}),
        ('{"a": NaN}', {"raw_arguments": '{"a": NaN}'}),
        ('{"a": "\\ud800"}', {"raw_arguments": '{"a": "\\ud800"}'}),
        ('"\\ud800"', {"raw_arguments": '"\\ud800"'}),
        pytest.param(DEEP, {"raw_arguments": DEEP}, id="deep"),
        (" ", {}),
        ("null", {}),
    ],
)
def test_earlier_arguments_are_read_leniently_or_kept_as_text(sent, read):
    call = {"name": "f", "arguments": sent}
    for asked in (
        chat({"role": "assistant", "tool_calls": [{"function": call}]}),
        responses({"type": "function_call", **call}),
        anthropic(turn("assistant", {"type": "tool_use", "name": "f", "input": sent})),
    ):
        assert asked.turns[0].calls[0].arguments == read


@pytest.mark.parametrize(
    ("route", "kind", "tool"),
    [
        (chat, "image_url", {"function": {"name": "f"}}),
        (responses, "input_image", FUNCTION),
        (anthropic, "image", {"name": "f"}),
        (realtime, "input_image", FUNCTION),
    ],
)
def test_an_image_is_refused_only_in_the_last_message_of_a_request_with_no_tools(route, kind, tool):
    pasted = turn("user", {"type": kind}, text("What is it?"))
    assert route(pasted).asked_image.type == kind  # which a model that reads only text refuses
    with_tools, earlier = route(pasted, tools=[tool]), route(pasted, turn("user", text("Well?")))
    assert not (with_tools.asked_image or earlier.asked_image)
    assert contents(with_tools) == [f"{NOTE}\nWhat is it?"]
    assert contents(earlier) == [f"{NOTE}\nWhat is it?", "Well?"]
    with pytest.raises(Failure, match="'txet'"):
        route(turn("user", {"type": "txet", "text": "Hi"}), turn("user", text("Well?")))


@pytest.mark.parametrize(
    "block",
    [
        {"type": "search_result", "title": "One", "source": "Two", "content": [text("Three")]},
        {"type": "document", "title": "One", "context": "Two"}
        | {"source": {"type": "text", "media_type": "text/plain", "data": "Three"}},
        {"type": "document", "title": "One"}
        | {"source": {"type": "content", "content": [text("Two"), text("Three")]}},
    ],
)
def test_a_block_of_text_is_read_in_a_message_and_in_a_result(block):
    result = {"type": "tool_result", "content": [block]}
    assert contents(anthropic(turn("user", block))) == ["One\nTwo\nThree"]
    assert contents(anthropic(turn("user", result))) == ["One\nTwo\nThree"]


def test_a_failed_result_and_an_earlier_refusal():
    failed = {"type": "tool_result", "content": "No disk", "status": "failed"}
    assert contents(anthropic(turn("user", failed))) == ["Error: No disk"]
    assert contents(chat(HI, {"role": "assistant", "refusal": "No."}, HI))[1] == "No."


@pytest.mark.parametrize(
    ("route", "function", "kind", "is_optional"),
    [
        (anthropic, {"name": "f"}, "web_search_20250305", True),
        (anthropic, {"name": "f"}, "tool_search_tool_bm25", True),
        (anthropic, {"name": "f"}, "bash_20250124", False),
        (responses, FUNCTION, "web_search", True),
        (responses, FUNCTION, "tool_search", True),
        (responses, FUNCTION, "file_search", False),
    ],
)
def test_hosted_tools_are_refused_but_for_searches_beside_functions(
    route, function, kind, is_optional
):
    hosted = {"type": kind}
    with pytest.raises(Failure, match=f"'{kind}'"):
        route(HI, tools=[hosted] if is_optional else [function, hosted])
    if is_optional:
        assert names(route(HI, tools=[function, hosted])) == ["f"]
    never = {"type": "none"} if route is anthropic else "none"
    assert not route(HI, tools=[hosted], tool_choice=never).offered_tools


def test_vllms_field_that_would_change_the_logprobs_is_refused():
    with pytest.raises(Failure, match="logprob_token_ids"):
        chat(HI, logprob_token_ids=[5])


def test_thinking_only_between_tools_is_off():
    fields = {"thinking": {"type": "between_tools"}, "output_config": {"effort": "high"}}
    request = parse(MessagesRequest, messages=[HI], **fields).to_request(0)
    assert request.prompt.thinking.is_on is False and not request.includes_reasoning


def test_a_system_message_may_last_one_turn_or_only_set_the_effort():
    brief = {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"}
    assert contents(anthropic(HI, brief)) == ["Hi", "Hurry."]
    assert contents(anthropic(HI, brief, HI)) == ["Hi", "Hi"]
    asked = anthropic(HI, {"role": "system", "output_config": {"effort": "low"}})
    assert (contents(asked), asked.thinking.effort) == (["Hi"], "low")


def test_tools_are_added_and_removed_in_order():
    def change(kind, name):
        return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}

    def offered(*changes):
        asked = anthropic(HI, turn("system", *changes), tools=[{"name": "a"}, {"name": "b"}])
        assert contents(asked) == ["Hi"]
        return names(asked)

    new = {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": {"name": "c"}},
    }
    assert offered(change("removal", "a"), new) == ["b", "c"]
    assert offered(
        new, change("removal", "c"), change("removal", "a"), change("addition", "a")
    ) == ["a", "b"]
    with pytest.raises(Failure, match="'absent'"):
        offered(change("addition", "absent"))


def test_what_anthropics_own_tools_did_is_kept_as_text():
    found = {"type": "web_search_result", "title": "Tides", "url": "u", "encrypted_content": "XX"}
    ran = {"type": "code_execution_result", "stdout": "42", "encrypted_stdout": "XX"}
    reply = turn(
        "assistant",
        {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {"query": "Bergen"}},
        {"type": "web_search_tool_result", "tool_use_id": "1", "content": [found]},
        {"type": "code_execution_tool_result", "tool_use_id": "2", "content": ran},
    )
    _, kept, _ = contents(anthropic(HI, reply, HI))
    assert all(word in kept for word in ("web_search", "Bergen", "Tides", "42"))
    assert "XX" not in kept


def test_the_items_that_codex_adds_to_a_history():
    parts = [text("From /root:"), {"type": "encrypted_content", "encrypted_content": "Count."}]
    found = {"type": "tool_search_output", "tools": [FUNCTION, FUNCTION | {"name": "g"}]}
    asked = responses(
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
        {"type": "web_search_call", "id": "1", "action": {"type": "search"}},
        {"type": "tool_search_call", "arguments": {"query": "g"}},
        found,
        {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": parts},
        tools=[FUNCTION],
    )
    assert template_messages(asked) == [{"role": "user", "content": "From /root:\nCount."}]
    assert (names(asked), asked.thinking.effort) == (["f", "g"], "low")
