"""Reasoning and tool calls, as chat and the Responses API render them."""

import openai
import pytest

from tests.support.agents import (
    ANSWERING,
    CALLING,
    CALLS,
    FORECAST,
    MALFORMED,
    REMARK,
    SILENT,
    THOUGHT,
    Answer,
    agent_body,
    agent_worker,
    ask,
    malformed_call,
    read_answer,
)
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import (
    CHAT,
    RESPONSES,
    Reply,
    call,
    choices_of,
    engine_load,
    open_request,
    sdk,
)
from tests.support.processes import wait_until

MODES = [(path, stream) for path in (CHAT, RESPONSES) for stream in (False, True)]
each_model = pytest.mark.parametrize("model", ["hermes", "llama3", "mistral", "own"])


def thought_of(model):
    return THOUGHT if model in ("hermes", "own") else ""


@each_model
@pytest.mark.parametrize(("path", "stream"), MODES)
class TestEachFormatRouteAndMode:
    def test_parallel_calls(self, router, model, path, stream):
        answer = ask(router, path, stream, model=model, seed=CALLING)
        assert answer == Answer(thought_of(model), REMARK, CALLS)

    def test_one_call_at_most(self, router, model, path, stream):
        answer = ask(router, path, stream, model=model, seed=CALLING, parallel_tool_calls=False)
        assert answer == Answer(thought_of(model), REMARK, CALLS[:1])

    def test_an_answer_in_words(self, router, model, path, stream):
        answer = ask(router, path, stream, model=model, seed=ANSWERING)
        assert answer == Answer(thought_of(model), FORECAST)

    def test_a_malformed_call_is_text(self, router, model, path, stream):
        answer = ask(router, path, stream, model=model, seed=MALFORMED)
        assert answer == Answer(content=malformed_call(model))

    def test_no_output(self, router, model, path, stream):
        assert ask(router, path, stream, model=model, seed=SILENT) == Answer()

    def test_tool_choice_none(self, router, model, path, stream):
        answer = ask(router, path, stream, model=model, seed=CALLING, tool_choice="none")
        assert not answer.calls and "get_weather" in answer.content


@each_model
def test_all_renderings_agree_wherever_the_output_is_cut(router, model):
    def ask_for(path, stream, count):
        return ask(router, path, stream, model=model, seed=CALLING, max_tokens=count)

    num_tokens = ask_for(CHAT, False, None).usage["completion_tokens"]
    for count in range(1, num_tokens, 1 + num_tokens // 30):
        whole, *others = (ask_for(path, stream, count) for path, stream in MODES)
        assert others == [whole] * 3 and others[0].usage == whole.usage
        assert whole.is_cut_short and whole.calls == CALLS[: len(whole.calls)]


def test_reasoning_tokens_are_counted(router):
    expected = len(CHAT_MODELS["hermes"].encode(f"{THOUGHT}\n"))
    chat, response = (ask(router, path, False, seed=ANSWERING).usage for path in (CHAT, RESPONSES))
    assert chat["completion_tokens_details"] == {"reasoning_tokens": expected}
    assert response["output_tokens_details"] == {"reasoning_tokens": expected}


def test_the_template_may_open_the_think_tag(router):
    fields = {"seed": MALFORMED, "chat_template_kwargs": {"open_tag": True}}
    text = malformed_call("hermes")  # it never closes the tag, so it is the answer too
    assert ask(router, CHAT, True, **fields) == Answer(reasoning=text, content=text)


@each_model
def test_a_reply_can_be_sent_back_with_the_results_of_its_calls(router, model):
    body = agent_body(CHAT, model=model)
    first = call(router, CHAT, body).json()
    message = first["choices"][0]["message"]
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": "7"} for c in message["tool_calls"]
    ]
    messages = [*body["messages"], message, *results]

    second = ask(router, CHAT, False, model=model, messages=messages, seed=ANSWERING)
    assert second.content == FORECAST
    assert second.usage["prompt_tokens"] > first["usage"]["prompt_tokens"] + 40


def test_the_flag_overrides_the_format_of_calls(cluster, workers):
    router = cluster.router([workers["llama3"]], "--tool-format", "hermes")
    answer = ask(router, CHAT, False, model="llama3", seed=CALLING)
    assert not answer.calls and "get_weather" in answer.content


@pytest.mark.slow
def test_a_response_outlives_one_worker_and_fails_loudly_without_any(cluster):
    workers = [agent_worker(cluster, "hermes", step_s=0.03) for _ in range(2)]
    router = cluster.router(workers, "--failover-timeout", 0)
    body = agent_body(RESPONSES, stream=True)

    with open_request(router, RESPONSES, body) as connection:
        response, start = connection.getresponse(), b""
        while b"reasoning_text.delta" not in start:
            start += response.readline()
        busy = wait_until(lambda: next(filter(engine_load, workers), None))
        busy.kill()
        reply = Reply(200, response.headers, start + response.read())
    assert ": failover" in reply.events
    assert read_answer(RESPONSES, True, reply) == Answer(THOUGHT, REMARK, CALLS)

    stream = sdk(router).responses.create(**body)
    workers[workers[0] is busy].kill()
    with pytest.raises(openai.APIError, match="worker was lost"):
        list(stream)


@pytest.mark.parametrize(("path", "stream"), MODES)
def test_reasoning_can_be_left_out_and_is_still_counted(router, path, stream):
    shown = ask(router, path, stream, seed=CALLING)
    hidden = ask(router, path, stream, seed=CALLING, include_reasoning=False)
    assert (hidden, hidden.usage) == (Answer("", REMARK, CALLS), shown.usage)


def test_logprobs_do_not_give_away_reasoning_that_is_left_out(real):
    def tokens(**fields):
        fields |= {"logprobs": True, "max_tokens": 6}
        (choice,) = call(real.router, CHAT, agent_body(CHAT, tools=[], **fields)).json()["choices"]
        return "".join(entry["token"] for entry in choice["logprobs"]["content"]).strip()

    thinking = {"chat_template_kwargs": {"open_tag": True}}
    assert tokens(**thinking) and not tokens(include_reasoning=False, **thinking)
    assert tokens(include_reasoning=False) == tokens() != ""


def test_reasoning_has_both_of_its_names(router):
    body = agent_body(CHAT, seed=ANSWERING)
    message = call(router, CHAT, body).json()["choices"][0]["message"]
    deltas = [c["delta"] for c in choices_of(call(router, CHAT, body | {"stream": True}).events)]
    assert message["reasoning"] == "".join(d.get("reasoning", "") for d in deltas) == THOUGHT
