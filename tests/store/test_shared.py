"""What a Valkey adds: other routers, a format that lasts, and failures of its own."""

import asyncio
import json
import signal
import time
from pathlib import Path

import pytest
import redis

from tests.store.conftest import create, fetch, post, prompt_digest, references, user
from tests.support.processes import wait_until
from tests.support.valkey import PASSWORD, start_valkey
from tokenwire_common.commands import StartupError
from tokenwire_router.errors import Failure
from tokenwire_router.runtime.limits import STORE_TIMEOUT_S, STORED_IN_REDIS_S
from tokenwire_router.store.base import Record
from tokenwire_router.store.shared import FORMAT_VERSION, RedisStore


@pytest.fixture
def database(valkey):
    with redis.Redis.from_url(valkey.url) as client:
        yield client


def key_of(response):
    return f"tokenwire:alice:{response['id']}"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_opens(shared_router, database, version):
    """A sample is what a release stored. Never change one: add a version."""
    sample = json.loads(Path(__file__).with_name(f"version-{version}.json").read_text())
    for key, fields in sample["hashes"].items():
        database.hset(key, mapping=fields | {"session": bytes.fromhex(fields["session"])})
    last = sample["response"]
    assert fetch(shared_router, last["id"]).json() == last
    chained = prompt_digest(shared_router, previous_response_id=last["id"])
    assert chained == prompt_digest(shared_router, input=[*sample["history"], user("Hi")])
    referred = prompt_digest(shared_router, input=[user("A"), *references(last), user("B")])
    assert referred == prompt_digest(shared_router, input=[user("A"), *last["output"], user("B")])


def test_a_later_format_is_not_guessed_at(shared_router, database):
    response = create(shared_router)
    database.hset(key_of(response), "version", FORMAT_VERSION + 1)
    reply = post(shared_router, previous_response_id=response["id"])
    assert reply.status == 503 and "newer release" in reply.error["message"]


def test_items_are_stored_once_as_they_came_and_last_as_long_as_the_newest(shared_router, database):
    sent = [user("Hi") | {"unread": {"url": "data:image/png;base64,AAAA"}}]
    first, referred = create(shared_router, input=sent), create(shared_router)
    for response in (first, referred):
        database.expire(key_of(response), 100)
    added = [user("A"), *references(referred), user("B")]
    second = create(shared_router, input=added, previous_response_id=first["id"])
    assert [json.loads(database.hget(key_of(r), "input")) for r in (first, second)] == [sent, added]
    for response in (first, referred, second):
        assert database.ttl(key_of(response)) > STORED_IN_REDIS_S - 600


@pytest.mark.slow
def test_a_store_that_hangs_dies_or_fills_up_harms_only_what_needs_it(cluster, start_router):
    valkey = start_valkey(cluster)
    router = start_router("--store", valkey.url, cluster=cluster)
    first = create(router)

    valkey.signal(signal.SIGSTOP)
    started_at = time.monotonic()
    unstored = create(router, stream=True)
    assert unstored["store"] is False and time.monotonic() - started_at >= STORE_TIMEOUT_S
    started_at = time.monotonic()
    assert not any(create(router)["store"] for _ in range(10))
    assert time.monotonic() - started_at < 5 * STORE_TIMEOUT_S  # they do not wait for it too
    for reply in (post(router, previous_response_id=first["id"]), fetch(router, first["id"])):
        assert (reply.status, reply.error["code"]) == (503, "store_unavailable")
    valkey.signal(signal.SIGCONT)
    wait_until(lambda: fetch(router, first["id"]).status == 200)
    assert fetch(router, unstored["id"]).status == 404

    valkey.kill()
    valkey = start_valkey(cluster, port=valkey.port)
    first = create(router)  # on a connection that broke while it was idle
    assert first["store"]

    with redis.Redis.from_url(valkey.url) as database:
        database.config_set("maxmemory", 1)
    assert create(router, previous_response_id=first["id"])["store"] is False
    assert fetch(router, first["id"], "DELETE").status == 200
    router.find_in_log("The store is full")

    valkey.kill()
    assert create(router)["store"] is False
    assert "sesame" not in router.log


async def test_large_reads_take_turns_and_a_small_one_waits_for_none(valkey):
    store, served = RedisStore(valkey.url), []
    for tenant, size in [("a", 2 << 20), ("b", 2 << 20), ("c", 2)]:
        assert await store.save(tenant, "resp_1", Record("", b"", b"", b"x" * size, b""), [])

    async def read(tenant):
        await store.read(tenant, ["resp_1"], ["input"], lambda _: None)
        served.append(tenant)

    await asyncio.gather(*map(read, "a" * 30 + "bc"))
    assert served.index("b") < 15 and served.index("c") < 15


async def test_a_password_need_not_be_percent_encoded(valkey):
    store = RedisStore(f"redis://default:{PASSWORD}@127.0.0.1:{valkey.port}/1")
    assert await store.find_chain("alice", "resp_1") is None


async def test_a_wrong_password_is_named_but_not_shown(valkey, caplog):
    with pytest.raises(Failure):
        await RedisStore(valkey.url.replace("open", "shut")).find_chain("alice", "resp_1")
    assert "password" in caplog.text and "sesame" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "redis://:sesame",
        "redis://:sesame@",
        "redis://127.0.0.1:1?password=open@sesame",
        "redis://:sesame@127.0.0.1?colour=red",
        "redis://:sesame@127.0.0.1:port",
        "http://:sesame@127.0.0.1",
        "sesame@127.0.0.1:6379",
    ],
)
def test_a_bad_url_stops_the_router_without_showing_it(url):
    with pytest.raises(StartupError, match="--store must be") as error:
        RedisStore(url)
    assert "sesame" not in str(error.value) and not error.value.__context__
