import http.client
import json
import signal
from contextlib import closing

import grpc
import pytest

from tests.fleet.streams import TOKENS, Stream
from tests.support.clients import (
    CHAT,
    TIMEOUT_S,
    call,
    chat_body,
    get,
    grpc_address,
    worker_states,
    worker_stub,
)
from tests.support.processes import wait_until
from tokenwire_protos.v1 import worker_pb2 as pb


def test_a_draining_worker_finishes_its_stream_and_gets_no_new_one(cluster):
    worker = cluster.replay_worker([TOKENS], step_s=0.01)
    router = cluster.router([worker])
    stream = Stream(router).read_some_text()
    worker.signal(signal.SIGTERM)

    wait_until(lambda: worker_states(router)[worker.address] == "draining")
    assert call(router, CHAT, chat_body()).status == 503
    stream.assert_whole()
    assert stream.num_failovers == 0 and worker.process.wait(30) == 0


def test_a_draining_router_turns_unready_finishes_its_streams_and_exits(cluster):
    router = cluster.router([cluster.replay_worker([TOKENS], step_s=0.01)])
    stream = Stream(router).read_some_text()
    router.signal(signal.SIGTERM)

    wait_until(lambda: get(router, "/ready").status == 503)
    assert get(router, "/health").status == 200
    assert call(router, CHAT, chat_body()).error["code"] == "shutting_down"
    stream.assert_whole()
    assert router.process.wait(30) == 0


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_kept_connection_is_served_once_more_and_told_to_close(cluster, is_streamed):
    router = cluster.router([cluster.replay_worker([TOKENS], step_s=1)])
    body = json.dumps(chat_body(max_tokens=1, stream=is_streamed))

    def ask():
        connection.request("POST", CHAT, body)
        with connection.getresponse() as response:
            response.read()
            return response.status, response.headers["Connection"]

    netloc = router.address.removeprefix("http://")
    with Stream(router), closing(http.client.HTTPConnection(netloc)) as connection:
        assert ask() == (200, None)
        router.signal(signal.SIGTERM)
        router.find_in_log("Stopping")
        assert ask() == (200, "close")
        assert ask() == (503, "close")  # on a new connection


def test_a_draining_router_closes_its_grpc_port_and_finishes_its_calls(cluster):
    router = cluster.router([cluster.replay_worker([TOKENS], step_s=0.015)], "--grpc-port", 0)
    request = pb.GenerateRequest(prompt_ids=[1])

    def cannot_connect():
        try:
            stub.Describe(pb.DescribeRequest(), timeout=TIMEOUT_S)
        except grpc.RpcError as error:
            return "failed to connect" in error.details()

    with worker_stub(grpc_address(router)) as stub:
        stream = stub.Generate(request, timeout=TIMEOUT_S)
        first = next(stream)
        router.signal(signal.SIGTERM)
        wait_until(cannot_connect)
        assert stream.is_active()
        assert [n for response in [first, *stream] for n in response.token_ids] == TOKENS
    assert router.process.wait(30) == 0 and "Traceback" not in router.log


def test_a_grpc_call_that_outlasts_the_drain_timeout_is_told_why(cluster):
    worker = cluster.replay_worker([TOKENS], step_s=1)
    router = cluster.router([worker], "--grpc-port", 0, "--drain-timeout", 0.3)
    with worker_stub(grpc_address(router)) as stub:
        stream = stub.Generate(pb.GenerateRequest(prompt_ids=[1]), timeout=TIMEOUT_S)
        next(stream)
        router.signal(signal.SIGTERM)
        with pytest.raises(grpc.RpcError, match="The router is shutting down"):
            list(stream)
    assert router.process.wait(30) == 0 and "Traceback" not in router.log


def test_streams_that_outlast_the_drain_timeout_get_an_error(cluster):
    worker = cluster.replay_worker([TOKENS], step_s=1)
    router = cluster.router([worker], "--drain-timeout", 0.3)
    stream = Stream(router).read_some_text()
    router.signal(signal.SIGTERM)
    stream.assert_failed("shutting down")
    assert router.process.wait(30) == 0 and "Traceback" not in router.log
