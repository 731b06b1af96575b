"""The builder's rules, by the messages that a template gets."""

import random
import re

import pytest

from tests.support.conversations import conversation, parse
from tests.support.families import own_family
from tests.support.random_conversations import RandomConversation, Result
from tokenwire_router.api.anthropic.messages import MessagesRequest
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.openai.responses import ResponsesRequest
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.errors import Failure
from tokenwire_router.text.prompt.messages import template_messages
from tokenwire_router.text.prompt.thinking import EFFORTS, ThinkingControls

ASK = {"role": "user", "content": "Go"}
NO_RESULT = "[This call has no result yet.]"


def calling(*calls):
    """Each call is an ID and a name."""
    listed = [{"id": call_id, "function": {"name": name}} for call_id, name in calls]
    return {"role": "assistant", "tool_calls": listed}


def result(text, call_id=None, name=None):
    return {"role": "tool", "content": text, "tool_call_id": call_id, "name": name}


def contents(*messages):
    return [message["content"] for message in template_messages(conversation(messages))]


def test_each_result_stands_where_its_call_does():
    chance, num_moved = random.Random(0), 0
    for _ in range(300):
        asked = RandomConversation.draw(chance)
        results = [event for event in asked.events if isinstance(event, Result)]
        waiting, placed = [], []
        for message in template_messages(
            parse(ChatRequest, **asked.as_chat()).to_request(0).prompt
        ):
            if message["role"] != "tool":
                waiting = [call["id"] for call in message.get("tool_calls", ())]
                continue
            call_id = waiting.pop(0)  # all that a template which shows no IDs can go by
            own = [text for answered, text in results if answered == call_id]
            assert message["content"] == ("\n".join(own) or NO_RESULT)
            placed += [Result(call_id, text) for text in own]
        assert sorted(placed) == sorted(results)
        num_moved += placed != results
    assert num_moved > 50


@pytest.mark.parametrize("dialect", ["hermes", "qwen-xml", "mistral", "kimi"])
def test_results_in_the_other_order_give_the_same_prompt(dialect):
    calls = calling(("1", "oslo"), ("2", "cairo"))
    oslo, cairo = result("Snow", "1"), result("Sun", "2")
    prompt = own_family(dialect).render([ASK, calls, cairo, oslo])
    assert prompt == own_family(dialect).render([ASK, calls, oslo, cairo])
    assert re.findall("Snow|Sun", prompt) == ["Snow", "Sun"]


@pytest.mark.parametrize(
    ("calls", "results", "expected"),
    [
        ([("x", "a"), ("x", "b")], [result("1", "x"), result("2", "x")], ["1", "2"]),
        ([(None, "a"), (None, "b")], [result("1"), result("2")], ["1", "2"]),
        ([(None, "a"), (None, "b")], [result("2", name="b"), result("1", name="a")], ["1", "2"]),
        ([("x", "a"), ("y", "b")], [result("2", name="b"), result("1", name="a")], ["1", "2"]),
        ([("x", "a"), ("y", "b")], [result("1", "gone"), result("2", "lost")], ["1", "2"]),
        ([("a", "b"), ("b", "c")], [result("2", "b"), result("1", "a")], ["1", "2"]),
        ([("x", "a"), ("y", "b")], [result("2", "y")], [NO_RESULT, "2"]),
        ([("x", "a"), ("y", "b")], [result("1", "x")], ["1"]),
    ],
)
def test_results_whose_ids_say_little(calls, results, expected):
    assert contents(ASK, calling(*calls), *results)[2:] == expected


@pytest.mark.parametrize("fields", [{"reasoning": "Hm."}, calling(("x", "a"))])
def test_a_user_has_no_reasoning_and_no_calls(fields):
    with pytest.raises(Failure, match="Only an assistant's"):
        contents(fields | ASK)


def test_an_id_that_is_used_again_means_its_latest_call():
    turn = calling(("x", "a"))
    assert contents(ASK, turn, ASK, turn, result("1", "x")) == ["Go", "", "Go", "", "1"]


def test_pieces_make_one_turn_until_it_has_answered():
    builder = ConversationBuilder()
    builder.add_output(reasoning=["Hm."])
    builder.add_output(["Looking."])
    builder.add_call("1", "see", None)
    builder.add_output(["And more."])
    builder.add_message("user", ["Well?"])
    builder.add_output(["Fog."])
    builder.add_output(["Still fog."])
    turns = [(t.reasoning, t.parts, len(t.calls)) for t in builder.build().turns]
    assert turns == [
        (["Hm."], ["Looking.", "And more."], 1),
        ([], ["Well?"], 0),
        ([], ["Fog."], 0),
        ([], ["Still fog."], 0),
    ]


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("is_on", [None, True, False])
def test_thinking_has_one_rule_on_every_route(effort, is_on):
    switch = {None: None, True: "adaptive", False: "disabled"}[is_on]
    requests = [
        parse(ChatRequest, messages=[ASK], reasoning_effort=effort, enable_thinking=is_on),
        parse(ResponsesRequest, input="Go", reasoning={"effort": effort}, enable_thinking=is_on),
        parse(
            MessagesRequest,
            messages=[ASK],
            output_config={"effort": effort},
            thinking={"type": switch},
        ),
    ]
    thinks = effort != "none" if is_on is None else is_on
    for request in requests:
        variables = ThinkingControls(None, False, EFFORTS).variables(request.to_request(0).prompt)
        assert variables.pop("enable_thinking") is thinks
        assert variables == ({"reasoning_effort": effort} if thinks == (effort != "none") else {})
