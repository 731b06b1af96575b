import json
from http.client import IncompleteRead
from itertools import islice

import openai
import pytest

from tests.support.agents import read_answer
from tests.support.clients import (
    CHAT,
    HELLO,
    RESPONSES,
    call,
    chat_body,
    choices_of,
    deltas_of,
    engine_load,
    finish_reasons_of,
    open_request,
    read_events,
    sdk,
)
from tests.support.processes import wait_until
from tests.support.replies import ANSWER


def test_headers_and_heartbeats_come_before_any_token_exists(router):
    with open_request(router, CHAT, chat_body(model="never-starts", stream=True)) as connection:
        response = connection.getresponse()
        assert response.status == 200
        assert list(islice(read_events(response), 4)) == [": keep-alive"] * 4


def test_heartbeats_leave_the_answer_its_usage_and_its_end_unchanged(router):
    def stream(model):
        body = chat_body(model=model, stream=True, stream_options={"include_usage": True})
        events = call(router, CHAT, body).events
        outcome = "".join(deltas_of(events)), finish_reasons_of(events), events[-2]["usage"]
        return events, outcome

    events, outcome = stream("slow-start")
    assert events[:5] == [": keep-alive"] * 5 and events[-1] == "[DONE]"
    assert outcome == stream("replay")[1] and outcome[0] == ANSWER


@pytest.mark.slow
def test_a_stream_that_is_never_quiet_gets_no_heartbeat(cluster, workers):
    router = cluster.router([workers["replay"]], "--heartbeat-interval", 1)
    events = call(router, CHAT, chat_body(stream=True, seed=1, max_tokens=1200)).events
    assert events.count(": keep-alive") == 1  # the one that opens every stream


def ask_impatiently(router):
    client = sdk(router, timeout=1.5)
    with client.chat.completions.stream(model="slow-start", messages=HELLO) as stream:
        message = stream.get_final_completion().choices[0].message
    return message.role, message.content


def test_a_client_whose_timeout_is_shorter_than_the_prefill_succeeds_at_once(router):
    assert ask_impatiently(router) == ("assistant", ANSWER)


@pytest.fixture(scope="module")
def router_with_chunks(module_cluster, workers):
    flags = ["--heartbeat-style", "chunk", "--heartbeat-interval", 0.2, "--whitespace-after", 0.3]
    return module_cluster.router([workers["slow-start"], workers["never-starts"]], *flags)


def test_chunk_heartbeats_are_valid_chunks_and_only_the_first_has_the_role(router_with_chunks):
    router = router_with_chunks
    with open_request(router, CHAT, chat_body(model="never-starts", stream=True)) as connection:
        events = list(islice(read_events(connection.getresponse()), 3))

    deltas = [choice["delta"] for choice in choices_of(events)]
    assert deltas == [{"role": "assistant", "content": ""}, {}, {}]
    assert len({event["id"] for event in events}) == 1
    assert ask_impatiently(router) == ("assistant", ANSWER)


def test_chunk_heartbeats_of_a_response_are_events_too(router_with_chunks):
    body = {"model": "slow-start", "input": "Hello", "stream": True}
    reply = call(router_with_chunks, RESPONSES, body)
    assert [event["type"] for event in reply.events[1:6]] == ["response.in_progress"] * 5
    assert read_answer(RESPONSES, True, reply).content == ANSWER


def test_a_slow_whole_reply_can_be_kept_alive_with_spaces(router_with_chunks):
    client = sdk(router_with_chunks, timeout=1.5)
    raw = client.chat.completions.with_raw_response.create(model="slow-start", messages=HELLO)
    assert raw.content.startswith(b" " * 5) and raw.parse().choices[0].message.content == ANSWER
    assert call(router_with_chunks, CHAT, chat_body(model="slow-start", n=0)).status == 400


def test_a_client_that_leaves_a_padded_reply_is_cancelled(router_with_chunks, workers):
    with open_request(router_with_chunks, CHAT, chat_body(model="never-starts")) as connection:
        assert connection.getresponse().read(1) == b" " and engine_load(workers["never-starts"])
    wait_until(lambda: engine_load(workers["never-starts"]) == 0)


@pytest.mark.slow
def test_a_failure_after_the_spaces_breaks_the_connection(cluster):
    worker = cluster.replay_worker([[5]], prefill_s=3600)
    router = cluster.router([worker], "--whitespace-after", 0, "--failover-timeout", 0)
    with open_request(router, CHAT, chat_body()) as connection:
        response = connection.getresponse()
        worker.kill()
        with pytest.raises(IncompleteRead) as failure:
            response.read()
    assert json.loads(failure.value.partial)["error"]["code"] == "worker_lost"


def test_without_heartbeats_the_headers_still_come_early(cluster, workers):
    flags = ["--heartbeat-style", "off", "--heartbeat-interval", 0.2]
    client = sdk(cluster.router([workers["never-starts"]], *flags), timeout=1.5)
    stream = client.chat.completions.create(model="never-starts", messages=HELLO, stream=True)
    with pytest.raises(openai.APITimeoutError):
        next(iter(stream))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("model", ["never-starts", "replay"], ids=["prefill", "decoding"])
def test_a_client_that_leaves_is_cancelled_in_the_engine(router, workers, model, stream):
    worker = workers[model]
    wait_until(lambda: engine_load(worker) == 0)
    with open_request(router, CHAT, chat_body(model=model, stream=stream, seed=1, n=3)):
        wait_until(lambda: engine_load(worker) == 3)
    # Left alone, the long answer would take sixteen seconds.
    wait_until(lambda: engine_load(worker) == 0, timeout_s=8)


def test_a_stop_string_cancels_the_rest(router, workers):
    reply = call(router, CHAT, chat_body(seed=1, stop=" word"))
    assert reply.json()["choices"][0]["message"]["content"] == ""
    wait_until(lambda: engine_load(workers["replay"]) == 0, timeout_s=8)
