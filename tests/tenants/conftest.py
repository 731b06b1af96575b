import shutil

import pytest

from tests.fleet.streams import TOKENS
from tests.support.processes import Cluster, text_model_folder
from tests.support.spark import spark_checkpoint
from tests.support.speech import utterance
from tests.support.tenants import tenant_flags
from tests.tenants.salt_worker import salt_worker

RELEASED_VOICE = "tests/speech/released_voice.json"


@pytest.fixture(scope="package")
def package_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def writer(package_cluster):
    """With the seed 0, its reply is over at once. With 1, it takes over a minute."""
    sequences = [TOKENS[:3], TOKENS * 20]
    return salt_worker(package_cluster, "replay", text_model_folder(), sequences, step_s=0.02)


@pytest.fixture(scope="package")
def speaker(package_cluster):
    sequences = [utterance(20)]
    return salt_worker(package_cluster, "spark", spark_checkpoint(), sequences, tokens_per_step=99)


@pytest.fixture(scope="package")
def voices_dir(package_cluster, pytestconfig):
    """It has a voice that a release stored, and one of a tenant that has left."""
    folder = package_cluster.folder / "voices"
    (folder / "tenants/gone").mkdir(parents=True)
    (folder / "tenants").chmod(0o700)
    for name in ("released", "tenants/gone/left"):
        shutil.copy(pytestconfig.rootpath / RELEASED_VOICE, folder / f"{name}.json")
    return folder


@pytest.fixture(scope="package")
def router(package_cluster, writer, speaker, voices_dir):
    keys = tenant_flags(package_cluster, "alice", "bob", "default")
    router = package_cluster.router([writer, speaker], *keys, "--grpc-port", 0, "--lookahead", 67)
    yield router
    assert "Traceback" not in router.log and "sk-secret" not in router.log, router.log
