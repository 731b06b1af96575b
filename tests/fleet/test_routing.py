import itertools
import random
import re
import tracemalloc
from collections import Counter
from dataclasses import dataclass, field

import pytest

from tests.fleet.simulation import Fleet
from tests.support.clients import CHAT, call, chat_body
from tests.support.processes import wait_until
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError, check_request
from tokenwire_router.fleet.routing import Routing


@dataclass(eq=False)
class Worker:
    address: str
    load: int = 0
    model: pb.Model = field(default_factory=pb.Model)


def prompt(token_ids, salt=""):
    return pb.GenerateRequest(prompt_ids=token_ids, cache_salt=salt)


def fleet(size):
    routing, workers = Routing(), [Worker(f"10.0.0.{n}:50051") for n in range(size)]
    for worker in workers:
        routing.add(worker)
    return routing, workers


def test_new_prompts_go_to_the_least_loaded_and_idle_workers_take_turns():
    routing, workers = fleet(3)
    assert [routing.choose(workers, prompt([n] * 100)) for n in range(6)] == workers * 2
    workers[0].load = workers[1].load = 1
    assert routing.choose(workers, prompt([9] * 100)) is workers[2]


def test_a_known_prefix_draws_requests_only_until_its_worker_is_overloaded():
    routing, workers = fleet(4)
    first = routing.choose(workers, prompt([1] * 100))
    first.load = 1
    assert routing.choose(workers, prompt([1] * 100 + [2] * 50)) is first

    for _ in range(99):
        routing.choose(workers, prompt([1] * 100)).load += 1
    assert {worker.load for worker in workers} == {25}


@pytest.mark.slow
def test_memory_stops_growing():
    routing, workers = fleet(2)

    def memory_after(prompts):
        for first_token in prompts:
            routing.choose(workers, prompt([first_token] * 8000))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        when_full = memory_after(range(300))
        assert memory_after(range(300, 900)) < 1.2 * when_full
    finally:
        tracemalloc.stop()


def test_a_prefix_is_known_only_under_its_own_salt():
    routing, workers = fleet(2)
    first = routing.choose(workers, prompt([1] * 100), salt="red")
    assert routing.choose(workers, prompt([1] * 100), salt="red") is first
    assert routing.choose(workers, prompt([1] * 100), salt="blue") is not first


async def test_a_salted_request_is_refused_while_a_worker_cannot_keep_salts_apart():
    async with Fleet(random.Random(0)) as mixed:
        mixed.model = pb.Model(
            capacity=1, context_length=9, vocab_size=9, features=[pb.FEATURE_CACHE_SALT]
        )
        await mixed.add_workers(1)
        check_request(prompt([1], "red"), mixed.pool.model)

        mixed.model = pb.Model(capacity=1, context_length=9, vocab_size=9)
        await mixed.add_workers(1)
        check_request(prompt([1]), mixed.pool.model)
        with pytest.raises(RequestError, match="cannot keep caches apart"):
            check_request(prompt([1], "red"), mixed.pool.model)


def test_sessions_spread_and_only_those_of_a_lost_worker_move():
    routing, workers = fleet(8)
    sessions = [b"%d" % n for n in range(800)]
    homes = {session: routing.choose(workers, prompt([1]), session) for session in sessions}
    assert min(Counter(homes.values())[worker] for worker in workers) > 60
    for session, home in homes.items():
        rest = workers[:0:-1]
        assert home is workers[0] or routing.choose(rest, prompt([1]), session) is home


def test_a_session_leaves_its_worker_only_while_that_is_overloaded():
    routing, workers = fleet(4)
    home = routing.choose(workers, prompt([1]), b"a")
    home.load = 3
    assert routing.choose(workers, prompt([2]), b"a") is home
    home.load = 4
    assert routing.choose(workers, prompt([2]), b"a") is not home
    home.load = 0
    assert routing.choose(workers, prompt([3]), b"a") is home


@pytest.fixture(scope="module")
def two_routers(module_cluster):
    workers = [module_cluster.replay_worker([[100]]) for _ in range(3)]
    return workers, [module_cluster.router(order) for order in (workers, workers[::-1])]


@pytest.mark.parametrize(
    "key",
    ["opening", "prompt_cache_key", "session-id", "X-Claude-Code-Session-Id", "x-session-affinity"],
)
def test_each_chat_stays_with_its_worker_whichever_router_it_meets(two_routers, key):
    workers, routers = two_routers
    system = {"role": "system", "content": "You are shared by everyone. " * 40}
    for chat, turn in itertools.product(range(20), range(4)):
        # With a key, the opening changes in each turn, as when an agent compacts its history.
        opening = {"role": "user", "content": f"{chat}" if key == "opening" else f"{turn}"}
        more = [{"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "More."}]
        body = chat_body(messages=[system, opening, *more * turn], **{key: f"chat-{chat}"})
        headers = {"X-Request-Id": f"{key}-{chat}", key: f"chat-{chat}"}
        assert call(routers[turn % 2], CHAT, body, headers).status == 200

    def served():
        return [Counter(re.findall(rf"id={key}-(\d+)", worker.log)) for worker in workers]

    wait_until(lambda: sum(chats.total() for chats in served()) == 80)
    assert {count for chats in served() for count in chats.values()} == {4}
    assert sum(map(bool, served())) > 1
