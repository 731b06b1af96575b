"""How work is shared: between tenants in the queue, and between workers of unequal speed."""

import json
import random
import signal
import subprocess
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from tests.fleet.simulation import Fleet
from tests.fleet.streams import TOKENS, Stream
from tests.support.clients import CHAT, call, chat_body, get, open_request
from tests.support.processes import program, wait_until
from tests.support.tenants import as_tenant, key_of, tenant_flags
from tokenwire_router.fleet.admission import Admission
from tokenwire_router.fleet.pace import TRIAL_AFTER_S, Pace, without_slow


@pytest.mark.parametrize("seed", range(20))
async def test_behind_a_flood_another_tenant_gets_the_next_free_place(seed):
    dice = random.Random(seed)
    async with Fleet(dice) as fleet:
        fleet.model.capacity = 2
        await fleet.add_workers(dice.randint(1, 4))
        for _ in range(9):
            fleet.ask(dice.randint(2, 9), n=dice.choice([8, 128]), tenant="flood")
        await fleet.calm(dice.randint(1, 20))

        def running():
            return {(w, h): r for w in fleet.workers for h, r in w.requests.items()}

        before = running()
        fleet.ask(5, tenant="other", prompt=7)
        while not (placed := [r for key, r in running().items() if key not in before]):
            await fleet.calm(1)
        assert [7] in [request.prompt_ids for request in placed]


@pytest.mark.parametrize("seed", range(20))
def test_at_the_limit_the_tenant_that_holds_most_is_refused_and_a_newcomer_is_not(seed):
    dice, admission, limit = random.Random(seed), Admission(), 100
    held = dict.fromkeys("abcd", 0)
    for _ in range(2000):
        (tenant,) = dice.choices("abcd", [20, 5, 1, 1])
        if admission.has_room(tenant, 1, limit):
            assert admission.num_places < limit or held[tenant] < max(held.values())
            admission.take(tenant, 1)
            held[tenant] += 1
        else:
            assert admission.num_places >= limit and held[tenant] >= limit // 4
        if held[leaving := dice.choice("abcd")] and dice.random() < 0.5:
            admission.give_back(leaving, 1)
            held[leaving] -= 1
        assert sum(held.values()) == admission.num_places <= limit * (1 + 1 / 2 + 1 / 3 + 1 / 4)


def test_one_tenants_flood_fills_the_queue_only_for_itself_and_the_status_shows_it(cluster):
    worker = cluster.replay_worker([TOKENS], step_s=0.01, capacity=1)
    router = cluster.router([worker], "--max-queue", 255, *tenant_flags(cluster, "a", "b"))
    worker.signal(signal.SIGSTOP)
    for _ in range(2):
        flood = open_request(router, CHAT, chat_body(n=128, stream=True), as_tenant("a"))
        assert cluster.enter_context(flood).getresponse().status == 200
    assert call(router, CHAT, chat_body(), as_tenant("a")).status == 429
    wait_until(lambda: get(router, "/v1/workers", as_tenant("a")).json()["queued"]["replay"] == 255)

    other = open_request(router, CHAT, chat_body(max_tokens=1, stream=True), as_tenant("b"))
    response = cluster.enter_context(other).getresponse()
    worker.signal(signal.SIGCONT)
    assert response.status == 200 and response.read().endswith(b"[DONE]\n\n")

    status = [program("tokenwire"), "status", "--url", router.address, "--api-key", key_of("a")]
    fleet = json.loads(subprocess.check_output([*status, "--json"]))
    assert fleet["queued"]["replay"] > 200
    assert fleet["data"][0]["version"] == version("tokenwire")
    table = subprocess.check_output(status, text=True)
    assert "in the queue for replay: 2" in table and version("tokenwire") in table


def paced(*gaps_s, num_requests=1):
    worker = SimpleNamespace(pace=Pace(), num_requests=num_requests)
    for gap_s in gaps_s:
        worker.pace.observe(gap_s, now=0)
    return worker


def test_only_a_worker_that_is_steadily_far_slower_is_left_out():
    usual = [paced(0.02), paced(0.15), paced(), paced(*[0.02] * 10, 3, 3, 3)]
    assert without_slow([*usual, paced(2)], now=1) == usual
    assert len(without_slow([paced(0.0001), paced(0.04)], now=1)) == 2
    assert len(without_slow([paced(2), paced(3)], now=1)) == 2


def test_a_slow_worker_is_tried_with_one_request_after_a_rest_and_may_recover():
    fast, slow = workers = [paced(0.02), paced(*[2] * 100, num_requests=0)]
    assert without_slow(workers, now=1) == [fast]
    assert without_slow(workers, now=TRIAL_AFTER_S + 1) == workers
    slow.num_requests = 1
    assert without_slow(workers, now=TRIAL_AFTER_S + 1) == [fast]
    for _ in range(8):
        slow.pace.observe(0.02, now=7)
    assert without_slow(workers, now=7) == workers


@pytest.mark.slow
def test_a_worker_a_hundred_times_slower_than_its_peer_gets_no_new_chats(cluster):
    fast, slow = (cluster.replay_worker([TOKENS], step_s=step_s) for step_s in (0.01, 1))
    router = cluster.router([fast, slow])
    for stream in [cluster.enter_context(Stream(router, spread=True)) for _ in range(2)]:
        stream.read_some_text().read_some_text()
    for n in range(30):
        question = [{"role": "user", "content": f"Question {n}"}]
        assert call(router, CHAT, chat_body(messages=question, max_tokens=1)).status == 200
    wait_until(lambda: (fast.log + slow.log).count("outcome=length") == 30)
    assert "outcome=length" not in slow.log
