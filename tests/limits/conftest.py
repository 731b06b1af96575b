import pytest

from tests.limits.support import start_short_worker, start_worker
from tests.support.processes import Cluster


@pytest.fixture(scope="package")
def worker():
    with Cluster() as cluster:
        yield start_worker(cluster)


@pytest.fixture(scope="package")
def short_worker():
    with Cluster() as cluster:
        yield start_short_worker(cluster)


@pytest.fixture(scope="package")
def router(worker):
    with Cluster() as cluster:
        yield cluster.router([worker])
