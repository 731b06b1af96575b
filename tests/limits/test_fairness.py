"""Tenants share the byte budget and the queues for parsing, over all three edges."""

import asyncio
import re
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.limits import floods, support
from tests.limits.support import MB, completion, connect, read_reply, send_head
from tests.support.clients import COMPLETIONS, COUNT_TOKENS, TIMEOUT_S, call
from tests.support.processes import Cluster, wait_until
from tests.support.tenants import as_tenant, tenant_flags
from tokenwire_router.errors import Failure
from tokenwire_router.runtime.fair_semaphore import FairSemaphore

ALICE, BOB = as_tenant("alice"), as_tenant("bob")
MIB = 1 << 20


@pytest.fixture(scope="module")
def router(worker):
    with Cluster() as cluster:
        yield cluster.router([worker], "--grpc-port", 0, *tenant_flags(cluster, "alice", "bob"))


def held_bytes(router):
    return support.held_bytes(router, ALICE)


def huge_request(router, headers):
    return call(router, COMPLETIONS, completion(user="x" * 15 * MB), headers).status


@pytest.fixture
def stack(router):
    with ExitStack() as stack:
        yield stack
    wait_until(lambda: held_bytes(router) == 0)


def test_a_tenant_may_fill_the_budget_until_another_needs_some(router, stack):
    uploads = []
    for count in range(1, 14):
        head = f"Content-Length: {15 * MB}", f"Authorization: {ALICE['authorization']}"
        uploads.append(stack.enter_context(send_head(connect(router), *head)))
        uploads[-1].sendall(b" " * (15 * MB - 1))
        wait_until(lambda n=count: held_bytes(router) == n * (15 * MB - 1))
    unknown_field = b"\xfa\x07\x80\x80\x80\x04" + bytes(8 * MIB)
    data = floods.encoded_request("replay", 0) + unknown_field

    def generate(headers):
        return floods.generate_at_once(router, data, 1, tuple(headers.items()))

    assert (huge_request(router, ALICE), generate(ALICE)) == (429, {"RESOURCE_EXHAUSTED": 1})
    assert not select.select(uploads, [], [], 0)[0]

    assert (generate(BOB), huge_request(router, BOB)) == ({"OK": 1}, 200)
    [ended] = select.select(uploads, [], [], TIMEOUT_S)[0]
    assert read_reply(ended).error["code"] == "overloaded"


@pytest.mark.slow
def test_idle_sessions_count_as_they_are_in_memory_and_leave_room_for_others(router, stack):
    endings, sessions = stack.enter_context(floods.idle_sessions(router, 26, ALICE))
    # Each takes four times its 2 MiB of UTF-8, and the next item needs room for its event too.
    assert endings == {"kept": 23, "overloaded": 3}
    assert floods.agent_turn(router, ALICE) == 200
    assert huge_request(router, ALICE) == 429

    assert huge_request(router, BOB) == 200
    errors = []
    for session in sessions:
        with suppress(ConnectionError):
            session.send('{"type": "input_audio_buffer.clear"}')
        if "error" in (answer := session.receive()):
            errors.append(answer["error"]["code"])
    assert errors == ["overloaded"] * 2


@pytest.mark.slow
def test_unread_output_is_dropped_before_it_takes_the_share_of_ordinary_requests(router, stack):
    stack.enter_context(floods.idle_sessions(router, 24, ALICE))
    start = len(router.log)
    stack.enter_context(floods.deaf_sessions(router, 30, ALICE))
    wait_until(lambda: re.search(r"route=/v1/realtime .*code=overloaded", router.log[start:]))
    assert held_bytes(router) <= (192 + 32) * MIB
    assert floods.agent_turn(router, ALICE) == 200


@pytest.mark.slow
def test_a_flood_of_parsing_does_not_stand_in_front_of_another_tenant(router):
    def count_tokens(number):  # no two share a prefix, so nothing is cached
        text = f"{number} " + "The quick brown fox. " * 40_000
        body = {"model": "replay", "messages": [{"role": "user", "content": text}]}
        return call(router, COUNT_TOKENS, body, ALICE).status

    def finished():
        return re.findall(r"route=\S+ tenant=(\w+)", router.log[start:])

    start = len(router.log)
    with ThreadPoolExecutor(60) as threads:
        flood = threads.map(count_tokens, range(60))
        wait_until(lambda: held_bytes(router) > 30 * MB or len(finished()) > 30)
        assert call(router, COMPLETIONS, completion(prompt="word " * 2000), BOB).status == 200
        assert set(flood) == {200}
    wait_until(lambda: len(finished()) == 61)
    assert finished().index("bob") < 45  # in order of arrival, it would be the last


async def serve_in_turn(semaphore, names):
    """The first holds the only place until all have come. Gives the order, and who was refused."""
    served, may_go_on = [], asyncio.Event()

    async def work(name):
        async with semaphore.place_for(name[0]):
            await may_go_on.wait()
            served.append(name)

    tasks = [asyncio.create_task(work(name)) for name in names]
    await asyncio.sleep(0)
    may_go_on.set()
    outcomes = zip(names, await asyncio.gather(*tasks, return_exceptions=True), strict=True)
    return served, [name for name, outcome in outcomes if isinstance(outcome, Failure)]


async def test_tenants_take_turns_and_a_full_queue_refuses_the_one_that_holds_most():
    names = ["a0", "a1", "a2", "a3", "a4", "a5", "b0", "b1", "b2"]
    served, refused = await serve_in_turn(FairSemaphore("trials", size=1, limit=5), names)
    assert (served, refused) == (["a0", "a1", "b0", "a2", "b1"], ["a3", "a4", "a5", "b2"])


@pytest.mark.parametrize("has_its_place", [False, True])
async def test_a_cancelled_waiter_loses_no_place(has_its_place):
    semaphore = FairSemaphore("trials", size=1, limit=2)

    async def wait():
        async with semaphore.place_for("a"):
            raise AssertionError

    async with semaphore.place_for("a"):
        waiter = asyncio.create_task(wait())
        await asyncio.sleep(0)
        if not has_its_place:
            waiter.cancel()
    waiter.cancel()
    await asyncio.wait([waiter])
    async with asyncio.timeout(TIMEOUT_S):
        assert await serve_in_turn(semaphore, ["a0", "a1"]) == (["a0", "a1"], [])
