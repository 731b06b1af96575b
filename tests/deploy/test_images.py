"""`make test-images`: builds the CPU images, and runs Compose's services from them."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from huggingface_hub import snapshot_download

from tests.deploy.containers import Builder, Container
from tests.deploy.images import compose_services
from tests.support.audio import play
from tests.support.clients import HELLO, sdk, worker_stub
from tests.support.installs import run
from tests.support.processes import START_TIMEOUT_S, TEXT_MODEL, wait_until
from tests.support.spark import spark_checkpoint
from tests.support.whisper import WHISPER_MODEL
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = [pytest.mark.external, pytest.mark.images, pytest.mark.timeout(1800)]

KEY = "compose-key"


@pytest.fixture(scope="module")
def builder(module_cluster):
    if os.geteuid() or not all(map(shutil.which, ("buildah", "espeak-ng", "mmdebstrap"))):
        pytest.exit(
            "These tests need root, and Debian's buildah, espeak-ng and mmdebstrap.", returncode=1
        )
    builder = Builder(module_cluster)
    with ThreadPoolExecutor() as threads:
        for targets in (["torch", "router"], ["router-speech", "worker"]):
            list(threads.map(builder.build, targets))
    return builder


@pytest.fixture(scope="module")
def models(module_cluster):
    folder = module_cluster.folder / "models"
    for name, model in {"chat": TEXT_MODEL, "listening": WHISPER_MODEL}.items():
        files = snapshot_download(model, allow_patterns=["*.json", "model.safetensors"])
        shutil.copytree(files, folder / name)
    shutil.copytree(spark_checkpoint(), folder / "speech")
    run("chmod", "--recursive", "a+rX", folder)
    return folder


@pytest.fixture(scope="module")
def services():
    models = {"CPU_MODEL": "/models/chat", "SPEECH_MODEL": "/models/speech"}
    return compose_services(**models, LISTENING_MODEL="/models/listening", TOKENWIRE_API_KEY=KEY)


@pytest.fixture(scope="module")
def fleet(module_cluster, builder, models, services):
    start = partial(Container, module_cluster, builder, models=models)
    worker, speech_worker = start(services["worker"]), start(services["speech-worker"])
    addresses = {
        "text-workers:50051": worker.service.address,
        "speech-workers:50051": speech_worker.service.address,
    }
    router = start(services["router"], addresses=addresses)
    speech_router = start(services["speech-router"], addresses=addresses)
    wait_until(
        lambda: (router.service.num_workers, speech_router.service.num_workers) == (1, 2),
        START_TIMEOUT_S,
    )
    return SimpleNamespace(
        worker=worker, speech_worker=speech_worker, router=router, speech_router=speech_router
    )


def test_each_service_is_healthy_as_its_own_user_on_a_read_only_root(fleet):
    for container in vars(fleet).values():
        assert container.is_healthy
        assert psutil.Process(container.service.process.pid).uids().effective == 2000
        assert b"Read-only file system" in container.exec("touch", "/var/tmp/file").stderr
        assert container.exec("touch", "/cache/file", "/tmp/file").returncode == 0


def test_the_text_router_has_no_torch_and_answers_over_http_and_grpc(fleet):
    assert b"No module named 'torch'" in fleet.router.exec("python", "-c", "import torch").stderr
    chat = sdk(fleet.router.service, api_key=KEY).chat.completions
    reply = chat.create(model="/models/chat", messages=HELLO, max_tokens=4, temperature=0)
    assert reply.choices[0].message.content and reply.usage.completion_tokens == 4
    with grpc.insecure_channel(f"127.0.0.1:{fleet.router.grpc_port}") as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING


def test_the_speech_router_speaks_and_keeps_the_voice_on_its_volume(fleet):
    said = fleet.speech_router.exec("tokenwire", "say", "Hello, number 42.", "-o", "-")
    assert said.returncode == 0, said.stderr
    assert len(play(said.stdout, "mp3")) > 12_000
    assert fleet.speech_router.exec("ls", "/voices").stdout == b"alloy.json\n"


def test_the_listening_profile_transcribes(cluster, builder, models, services, fleet):
    start = partial(Container, cluster, builder, models=models)
    addresses = {
        "text-workers:50051": fleet.worker.service.address,
        "speech-workers:50051": start(services["listening-worker"]).service.address,
    }
    router = start(services["speech-router"], addresses=addresses).service
    wait_until(lambda: router.num_workers == 2, START_TIMEOUT_S)
    recording = cluster.folder / "hello.wav"
    run("espeak-ng", "-s", 140, "-w", recording, "Good morning. How are you today?")
    transcriptions = sdk(router, api_key=KEY).audio.transcriptions
    heard = transcriptions.create(model="whisper-1", file=recording, language="en")
    assert "how are you" in heard.text.lower()


def test_a_worker_refuses_whoever_lacks_the_key(fleet):
    with (
        worker_stub(fleet.worker.service.address) as stub,
        pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"),
    ):
        stub.Describe(pb.DescribeRequest())


def test_a_stopped_worker_exits_cleanly_and_the_health_checks_notice(
    cluster, builder, models, services
):
    start = partial(Container, cluster, builder, models=models)
    worker = start(services["worker"])
    router = start(services["router"], addresses={"text-workers:50051": worker.service.address})
    wait_until(lambda: router.service.num_workers == 1, START_TIMEOUT_S)
    assert worker.is_healthy and router.is_healthy

    worker.service.signal(signal.SIGTERM)
    assert worker.service.process.wait(60) == 0
    assert not worker.is_healthy and not router.is_healthy
