"""Constrained replies of a real engine, whose worker is killed in the middle of them all."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jsonschema
import pytest

from tests.support.agents import agent_body, ask, read_answer
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, choices_of, open_request, read_events
from tests.support.processes import START_TIMEOUT_S, wait_until
from tests.support.realtime import deltas, message, talking

WORDS = {
    "type": "array",
    "items": {"type": "string", "maxLength": 10},
    "minItems": 7,
    "maxItems": 7,
}
SCHEMA = {
    "type": "object",
    "properties": {"fruits": WORDS},
    "required": ["fruits"],
    "additionalProperties": False,
}
TOOL = {"name": "buy", "parameters": SCHEMA}
[OPENER] = CHAT_MODELS["hermes"].encode("<tool_call>")
QUESTION = "Name seven fruits."
COMMON = {
    "messages": [{"role": "user", "content": QUESTION}],
    "tools": [{"function": TOOL}],
    "parallel_tool_calls": False,
    "tool_stream": True,
    "reasoning_effort": "none",
    "max_tokens": 200,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
REQUESTS = {
    "structured output": COMMON | {"tools": [], "response_format": FORMAT, "frequency_penalty": 1},
    "a forced call": COMMON | {"tool_choice": "required"},
    # The model never learnt this mark, so it is led to write it.
    "a strict tool under auto": COMMON
    | {"tools": [{"function": TOOL | {"strict": True}}], "logit_bias": {OPENER: 100}},
}


def read_into_the_json(arriving):
    events = []
    while sum(1 for choice in choices_of(events) if choice["delta"]) < 4:
        events.append(next(arriving))
    return events


@pytest.mark.slow
def test_constrained_replies_equal_the_undisturbed_ones(real, cluster):
    router = real.router
    with ThreadPoolExecutor() as threads:
        expected = list(threads.map(lambda f: ask(router, CHAT, True, **f), REQUESTS.values()))

    talk = cluster.enter_context(talking(router, "hermes"))
    talk.update(output_modalities=["text"], tools=[{"type": "function", **TOOL}])
    talk.add(message(QUESTION))
    talk.send("response.create", response={"tool_choice": {"type": "function", "name": "buy"}})
    bodies = [agent_body(CHAT, stream=True, **fields) for fields in REQUESTS.values()]
    connections = [cluster.enter_context(open_request(router, CHAT, body)) for body in bodies]
    streams = [read_events(connection.getresponse()) for connection in connections]
    received = [read_into_the_json(stream) for stream in streams]
    said = talk.until("response.function_call_arguments.delta")

    num_joined = router.num_workers
    real.worker.kill()
    real.start_worker()
    wait_until(lambda: router.num_workers > num_joined, START_TIMEOUT_S, "the new worker")

    for name, events, stream, undisturbed in zip(
        REQUESTS, received, streams, expected, strict=True
    ):
        events += stream
        assert ": failover" in events, name
        answer = read_answer(CHAT, True, SimpleNamespace(events=events))
        assert answer == undisturbed, name
        assert answer.usage["completion_tokens"] == undisturbed.usage["completion_tokens"], name
        jsonschema.validate(
            answer.calls[0][1] if answer.calls else json.loads(answer.content), SCHEMA
        )
    said += talk.until("response.done")
    jsonschema.validate(json.loads("".join(deltas(said, "function_call_arguments"))), SCHEMA)
