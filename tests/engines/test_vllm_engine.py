"""What only vLLM can do: lose its engine process, or be given arguments of its own."""

import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.engines.client import Client, request
from tests.engines.workers import start_worker
from tests.support.processes import wait_until
from tests.support.spark import spark_checkpoint
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = [pytest.mark.external, pytest.mark.vllm]


def is_healthy(client):
    response = health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest())
    return response.status == response.SERVING


def test_a_hung_engine_is_unhealthy_and_a_dead_one_ends_the_worker(cluster):
    worker = start_worker(cluster, spark_checkpoint(stops=False), "--stall-timeout", 1)
    with Client(worker.address) as client:
        children = psutil.Process(worker.process.pid).children()
        [engine] = [child for child in children if "EngineCore" in " ".join(child.cmdline())]
        [handle] = client.submit(request([1, 2, 3], 4000))
        client.read_until(lambda step: step.token_ids)

        engine.suspend()
        wait_until(lambda: not is_healthy(client), what="the worker to turn unhealthy")
        engine.resume()
        wait_until(lambda: is_healthy(client), what="the worker to recover")
        engine.kill()
        [result] = client.wait(handle)

    assert result.finish.error.code == pb.ERROR_CODE_ENGINE_DEAD
    assert "engine process ended" in result.finish.error.message
    assert worker.process.wait(60) == 1


def test_without_the_plugin_a_worker_does_not_claim_to_resume_grammars(cluster, monkeypatch):
    monkeypatch.setenv("VLLM_PLUGINS", "")
    worker = start_worker(cluster, spark_checkpoint() / "LLM")
    with Client(worker.address) as client:
        [result] = client.run(request([1], grammar={"lark": "start: /a+/"}, resumed_ids=[1]))

    assert pb.FEATURE_GRAMMAR in client.model.features
    assert pb.FEATURE_RESUMED_GRAMMAR not in client.model.features
    assert "cannot resume" in result.finish.error.message
    assert "has not loaded the plugin" in worker.log


def test_what_vllm_cannot_take_is_refused_by_name(client, story):
    (stops,) = client.run(request(story, min_tokens=1, stop_token_ids=range(100, 228)))
    assert stops.finish.error.code == pb.ERROR_CODE_INVALID_REQUEST
    assert "stop_token_ids" in stops.finish.error.message
