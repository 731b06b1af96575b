"""A request that fails or is cancelled leaves nothing for the garbage collector."""

import re
import signal
import sys

import grpc
import pytest

from tests.limits import floods
from tests.limits.support import WORD_ID, completion, connect, held_bytes, send_head
from tests.support.clients import CHAT, COMPLETIONS, call, grpc_address, raw_request, worker_stub
from tests.support.processes import Cluster, Router, wait_until
from tests.support.realtime import message, talking
from tokenwire_protos.v1 import worker_pb2 as pb

SIZE = 100_000


@pytest.fixture(scope="module")
def uncollected(worker, short_worker):
    with Cluster() as cluster:
        command = [sys.executable, "-m", "tests.limits.router_without_collector", "--port", 0]
        command += ["--grpc-port", 0, "--worker", worker.address, "--worker", short_worker.address]
        router = cluster.start(command, Router)
        wait_until(lambda: router.num_workers == 2, 120)
        yield router


def alive(router):
    start = len(router.log)
    router.signal(signal.SIGUSR1)
    return wait_until(lambda: re.search(r"Alive: (.*)", router.log[start:]))[1]


def refused_chat(router):
    assert call(router, CHAT, floods.wide_chat(SIZE, model="short")).status == 400


def broken_body(router):
    assert call(router, CHAT, b'{"messages": "' + b"x" * SIZE).status == 400


def reply_that_fails(router):
    body = completion(n=128, logprobs=20, max_tokens=1000)
    assert "logprobs" in call(router, COMPLETIONS, body).error["message"]


def abandoned_upload(router):
    with send_head(connect(router), f"Content-Length: {2 * SIZE}") as upload:
        upload.sendall(b" " * SIZE)
        wait_until(lambda: held_bytes(router))


def cancelled_chat(router):
    floods.cancelled_chats(router, 1, SIZE)


def stream_that_is_not_read(router):
    body = completion(stream=True, logprobs=20, max_tokens=100_000)
    with raw_request(router, COMPLETIONS, body, receive_buffer=4096):
        wait_until(lambda: held_bytes(router))


def refused_response(router):
    assert floods.refused_responses(router, 1, SIZE) == {"context_length_exceeded": 1}


def barge_in(router):
    assert floods.barge_ins(router, 1, SIZE) == {"cancelled": 1}


def refused_event(router):
    with talking(router, "replay") as talk:
        talk.send("conversation.item.create", item=message(floods.wide_text(SIZE), role="nobody"))
        talk.expect("error")


def session_dropped_in_a_response(router):
    with floods.PlainSession(router) as session:
        assert session.add_item(floods.item_event(SIZE)) == "kept"
        session.send('{"type": "response.create", "response": {"output_modalities": ["text"]}}')
        wait_until(lambda: session.receive()["type"] == "response.output_text.delta")


def refused_call(router):
    assert floods.refused_grpc_prompts(router, 1, SIZE) == {"OUT_OF_RANGE": 1}


def malformed_call(router):
    assert floods.generate_at_once(router, b"\xff" * SIZE, 1) == {"INVALID_ARGUMENT": 1}


def cancelled_call(router):
    with worker_stub(grpc_address(router)) as stub:
        responses = stub.Generate(pb.GenerateRequest(model="replay", prompt_ids=[WORD_ID] * SIZE))
        next(responses)
        responses.cancel()
        assert responses.code() is grpc.StatusCode.CANCELLED


@pytest.mark.parametrize(
    "ending",
    [
        *(refused_chat, broken_body, reply_that_fails, abandoned_upload, cancelled_chat),
        *(stream_that_is_not_read, refused_response, barge_in, refused_event),
        *(session_dropped_in_a_response, refused_call, malformed_call, cancelled_call),
    ],
)
def test_a_request_is_freed_however_it_ends(uncollected, ending):
    before = alive(uncollected)
    ending(uncollected)
    try:
        wait_until(lambda: alive(uncollected) == before, 10)
    finally:
        print("Before:", before, "After:", alive(uncollected))
    wait_until(lambda: held_bytes(uncollected) == 0)
