import pytest

from tests.support.agents import agent_worker
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import RESPONSES, call
from tests.support.digest_worker import digest_worker
from tests.support.processes import Cluster
from tests.support.tenants import as_tenant, tenant_flags
from tests.support.text import encode
from tests.support.valkey import start_valkey


@pytest.fixture(scope="package")
def package_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def workers(package_cluster):
    """`digest` answers with a digest of its prompt, and `hermes` reasons and calls.

    Each worker of `pair` says its own word, or to seed 1 a long text.
    """
    cluster, long = package_cluster, encode(" harbour" * 1000)
    return [
        digest_worker(cluster, "digest", CHAT_MODELS["hermes"]),
        agent_worker(cluster, "hermes", step_s=0),
        *(
            cluster.replay_worker([encode(word), long], name="pair", step_s=0, tokens_per_step=99)
            for word in ("left", "right")
        ),
    ]


@pytest.fixture(scope="package")
def start_router(package_cluster, workers):
    keys = tenant_flags(package_cluster, "alice", "bob")
    return lambda *flags, cluster=package_cluster: cluster.router(workers, *keys, *flags)


@pytest.fixture(scope="package")
def valkey(package_cluster):
    return start_valkey(package_cluster)


@pytest.fixture(scope="package")
def shared_router(start_router, valkey):
    return start_router("--store", valkey.url)


@pytest.fixture(scope="package")
def memory_router(start_router):
    return start_router()


@pytest.fixture(params=["memory_router", "shared_router"])
def router(request):
    return request.getfixturevalue(request.param)


def post(router, tenant="alice", **fields):
    return call(router, RESPONSES, {"model": "digest", "input": "Hi"} | fields, as_tenant(tenant))


def create(router, **fields):
    """The finished response, whether it was streamed or not."""
    reply = post(router, **fields)
    assert reply.status == 200, reply.body
    return reply.events[-1]["response"] if fields.get("stream") else reply.json()


def fetch(router, id_, method="GET", tenant="alice"):
    return call(router, f"{RESPONSES}/{id_}", None, as_tenant(tenant), method)


def user(text):
    return {"role": "user", "content": text}


def references(response):
    return [{"type": "item_reference", "id": item["id"]} for item in response["output"]]


def prompt_digest(router, **fields):
    return create(router, **fields)["output"][0]["content"][0]["text"]
