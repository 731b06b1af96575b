"""Anthropic's Messages API over HTTP."""

import random
from itertools import islice

import pytest

from tests.support.agents import (
    ANSWERING,
    ANTHROPIC_TOOLS,
    CALLING,
    CALLS,
    FORECAST,
    REMARK,
    SILENT,
    THOUGHT,
    Answer,
    accumulate_message,
    agent_body,
    agent_worker,
    ask,
)
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import (
    CHAT,
    COUNT_TOKENS,
    MESSAGES,
    call,
    get,
    open_request,
    read_events,
)
from tests.support.replies import END_OF_TURN

each_mode = pytest.mark.parametrize("stream", [False, True])
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def message_of(router, stream, **fields):
    reply = call(router, MESSAGES, agent_body(MESSAGES, stream=stream, **fields))
    assert reply.status == 200, reply.body
    return accumulate_message(reply.events) if stream else reply.json()


def without_ids(message):
    return message | {"id": "", "content": [block | {"id": ""} for block in message["content"]]}


@each_mode
def test_thinking_text_and_calls(router, stream):
    assert ask(router, MESSAGES, stream, seed=CALLING) == Answer(THOUGHT, REMARK, CALLS)
    assert ask(router, MESSAGES, stream, seed=ANSWERING) == Answer(THOUGHT, FORECAST)
    assert ask(router, MESSAGES, stream, seed=SILENT) == Answer()


@each_mode
def test_tool_choice(router, stream):
    one = {"type": "auto", "disable_parallel_tool_use": True}
    assert ask(router, MESSAGES, stream, seed=CALLING, tool_choice=one).calls == CALLS[:1]
    assert not ask(router, MESSAGES, stream, seed=CALLING, tool_choice={"type": "none"}).calls


@each_mode
def test_the_stop_sequence_that_matched_is_named(router, stream):
    message = message_of(router, stream, seed=ANSWERING, stop_sequences=["never", " in ", ""])
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", " in ")
    assert message["content"][-1]["text"] == "It is 7 °C"


def test_a_model_that_thinks_unasked_does_so_in_private(router):
    fields = {"model": "own", "seed": ANSWERING, "thinking": {"type": "disabled"}}
    assert ask(router, MESSAGES, True, **fields) == Answer(content=FORECAST)


def test_counts_are_those_of_the_same_chat(router):
    chat = ask(router, CHAT, False, seed=ANSWERING).usage
    events = call(router, MESSAGES, agent_body(MESSAGES, seed=ANSWERING, stream=True)).events
    usage = accumulate_message(events)["usage"]
    counted = call(router, COUNT_TOKENS, agent_body(COUNT_TOKENS)).json()

    assert counted == {"input_tokens": chat["prompt_tokens"]}
    assert events[0]["message"]["usage"]["input_tokens"] == chat["prompt_tokens"]
    assert usage["input_tokens"] == chat["prompt_tokens"]
    assert usage["output_tokens"] == chat["completion_tokens"]


def random_reply(rng, model):
    """Gives what a model writes, and what it means."""

    def words():
        pieces = ["a", "Tromsø", "🎉", "%b", '"', "\\", "{", "}", "<", "1", "世界"]
        return rng.choice(["", " ", "\n"]).join(rng.choices(pieces, k=rng.randint(1, 6)))

    calls = [("get_weather", {"city": words(), "days": 2}) for _ in range(rng.randint(0, 2))]
    meant = Answer(rng.choice(["", words()]), rng.choice(["", words()]), calls)
    thought = meant.reasoning and f"<think>\n{meant.reasoning}\n</think>\n\n"
    return thought + meant.content + "".join(model.write_call(*call) for call in calls), meant


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hermes", "qwen-xml"])
def test_streamed_and_whole_agree_for_any_reply_grouping_and_cut(cluster, name):
    rng, model = random.Random(name), CHAT_MODELS[name]
    replies = [random_reply(rng, model) for _ in range(40)]
    sequences = [[*model.encode(written), END_OF_TURN] for written, _ in replies]
    folder, groupings = model.write(cluster.folder / name), (1, 5)
    workers = [
        cluster.replay_worker(sequences, model=folder, name=f"by-{n}", step_s=0, tokens_per_step=n)
        for n in groupings
    ]
    router = cluster.router(workers, "--batch-size", 3)

    for seed, (_, meant) in enumerate(replies):
        assert ask(router, MESSAGES, True, model="by-1", seed=seed) == meant
        for max_tokens in (None, rng.randint(1, len(sequences[seed]))):
            first, *others = (
                without_ids(message_of(router, stream, **fields)) | {"model": ""}
                for n in groupings
                for fields in [{"model": f"by-{n}", "seed": seed, "max_tokens": max_tokens}]
                for stream in (False, True)
            )
            assert others == [first] * 3
            calls = [(b["name"], b["input"]) for b in first["content"] if b["type"] == "tool_use"]
            assert calls == meant.calls[: len(calls)]


def test_a_cut_call_is_never_complete(router):
    eager = [tool | {"eager_input_streaming": True} for tool in ANTHROPIC_TOOLS]
    fields = {"seed": CALLING, "tools": eager, "max_tokens": 32}
    events = call(router, MESSAGES, agent_body(MESSAGES, stream=True, **fields)).events
    blocks = [event for event in events if "index" in event]
    assert blocks[-1]["delta"]["type"] == "input_json_delta"
    assert ask(router, MESSAGES, True, **fields) == Answer(THOUGHT, REMARK, is_cut_short=True)
    assert not ask(router, MESSAGES, False, **fields).calls


def test_the_heartbeat_is_a_ping(router):
    body = agent_body(MESSAGES, model="never-starts", tools=[], stream=True)
    with open_request(router, MESSAGES, body) as connection:
        start, *beats = islice(read_events(connection.getresponse()), 3)
    assert (start["type"], beats) == ("message_start", [{"type": "ping"}] * 2)


def test_a_prompt_that_is_too_long_is_counted_and_refused_in_anthropics_words(router):
    body = agent_body(MESSAGES, system="word " * 9000)
    count = call(router, COUNT_TOKENS, body).json()["input_tokens"]
    reply = call(router, MESSAGES, body)
    message = f"prompt is too long: {count} tokens > 8191 maximum"
    assert reply.status == 400
    assert reply.error == {"type": "invalid_request_error", "message": message}


def turn(role, **block):
    return {"messages": [{"role": role, "content": [block]}]}


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": "absent"}, 404, "'absent'"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "system", "content": ""}]}, 400, "no message"),
        ({"max_tokens": 0}, 400, "at least 1"),
        ({"temperature": 3}, 400, "temperature"),
        ({"stop_sequences": ["a"] * 33}, 400, "stop_sequences"),
        (turn("user", type="image", source={}) | {"tools": []}, 400, "'image'"),
        (turn("user", type="tool_use", name="f"), 400, "'tool_use'"),
        (turn("assistant", type="tool_use"), 400, "needs a name"),
        (turn("assistant", type="hologram", content={}), 400, "'hologram'"),
        ({"tools": [{"description": "?"}]}, 400, "no name"),
        ({"tool_choice": {"type": "tool"}}, 400, "needs a name"),
        ({"tool_choice": {"type": "tool", "name": "absent"}}, 400, "'absent'"),
        ({"tools": [WEB_SEARCH], "tool_choice": {"type": "any"}}, 400, "'web_search_20250305'"),
        (
            {"tools": [WEB_SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}},
            400,
            "'web_search_20250305'",
        ),
    ],
)
def test_a_refusal_has_anthropics_shape(router, fields, status, words):
    reply = call(router, MESSAGES, agent_body(MESSAGES, stream=True) | fields)
    kind = {400: "invalid_request_error", 404: "not_found_error"}[status]
    assert (reply.status, reply.json()["type"], reply.error["type"]) == (status, "error", kind)
    assert words in reply.error["message"]


def test_keys_and_a_failure_in_mid_stream(cluster):
    worker = agent_worker(cluster, "hermes", step_s=3600)
    router = cluster.router([worker], "--api-key", "key", "--failover-timeout", 0)
    body = agent_body(MESSAGES, stream=True)

    refusal = call(router, MESSAGES, body, {"x-api-key": "wrong"})
    assert (refusal.status, refusal.error["type"]) == (401, "authentication_error")
    assert (
        get(router, "/v1/models", {"x-api-key": "key", "Authorization": "Bearer ?"}).status == 200
    )

    with open_request(router, MESSAGES, body, {"x-api-key": "key"}) as connection:
        events = read_events(connection.getresponse())
        assert next(events)["type"] == "message_start"
        worker.kill()
        *_, last = events
    assert (last["type"], last["error"]["type"]) == ("error", "overloaded_error")


@pytest.mark.slow
def test_forced_calls_and_cached_tokens_on_a_real_engine(real):
    fields = {
        "system": "You know the weather. " * 40,
        "tool_choice": {"type": "tool", "name": "get_weather"},
        "thinking": {"type": "disabled"},
        "max_tokens": 80,
    }
    first, second = (ask(real.router, MESSAGES, stream, **fields) for stream in (False, True))
    assert [[name for name, _ in answer.calls] for answer in (first, second)] == [
        ["get_weather"]
    ] * 2

    total = call(real.router, COUNT_TOKENS, agent_body(MESSAGES, **fields)).json()["input_tokens"]
    assert second.usage["cache_read_input_tokens"] > total / 2
    assert second.usage["cache_read_input_tokens"] + second.usage["input_tokens"] == total
