"""Requests that kill real workers, from the real SDK, among healthy streams."""

from contextlib import suppress
from functools import partial

import grpc
import openai
import pytest

from tests.fleet import worker_that_crashes as ways
from tests.fleet.streams import TOKENS, Stream
from tests.support.clients import (
    CHAT,
    HELLO,
    MESSAGES,
    RESPONSES,
    TIMEOUT_S,
    call,
    chat_body,
    grpc_address,
    sdk,
    worker_states,
    worker_stub,
)
from tests.support.processes import free_port, wait_until
from tests.support.realtime import message, talking
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow


class Fleet:
    """Five workers, which no request may cost more than three."""

    def __init__(self, cluster):
        self._start = partial(ways.start_fragile_worker, cluster, [TOKENS], step_s=0.008)
        self._workers = {port: self._start(port=port) for port in [free_port() for _ in range(5)]}
        self.router = cluster.router(self._workers.values(), "--grpc-port", 0)

    def count(self, state):
        return list(worker_states(self.router).values()).count(state)

    def restore(self):
        states = worker_states(self.router)
        for port, worker in self._workers.items():
            if states[worker.address] != "ready":
                worker.kill()
                self._workers[port] = self._start(port=port)
        wait_until(lambda: self.count("ready") == 5, 120, "the workers")
        return self


@pytest.fixture(scope="module")
def shared(module_cluster):
    return Fleet(module_cluster)


@pytest.fixture
def fleet(shared):
    return shared.restore()


@pytest.mark.parametrize(
    ("way", "n"),
    [(ways.ENGINE_DIES_AT_ONCE, 16), (ways.EXITS_IN_MID_REPLY, 1)],
)
def test_a_killer_and_its_retries_cost_three_workers_and_no_stream(fleet, way, n):
    healthy = [Stream(fleet.router, spread=True, seed=seed) for seed in range(24)]
    client = sdk(fleet.router, max_retries=2)
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError) as refusal:
            client.chat.completions.create(**chat_body(max_tokens=way, n=n, stream=stream))
        assert refusal.value.code == "kills_workers"
        assert refusal.value.request.headers["x-stainless-retry-count"] == "0"
    assert any(stream.read_all().num_failovers for stream in healthy)
    for stream in healthy:
        stream.assert_whole()
    wait_until(lambda: fleet.count("down") >= 3)
    assert fleet.count("ready") == 2


def test_a_known_killer_is_refused_on_every_edge_and_its_like_is_served(fleet):
    router, way = fleet.router, ways.EXITS_AT_ONCE
    assert call(router, CHAT, chat_body(max_tokens=way)).status == 400

    reply = call(router, MESSAGES, chat_body(max_tokens=way, stream=True))
    assert (reply.status, reply.error["type"]) == (400, "invalid_request_error")
    reply = call(router, RESPONSES, {"model": "replay", "input": HELLO, "max_output_tokens": way})
    assert (reply.status, reply.error["code"]) == (400, "kills_workers")
    with talking(router, "replay") as talk:
        talk.add(message("Hello"))
        done = talk.respond(max_output_tokens=way, output_modalities=["text"])[-1]
    assert done["response"]["status_details"]["error"]["code"] == "kills_workers"

    assert call(router, CHAT, chat_body(max_tokens=1)).status == 200
    assert fleet.count("ready") == 2


def test_over_grpc_a_killer_gets_a_status_that_is_not_retried(fleet):
    with worker_stub(grpc_address(fleet.router)) as stub:
        for request_id in ("first", "second"):
            request = pb.GenerateRequest(
                prompt_ids=[1], max_tokens=ways.ENGINE_DIES_IN_MID_REPLY, request_id=request_id
            )
            with pytest.raises(grpc.RpcError) as refusal:
                list(stub.Generate(request, timeout=TIMEOUT_S))
            assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    wait_until(lambda: fleet.count("down") >= 3)
    assert fleet.count("ready") == 2


def test_a_request_that_hangs_engines_is_counted_across_its_clients_timeouts(cluster):
    workers = [ways.start_fragile_worker(cluster, [TOKENS], step_s=0) for _ in range(4)]
    router = cluster.router(workers, "--stall-timeout", 1.5)
    client = sdk(router, timeout=2)  # so that no try lasts for two losses

    def is_refused():
        with suppress(openai.APITimeoutError):
            with pytest.raises(openai.BadRequestError, match="Three workers were lost"):
                client.chat.completions.create(**chat_body(max_tokens=ways.HANGS))
            return True

    wait_until(is_refused, 60, "the refusal")
    assert sorted(worker_states(router).values()) == ["ready", "stalled", "stalled", "stalled"]
    Stream(router).assert_whole()
