import json

import openai
import pytest

from tests.support.agents import ANSWERING, CALLS, FORECAST, REMARK, THOUGHT
from tests.support.chat_models import FLAT_TOOLS, TOOLS
from tests.support.clients import HELLO, sdk

pytestmark = [pytest.mark.external, pytest.mark.clients]

CHAT = {"model": "hermes", "messages": HELLO, "tools": TOOLS}
RESPONSE = {"model": "hermes", "input": HELLO, "tools": FLAT_TOOLS}


@pytest.fixture
def client(router):
    return sdk(router, _strict_response_validation=True)


def parsed(functions):
    return [(function.name, json.loads(function.arguments)) for function in functions]


def test_chat_by_plain_iteration(client):
    deltas = [c.choices[0].delta for c in client.chat.completions.create(**CHAT, stream=True)]
    functions = [call.function for delta in deltas for call in delta.tool_calls or ()]
    assert "".join(delta.content or "" for delta in deltas) == REMARK
    assert [f.name for f in functions if f.name] == [name for name, _ in CALLS]


def test_chat_accumulated_and_whole(client):
    with client.chat.completions.stream(**CHAT) as stream:
        accumulated = stream.get_final_completion()
    for reply in (accumulated, client.chat.completions.create(**CHAT)):
        message = reply.choices[0].message
        assert (message.role, message.reasoning_content) == ("assistant", THOUGHT)
        assert (message.content, parsed(c.function for c in message.tool_calls)) == (REMARK, CALLS)
        assert reply.choices[0].finish_reason == "tool_calls"


def test_a_response_by_plain_iteration(client):
    events = client.responses.create(**RESPONSE, stream=True)
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == REMARK


def test_a_tool_loop_of_responses_accumulated_then_whole(client):
    with client.responses.stream(**RESPONSE) as stream:
        first = stream.get_final_response()
    thought, _, *calls = first.output
    assert (thought.content[0].text, first.output_text, parsed(calls)) == (THOUGHT, REMARK, CALLS)

    results = [{"type": "function_call_output", "call_id": c.call_id, "output": "7"} for c in calls]
    history = {"input": [*HELLO, *first.output, *results], "extra_body": {"seed": ANSWERING}}
    assert client.responses.create(**RESPONSE | history).output_text == FORECAST


def test_a_refusal_names_its_field(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.responses.create(**RESPONSE, previous_response_id="resp_1", stream=True)
    assert refusal.value.param == "previous_response_id"
