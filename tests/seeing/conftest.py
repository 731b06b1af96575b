from types import SimpleNamespace

import pytest

from tests.support.image_requests import seeing_worker
from tests.support.processes import Cluster
from tests.support.tenants import tenant_flags


@pytest.fixture(scope="package")
def stage():
    """A worker that sees, with a router that has no keys and one that has two tenants."""
    with Cluster() as cluster:
        worker = seeing_worker(cluster, max_images=30)
        keyed = cluster.router([worker], *tenant_flags(cluster, "alice", "bob"), ready=False)
        router = cluster.router([worker], "--grpc-port", 0)
        yield SimpleNamespace(worker=worker, router=router, keyed=keyed.wait_ready())
