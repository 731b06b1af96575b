import pytest

from tests.support.microphone import listening_worker
from tests.support.processes import Cluster
from tests.support.realtime import add_voices, speech_stub, speech_worker, talking, text_worker


@pytest.fixture(scope="package")
def package_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def hearer(package_cluster):
    return listening_worker(package_cluster, prefill_s=0.02)


@pytest.fixture(scope="package")
def writer(package_cluster):
    return text_worker(package_cluster, step_s=0.002)


@pytest.fixture(scope="package")
def speaker(package_cluster):
    return speech_worker(package_cluster, step_s=0.005, tokens_per_step=32)


@pytest.fixture(scope="package")
def router(package_cluster, hearer, writer, speaker):
    """It decodes exactly, so the audio does not depend on how the codes were batched."""
    router = package_cluster.router([hearer, writer, speaker], "--lookahead", 67, "--grpc-port", 0)
    yield add_voices(router)
    assert "Traceback" not in router.log, router.log


@pytest.fixture
def talk(router):
    with talking(router) as talk:
        yield talk


@pytest.fixture(scope="package")
def stub(router):
    with speech_stub(router) as stub:
        yield stub
