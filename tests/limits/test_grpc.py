"""The limits of the router's gRPC port."""

import queue
import signal
import threading

import grpc
import pytest

from tests.limits import floods
from tests.limits.support import WORD_ID, active_requests, held_bytes
from tests.support.clients import TIMEOUT_S, grpc_address, worker_stub
from tests.support.processes import Cluster, wait_until
from tokenwire_protos.v1 import worker_pb2 as pb

SPEAK = "/tokenwire.v1.Speech/Speak"


@pytest.fixture(scope="module")
def router(worker, short_worker):
    with Cluster() as cluster:
        yield cluster.router([worker, short_worker], "--grpc-port", 0, "--max-queue", 4096)


@pytest.fixture
def channel(router):
    with grpc.insecure_channel(grpc_address(router)) as channel:
        yield channel


@pytest.mark.slow
def test_no_call_of_a_burst_is_cancelled(router):
    router.signal(signal.SIGSTOP)  # so that they all arrive at once
    threading.Timer(2, router.signal, [signal.SIGCONT]).start()
    assert floods.generate_at_once(router, floods.encoded_request("short", 1), 2500) == {"OK": 2500}


@pytest.mark.parametrize(
    ("num_tokens", "status"),
    [(8000, "OK"), (9000, "OUT_OF_RANGE"), (9_000_000, "RESOURCE_EXHAUSTED")],
)
def test_resumed_tokens_must_fit_the_context_and_the_message(router, num_tokens, status):
    data = floods.encoded_request("short", num_tokens, "resumed_ids")
    assert floods.generate_at_once(router, data, 1) == {status: 1}
    assert router.num_workers == 2  # no link was reset


@pytest.mark.parametrize("field", ["images", "allowed_ranges"])
def test_a_flood_of_empty_entries_is_refused_before_it_is_parsed(channel, field):
    unknown = b"\xf9\x07" + b"\xff" * 8 + b"\xfd\x07" + b"\xff" * 4 + b"\xfb\x07\xfc\x07"
    head = floods.encoded_request("short", 1) + unknown  # so it has fields of every wire type
    data = head + pb.GenerateRequest(**{field: [{}]}).SerializeToString() * 1_000_000
    responses = channel.unary_stream(floods.GENERATE)(data, timeout=TIMEOUT_S)
    assert responses.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "limit of 16384 fields" in responses.details()


@pytest.mark.parametrize("method", [floods.GENERATE, SPEAK])
@pytest.mark.parametrize("messages", [[b"\xff\xff"], []], ids=["malformed", "missing"])
def test_a_bad_message_is_the_clients_fault(router, channel, method, messages):
    responses = channel.stream_stream(method)(iter(messages), timeout=TIMEOUT_S)
    assert responses.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert ("malformed" in responses.details()) == bool(messages)
    assert "Traceback" not in router.log


def test_calls_that_send_nothing_hold_the_budget_and_no_turn(router, channel):
    silence = queue.SimpleQueue()
    calls = [channel.stream_stream(floods.GENERATE)(iter(silence.get, None)) for _ in range(4)]
    wait_until(lambda: held_bytes(router) == 4 * (32 << 20))
    assert floods.generate_at_once(router, floods.encoded_request("short", 1), 1) == {"OK": 1}
    for call in calls:
        call.cancel()
        silence.put(None)
    wait_until(lambda: held_bytes(router) == 0)


def test_logprobs_that_a_client_has_not_read_hold_the_budget(router):
    request = pb.GenerateRequest(model="replay", prompt_ids=[WORD_ID], logprobs=20)
    with worker_stub(grpc_address(router)) as stub:
        responses = stub.Generate(request, timeout=TIMEOUT_S)
        first = next(responses)
        assert len(first.logprobs) == len(first.token_ids)
        wait_until(lambda: held_bytes(router) > 2 << 20, TIMEOUT_S)
        responses.cancel()
    wait_until(lambda: held_bytes(router) == 0)


def test_a_call_that_waits_for_its_client_is_told_of_the_shutdown(cluster, short_worker):
    router = cluster.router([short_worker], "--grpc-port", 0, "--drain-timeout", 0.2)
    silence = queue.SimpleQueue()
    with grpc.insecure_channel(grpc_address(router)) as channel:
        responses = channel.stream_stream(SPEAK)(iter(silence.get, None), timeout=TIMEOUT_S)
        wait_until(lambda: active_requests(router))
        router.signal(signal.SIGTERM)
        assert responses.code() is grpc.StatusCode.UNAVAILABLE
        assert ("x-error-code", "shutting_down") in responses.trailing_metadata()
        silence.put(None)
