"""`make test-cluster`: what an operator does to a deployment, under traffic that never retries."""

import os
import subprocess

import pytest

from tests.cluster.load import nothing_is_lost
from tests.cluster.namespace import Namespace, find_context
from tests.support.installs import VERSION

pytestmark = [pytest.mark.external, pytest.mark.cluster, pytest.mark.timeout(1800)]

KINDS = ("worker", "router")


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    try:
        namespace = Namespace(find_context(os.environ.get("CLUSTER")))
    except LookupError as error:
        pytest.exit(str(error), returncode=1)
    try:
        image = os.environ.get("IMAGE") or f"tokenwire-router:{VERSION}"
        namespace.create(tmp_path_factory.mktemp("overlay"), image)
        yield namespace
    finally:
        namespace.delete()


@pytest.fixture
def namespace(deployed):
    for kind in KINDS:
        deployed.scale(kind, 2)
    for kind in KINDS:
        deployed.settle(kind, 2)
    return deployed


def test_deleting_a_worker(namespace):
    pod = min(namespace.pods("worker"))
    with nothing_is_lost(namespace.traffic):
        namespace.kubectl("delete", pod)
        assert pod not in namespace.settle("worker", 2)
    logs = (namespace.kubectl("logs", router) for router in namespace.pods("router"))
    assert any('"failovers": 1' in log for log in logs)


@pytest.mark.parametrize("kind", KINDS)
def test_rolling(namespace, kind):
    old = namespace.pods(kind)
    with nothing_is_lost(namespace.traffic):
        namespace.kubectl("rollout", "restart", f"deployment/{kind}")
        assert not old & namespace.settle(kind, 2)


def test_scaling_both_up_and_down(namespace):
    with nothing_is_lost(namespace.traffic):
        for count in (3, 1):
            for kind in KINDS:
                namespace.scale(kind, count)
            for kind in KINDS:
                namespace.settle(kind, count)


def test_routers_take_up_a_new_key_file_without_a_restart(namespace):
    def all_accept(key):
        status = ("env", f"TOKENWIRE_API_KEY={key}", "tokenwire", "status")
        commands = (namespace.inside(router, *status) for router in namespace.pods("router"))
        return all(
            subprocess.run(c, input=b"", capture_output=True).returncode == 0 for c in commands
        )

    routers = namespace.pods("router")
    assert all_accept(namespace.key) and not all_accept("key-of-alice")
    keys = f"{namespace.key}\nkey-of-alice alice\n"
    namespace.kubectl(
        "create", "secret", "generic", "tokenwire-keys", f"--from-literal=keys={keys}"
    )
    namespace.wait_until(lambda: all_accept("key-of-alice"))
    assert all_accept(namespace.key) and namespace.pods("router") == routers
