import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.fleet.streams import TEXT, TOKENS
from tests.support.clients import engine_load, grpc_address, worker_stub
from tests.support.processes import TEXT_MODEL, wait_until
from tokenwire_protos.v1 import worker_pb2 as pb

KEY = (("authorization", "Bearer secret"),)
MANUAL = Path(__file__).parents[2] / "docs" / "grpc-api.md"


@pytest.fixture(scope="module")
def fleet(module_cluster):
    quick = module_cluster.replay_worker([TOKENS], name=TEXT_MODEL, step_s=0)
    stuck = module_cluster.replay_worker([TOKENS], name="stuck", prefill_s=3600, capacity=1)
    flags = ["--grpc-port", 0, "--api-key", "secret", "--max-queue", 0]
    router = module_cluster.router([quick, stuck], *flags)
    with worker_stub(grpc_address(router)) as stub:
        yield SimpleNamespace(router=router, stub=stub, stuck=stuck)


def test_every_model_is_described(fleet):
    models = fleet.stub.Describe(pb.DescribeRequest(), metadata=KEY).models
    assert {model.name for model in models} == {TEXT_MODEL, "stuck"}


@pytest.mark.parametrize(
    ("fields", "metadata", "status"),
    [
        ({}, (), "UNAUTHENTICATED"),
        ({}, (("authorization", "Bearer wrong"),), "UNAUTHENTICATED"),
        ({"model": "nothing"}, KEY, "NOT_FOUND"),
        ({"model": ""}, KEY, "INVALID_ARGUMENT"),
        ({"sampling": {"temperature": 3}}, KEY, "INVALID_ARGUMENT"),
        ({"prompt_ids": [49152]}, KEY, "INVALID_ARGUMENT"),
        ({"prompt_ids": [1] * 8192}, KEY, "OUT_OF_RANGE"),
    ],
)
def test_refusals(fleet, fields, metadata, status):
    request = pb.GenerateRequest(**{"model": TEXT_MODEL, "prompt_ids": [1]} | fields)
    with pytest.raises(grpc.RpcError) as refusal:
        list(fleet.stub.Generate(request, metadata=metadata))
    assert refusal.value.code().name == status


def test_health_needs_no_key(fleet):
    with grpc.insecure_channel(grpc_address(fleet.router)) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        wait_until(lambda: check(health_pb2.HealthCheckRequest()).status == 1)


def test_the_queue_limit_holds_and_a_deadline_cancels_the_work(fleet):
    request = pb.GenerateRequest(model="stuck", prompt_ids=[1])
    first = fleet.stub.Generate(request, metadata=KEY, timeout=2)
    wait_until(lambda: engine_load(fleet.stuck) == 1)
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        list(fleet.stub.Generate(request, metadata=KEY))
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        list(first)
    wait_until(lambda: engine_load(fleet.stuck) == 0)


def test_clients_that_leave_in_mid_stream_are_no_failure(fleet):
    for _ in range(20):
        request = pb.GenerateRequest(model=TEXT_MODEL, prompt_ids=[1])
        responses = fleet.stub.Generate(request, metadata=KEY)
        next(responses)
        responses.cancel()
    fleet.stub.Describe(pb.DescribeRequest(), metadata=KEY)
    assert "Traceback" not in fleet.router.log and "outcome=failed" not in fleet.router.log


@pytest.mark.slow
def test_a_stream_survives_its_worker(cluster):
    workers = [cluster.replay_worker([TOKENS], step_s=0.005) for _ in range(2)]
    router = cluster.router(workers, "--grpc-port", 0)
    with worker_stub(grpc_address(router)) as stub:
        streams = [stub.Generate(pb.GenerateRequest(prompt_ids=[1]), timeout=60) for _ in workers]
        firsts = [next(stream) for stream in streams]
        workers[0].kill()
        for first, stream in zip(firsts, streams, strict=True):
            responses = [first, *stream]
            assert [n for response in responses for n in response.token_ids] == TOKENS
            assert responses[-1].finish_reason == pb.FINISH_REASON_STOP
    router.find_in_log("failovers=1")


def run_example(fleet, language, interpreter):
    (example,) = re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    example = example.replace("127.0.0.1:50050", grpc_address(fleet.router))
    return subprocess.check_output([interpreter, "-c", example], text=True, timeout=60)


def test_the_manuals_python_example(fleet):
    assert run_example(fleet, "python", sys.executable).strip() == TEXT.strip()


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_manuals_grpcurl_example(fleet):
    output = run_example(fleet, "bash", "bash")
    assert [int(n) for n in re.findall(r"\d+", output)] == TOKENS[:8]
    assert "FINISH_REASON_LENGTH" in output
