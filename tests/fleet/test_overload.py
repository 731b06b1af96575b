import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from urllib.parse import urlsplit

import pytest

from tests.fleet.streams import TOKENS, Stream
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    call,
    chat_body,
    engine_load,
    get,
    metric,
    open_request,
    raw_request,
    read_events,
)
from tests.support.processes import long_context_model, wait_until


def test_beyond_the_workers_a_queue_with_heartbeats_and_beyond_that_a_429(cluster):
    worker = cluster.replay_worker([TOKENS], step_s=0.003, capacity=1)
    router = cluster.router([worker], "--max-queue", 2, "--heartbeat-interval", 0.1)
    worker.signal(signal.SIGSTOP)
    running, queued = Stream(router), Stream(router)
    with open_request(router, CHAT, chat_body(stream=True)) as leaving:
        assert list(islice(read_events(leaving.getresponse()), 3)) == [": keep-alive"] * 3
        for stream in (True, False):
            reply = call(router, CHAT, chat_body(stream=stream))
            assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
            assert "limit of 2" in reply.error["message"]

    def num_queued():
        return metric(get(router, "/metrics").body.decode(), "tokenwire_queued_requests")

    wait_until(lambda: num_queued() == 1)
    admitted_later = Stream(router)
    worker.signal(signal.SIGCONT)
    for stream in (running, queued, admitted_later):
        stream.assert_whole()
    wait_until(lambda: worker.log.count("outcome=") == 3)


@pytest.mark.slow
def test_a_client_that_stops_reading_is_cancelled_alone(cluster):
    worker = cluster.replay_worker(
        [TOKENS, [100] * 2_000_000],
        model=long_context_model(cluster),
        step_s=0.001,
        tokens_per_step=50,
    )
    router = cluster.router([worker], "--batch-size", 1)
    with raw_request(router, CHAT, chat_body(stream=True, seed=1), receive_buffer=4096) as stalled:
        Stream(router).assert_whole()
        worker.find_in_log("outcome=cancelled")
        assert engine_load(worker) == 0
        Stream(router).assert_whole()

        received = b""
        while not received.endswith(b"0\r\n\r\n"):
            received = received[-1000:] + stalled.recv(1 << 20)
    assert b"4 MiB of output unread" in received and b"[DONE]" not in received


@pytest.mark.slow
def test_slow_senders_and_a_huge_prompt_hold_up_nobody(cluster):
    worker = cluster.replay_worker([TOKENS], model=long_context_model(cluster), step_s=0)
    router = cluster.router([worker])
    url = urlsplit(router.address)
    huge = {"model": "replay", "prompt": "many words " * 600_000, "max_tokens": 1}
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        for _ in range(50):
            sender = stack.enter_context(socket.create_connection((url.hostname, url.port)))
            sender.sendall(
                f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{{".encode()
            )

        connection = stack.enter_context(open_request(router, COMPLETIONS, huge))
        huge_reply = threads.submit(connection.getresponse)
        num_served_meanwhile = 0
        while not huge_reply.done():
            Stream(router, max_tokens=1).read_all()
            num_served_meanwhile += 1

        assert json.load(huge_reply.result())["usage"]["prompt_tokens"] > 1_000_000
    # Only the few that fit before and after would be served, if it were tokenized on the loop.
    assert num_served_meanwhile > 50


@pytest.mark.slow
def test_requests_that_come_at_once_cannot_all_take_the_one_place(cluster):
    worker = cluster.replay_worker([TOKENS], capacity=1, prefill_s=3600)
    router = cluster.router([worker], "--max-queue", 0, "--whitespace-after", 0.1)
    router.signal(signal.SIGSTOP)  # so that it finds them all in one turn of its loop
    requests = [cluster.enter_context(open_request(router, CHAT, chat_body())) for _ in range(20)]
    router.signal(signal.SIGCONT)
    responses = [request.getresponse() for request in requests]
    assert sorted(response.status for response in responses) == [200] + [429] * 19


@pytest.mark.slow
def test_a_whole_reply_that_is_given_up_before_its_spaces_is_counted_in_full(cluster):
    worker = cluster.replay_worker([TOKENS], step_s=3600)
    router = cluster.router([worker], "--whitespace-after", 3600)
    with open_request(router, CHAT, chat_body()):
        wait_until(lambda: engine_load(worker))
    assert "prompt_tokens=" in router.find_in_log("outcome=cancelled.*")[0]
