"""Starting and stopping, on the tiny Spark-TTS model."""

import signal
import socket

import psutil
import pytest

from tests.engines.client import Client, request
from tests.engines.workers import ENGINE, start_worker
from tests.support.processes import START_TIMEOUT_S, wait_until
from tests.support.spark import END_ID, TOKEN_IDS, spark_checkpoint
from tokenwire_protos.v1 import worker_pb2 as pb


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def children_of(worker):
    return psutil.Process(worker.process.pid).children(recursive=True)


def stop(worker, number):
    """Gives the exit status, once every process that the worker had started is gone."""
    children = children_of(worker)
    worker.signal(number)
    status = worker.process.wait(60)
    wait_until(lambda: all(map(has_ended, children)), what="the children to end")
    return status


@pytest.mark.slow
def test_sigterm_lets_a_request_finish_and_leaves_no_process(cluster):
    worker = start_worker(cluster, spark_checkpoint(stops=False))
    with Client(worker.address) as client:
        assert client.model.kind == pb.MODEL_KIND_SPARK_TTS
        assert END_ID in client.model.end_token_ids
        [handle] = client.submit(request([TOKEN_IDS["<|start_semantic_token|>"]], 400))
        client.read_until(lambda step: step.token_ids)

        assert stop(worker, signal.SIGTERM) == 0
        [result] = client.wait(handle)

    assert (len(result.tokens), result.finish.reason) == (400, pb.FINISH_REASON_LENGTH)
    assert "Traceback" not in worker.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_during_loading_leaves_no_process(cluster, number):
    worker = start_worker(cluster, spark_checkpoint())
    sign_of_loading = "EngineCore" if ENGINE == "vllm" else "with the transformers engine"
    wait_until(lambda: sign_of_loading in worker.log, START_TIMEOUT_S, "loading to begin")

    assert stop(worker, number) != 0
    assert "Listening" not in worker.log


def test_a_port_in_use_is_reported_before_the_model_loads(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        worker = start_worker(cluster, spark_checkpoint(), "--port", port)
        assert worker.process.wait(60) == 1
    assert wait_until(lambda: worker.log).splitlines() == [
        f"Error: Cannot listen on 127.0.0.1:{port}: the port is in use."
    ]
