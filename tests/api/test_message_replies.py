"""When Messages streams a call's arguments, and what it says of a reply's end and ID."""

import pytest

from tests.support.agents import (
    ANTHROPIC_TOOLS,
    CALLS,
    accumulate_message,
    agent_body,
    ask,
    malformed_call,
)
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, COUNT_TOKENS, MESSAGES, call
from tests.support.replies import END_OF_TURN

BETA = {"anthropic-beta": "other-2026-01-01,fine-grained-tool-streaming-2025-05-14"}
SLIPPING, CALLING, ENDLESS = range(3)
each_mode = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def router(module_cluster):
    model = CHAT_MODELS["hermes"]
    good = model.write_call(*CALLS[0])
    replies = [malformed_call("hermes") + good, good, "word " * 9000]
    sequences = [[*model.encode(reply), END_OF_TURN] for reply in replies]
    folder = model.write(module_cluster.folder / "hermes")
    timing = {"step_s": 0, "tokens_per_step": 500}
    worker = module_cluster.replay_worker(sequences, model=folder, name="hermes", **timing)
    return module_cluster.router([worker], "--batch-size", 1)


@each_mode
def test_a_malformed_call_and_then_a_good_one_are_as_in_chat(router, stream):
    answer = ask(router, MESSAGES, stream, seed=SLIPPING)
    assert answer == ask(router, CHAT, stream, seed=SLIPPING)
    assert answer.calls == CALLS[:1] and answer.content and not answer.is_cut_short


def test_so_they_are_beside_another_tool_that_is_streamed(router):
    tools = [ANTHROPIC_TOOLS[0], ANTHROPIC_TOOLS[1] | {"eager_input_streaming": True}]
    answer = ask(router, MESSAGES, True, seed=SLIPPING, tools=tools)
    assert answer == ask(router, CHAT, True, seed=SLIPPING)


@pytest.mark.parametrize(
    ("wishes", "headers", "is_streamed"),
    [
        ((None, None), {}, False),
        ((True, None), {}, True),
        ((None, None), BETA, True),
        ((False, None), BETA, False),
        ((None, True), {}, False),
    ],
)
def test_arguments_are_streamed_only_where_the_client_asks(router, wishes, headers, is_streamed):
    tools = [t | {"eager_input_streaming": w} for t, w in zip(ANTHROPIC_TOOLS, wishes, strict=True)]
    body = agent_body(MESSAGES, seed=CALLING, stream=True, tools=tools)
    events = call(router, MESSAGES, body, headers).events
    assert accumulate_message(events)["content"][0]["input"] == CALLS[0][1]
    assert (sum(event["type"] == "content_block_delta" for event in events) > 1) == is_streamed


@each_mode
@pytest.mark.parametrize(
    ("max_tokens", "reason"),
    [(5, "max_tokens"), (9000, "model_context_window_exceeded")],
)
def test_a_full_context_is_told_from_max_tokens(router, stream, max_tokens, reason):
    fields = {"seed": ENDLESS, "system": "word " * 7500, "max_tokens": max_tokens}
    reply = call(router, MESSAGES, agent_body(MESSAGES, stream=stream, **fields))
    assert (accumulate_message(reply.events) if stream else reply.json())["stop_reason"] == reason


@pytest.mark.parametrize("path", [MESSAGES, COUNT_TOKENS])
@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"model": "absent"}])
def test_the_request_id_is_in_anthropics_header_too(router, path, fields):
    reply = call(router, path, agent_body(path, **fields), {"x-request-id": "mine"})
    assert reply.headers["request-id"] == "mine"
