"""What Codex needs of a response: namespaced and custom calls, and events in a silence."""

from itertools import islice

import pytest

from tests.support.agents import agent_body
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import RESPONSES, call, open_request, read_events
from tests.support.replies import END_OF_TURN

PATCH = '*** Begin Patch\n+print("é\\n")\n*** End Patch'
TOOLS = [
    {
        "type": "namespace",
        "name": "mcp__docs",
        "description": "The manual.",
        "tools": [{"type": "function", "name": "find"}],
    },
    {"type": "custom", "name": "apply_patch", "format": {"type": "text"}},
    {"type": "web_search", "external_web_access": False},
]
BODY = agent_body(RESPONSES, tools=TOOLS)


@pytest.fixture(scope="module")
def patching_router(module_cluster):
    model = CHAT_MODELS["hermes"]
    reply = model.write_call("mcp__docs__find", {}) + model.write_call(
        "apply_patch", {"input": PATCH}
    )
    folder = model.write(module_cluster.folder / "hermes")
    sequences = [[*model.encode(reply), END_OF_TURN]]
    worker = module_cluster.replay_worker(sequences, model=folder, name="hermes", step_s=0)
    return module_cluster.router([worker])


def done_items(events):
    return [e["item"] for e in events if e["type"] == "response.output_item.done"]


@pytest.mark.parametrize("mode", [{}, {"stream": True}, {"stream": True, "tool_stream": True}])
def test_calls_come_back_as_the_client_offered_them(patching_router, mode):
    reply = call(patching_router, RESPONSES, BODY | mode)
    find, patch = done_items(reply.events) if mode else reply.json()["output"]

    expected = {
        "type": "function_call",
        "namespace": "mcp__docs",
        "name": "find",
        "arguments": "{}",
    }
    assert expected.items() <= find.items()
    expected = {"type": "custom_tool_call", "name": "apply_patch", "input": PATCH}
    assert expected.items() <= patch.items() and "namespace" not in patch
    if mode:
        deltas = [e for e in reply.events if e["type"] == "response.custom_tool_call_input.delta"]
        assert "".join(event["delta"] for event in deltas) == PATCH
        assert [e["sequence_number"] for e in reply.events] == list(range(len(reply.events)))


def test_they_follow_openais_schemas(patching_router, validate):
    validate("Response", call(patching_router, RESPONSES, BODY).json())
    validate(
        "ResponseStreamEvent", *call(patching_router, RESPONSES, BODY | {"stream": True}).events
    )


def test_a_cut_custom_call_gives_the_tool_nothing_to_run(patching_router):
    num_tokens = call(patching_router, RESPONSES, BODY).json()["usage"]["output_tokens"]
    body = BODY | {"stream": True, "tool_stream": True, "max_output_tokens": num_tokens - 8}
    events = call(patching_router, RESPONSES, body).events
    patch = events[-1]["response"]["output"][-1]
    assert (patch["type"], patch["status"], patch["input"]) == (
        "custom_tool_call",
        "incomplete",
        "",
    )


def test_a_long_silence_has_events_among_its_comments(router):
    body = {"model": "never-starts", "input": "Hello", "stream": True}
    with open_request(router, RESPONSES, body) as connection:
        _, _, *comments, event = islice(read_events(connection.getresponse()), 8)
    assert comments == [": keep-alive"] * 5
    assert (event["type"], event["sequence_number"]) == ("response.in_progress", 2)
