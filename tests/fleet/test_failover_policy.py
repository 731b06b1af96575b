"""The failover policy alone, and then in a simulated fleet, over seeded orders of events."""

import random
from types import SimpleNamespace

import pytest

from tests.fleet.simulation import Fleet
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.failover import (
    FailureCount,
    Loss,
    LostRequest,
    RetryClass,
    assign_blame,
    eligible_workers,
)
from tokenwire_router.fleet.link_state import Event, State, after

SEEDS = range(30)
LENGTH = 30
WHOLE = list(range(LENGTH))
GRAMMAR = pb.Grammar(lark="start: /.*/")


def running(strikes=0, can_resume=True):
    return LostRequest(FailureCount(strikes), got_tokens=True, can_resume=can_resume)


def newcomer(strikes=0):
    return LostRequest(FailureCount(strikes), got_tokens=False, can_resume=True)


@pytest.mark.parametrize(
    ("loss", "requests", "expected"),  # each request's strikes and setbacks afterwards
    [
        (Loss.CONNECTION, [running(), running(2)], [(0, 0), (0, 0)]),
        (Loss.CONNECTION, [running(1)], [(1, 0)]),
        (Loss.CONNECTION, [running(), newcomer(), newcomer(1)], [(0, 0), (1, 0), (2, 0)]),
        (Loss.CONNECTION, [running(), running(1, can_resume=False)], [(0, 0), (1, 1)]),
        (Loss.ENGINE, [running(), running()], [(1, 1), (1, 1)]),
        (Loss.ENGINE, [running(), newcomer()], [(1, 1), (1, 0)]),
        (Loss.ENGINE, [running(), newcomer(1)], [(1, 0), (2, 0)]),
        (Loss.ENGINE, [running(), newcomer(1), newcomer(2)], [(0, 0), (1, 0), (3, 0)]),
        (Loss.HAND_BACK, [running(2), newcomer(2)], [(0, 0), (2, 0)]),
        (Loss.HAND_BACK, [running(can_resume=False)], [(0, 0)]),
    ],
)
def test_who_is_blamed(loss, requests, expected):
    assign_blame(loss, requests)
    assert [(r.failures.num_strikes, r.failures.num_lasting_strikes) for r in requests] == expected


def test_what_a_record_leads_to():
    records = [
        FailureCount(2),
        FailureCount(1, was_running=True),
        FailureCount(1),
        FailureCount(0, 2),
    ]
    assert [record.retry_class for record in records] == list(RetryClass)
    assert not any(record.is_exhausted for record in records)
    assert FailureCount(3).is_exhausted and FailureCount(0, 3).is_exhausted


def test_where_each_standing_may_go():
    free, suspect, bystander, silent = workers = [
        SimpleNamespace(is_live=is_live, has_unproven=[held].__contains__)
        for is_live, held in [
            (True, None),
            (True, RetryClass.BLAMED_TWICE),
            (True, RetryClass.BLAMED_RUNNING),
            (False, None),
        ]
    ]
    assert eligible_workers(RetryClass.BLAMELESS, workers) == [free, suspect, bystander]
    assert eligible_workers(RetryClass.BLAMED_RUNNING, workers) == [free, suspect, bystander]
    assert eligible_workers(RetryClass.BLAMED_STARTING, workers) == [free, suspect]
    assert eligible_workers(RetryClass.BLAMED_TWICE, workers) == [free, bystander]
    assert eligible_workers(RetryClass.BLAMED_TWICE, [free, suspect, silent]) == []


def test_only_an_answer_or_the_end_of_a_stall_makes_a_link_ready():
    changes = {(s, e): after(s, e) for s in State for e in Event if after(s, e) is not s}
    assert {cause for cause, state in changes.items() if state is State.READY} == {
        (State.OPENING, Event.ANSWERS),
        (State.STALLED, Event.STEPS),
    }
    assert State.CLOSED not in {state for state, _ in changes}


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_stream_is_lost_however_many_workers_go_at_once(seed):
    dice = random.Random(seed)
    async with Fleet(dice) as fleet:
        await fleet.add_workers(1)
        for _ in range(4):
            await fleet.add_workers(dice.randint(1, 6))
            for _ in range(dice.randint(1, 8)):
                fleet.ask(LENGTH)
                await fleet.run(dice.randrange(4))
            for worker in dice.sample(fleet.alive, len(fleet.alive) - 1):
                worker.kill() if dice.random() < 0.8 else worker.fail_all(pb.ERROR_CODE_DRAINING)
            for _ in range(3):  # these come while some of the dead still look well
                fleet.ask(LENGTH)
                await fleet.run(dice.randrange(10))
            for _ in range(100):  # each gets a token before the next wave
                await fleet.calm(3)
                if not fleet.pool.num_queued:
                    break
            await fleet.calm(1)
        await fleet.finish()
        assert [request.result() for request in fleet.requests] == [WHOLE] * len(fleet.requests)


@pytest.mark.parametrize("seed", SEEDS)
async def test_running_streams_outlive_a_kill_during_their_failover(seed):
    dice = random.Random(seed)
    async with Fleet(dice) as fleet:
        await fleet.add_workers(3)
        for _ in range(9):
            fleet.ask(LENGTH)
        await fleet.calm(2)
        for worker in fleet.workers[:2]:
            worker.kill()
            await fleet.run(dice.randrange(12))
        await fleet.finish()
        assert [request.result() for request in fleet.requests] == [WHOLE] * 9


@pytest.mark.parametrize("seed", SEEDS)
async def test_under_any_faults_a_reply_is_exact_or_says_that_three_workers_were_lost(seed):
    dice = random.Random(seed)
    async with Fleet(dice) as fleet:
        await fleet.add_workers(3)
        for _ in range(25):
            fleet.ask(LENGTH, grammar=dice.choice([None, None, GRAMMAR]))
            await fleet.run(dice.randrange(30))
            if dice.random() < 0.5:
                victim = dice.choice(fleet.alive)
                code = dice.choice([None, pb.ERROR_CODE_DRAINING, pb.ERROR_CODE_ENGINE_DEAD])
                victim.fail_all(code) if code else victim.kill()
                await fleet.add_workers(1)
        await fleet.finish()
        for result in (request.result() for request in fleet.requests):
            assert result == WHOLE or "Three workers were lost" in str(result)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("deadly_at", [0, 5])
async def test_a_request_that_kills_workers_gets_three_at_most_and_never_the_last(seed, deadly_at):
    def is_deadly(request):
        return request.ignore_eos and len(request.resumed_ids) == deadly_at

    dice = random.Random(seed)
    async with Fleet(dice, is_deadly, bool(deadly_at or dice.randrange(2))) as fleet:
        await fleet.add_workers(num_workers := dice.randint(3, 6))
        earlier = [fleet.ask(LENGTH) for _ in range(dice.randrange(9))]
        await fleet.calm(2)
        killer = fleet.ask(LENGTH, ignore_eos=True)
        later = []
        for _ in range(10):  # others keep arriving, among whom it might hide
            await fleet.run(15)
            later.append(fleet.ask(LENGTH))
        await fleet.calm(10 * LENGTH)
        assert fleet.num_killed_by_requests == min(3, num_workers - 1)
        if not deadly_at:  # else they look just as guilty, and wait for a second worker
            assert all(request.done() for request in earlier)

        await fleet.add_workers(2)
        await fleet.finish()
        assert fleet.num_killed_by_requests == 3 and killer.result().code == "worker_lost"
        assert all(request.result() == WHOLE for request in earlier + later)


@pytest.mark.parametrize("grammar", [None, GRAMMAR])
async def test_a_token_from_each_worker_does_not_excuse_killing_them_all(grammar):
    """Without a grammar it kills each engine at its second step, and with one at its sixth."""
    steps = iter(range(1, 1000))
    period = 6 if grammar else 2
    async with Fleet(random.Random(0), lambda _: next(steps) % period == 0, not grammar) as fleet:
        await fleet.add_workers(6)
        killer = fleet.ask(LENGTH, grammar=grammar)
        await fleet.finish()
        assert fleet.num_killed_by_requests == 3 and killer.result().code == "worker_lost"
