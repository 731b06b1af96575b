"""The failover policy in a simulated fleet, over seeded orders of events."""

import asyncio
import random

import pytest

from tests.fleet.simulation import Fleet, Worker, num_new_tokens
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet import link, loss_memory
from tokenwire_router.fleet.link_state import Event, State, after
from tokenwire_router.fleet.loss_memory import History, LossMemory
from tokenwire_router.runtime.packed_ids import PackedIds

SEEDS = range(30)
LENGTH = 30
WHOLE = list(range(LENGTH))
GRAMMAR = pb.Grammar(lark="start: /.*/")


KILLER = {"ignore_eos": True, "prompt": 13}
WAYS_TO_KILL = {
    "at once": lambda request: True,
    "at its fifth token": lambda request: len(request.resumed_ids) == 5,
    "five tokens after each move": lambda request: num_new_tokens(request) == 5,
    "in one of its choices": lambda request: not request.sampling.seed,
}


def deadly_fleet(dice, way="at once", die=None, **options):
    def is_deadly(request):
        return request.ignore_eos and WAYS_TO_KILL[way](request)

    return Fleet(dice, is_deadly, die or dice.choice([Worker.kill, Worker.crash]), **options)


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
            await fleet.finish()
        assert [request.result() for request in fleet.requests] == [WHOLE] * len(fleet.requests)


@pytest.mark.parametrize("seed", SEEDS)
async def test_two_staggered_kills_lose_no_stream(seed):
    dice = random.Random(seed)
    async with Fleet(dice, patience_s=0.01) as fleet:
        await fleet.add_workers(dice.randint(3, 5))
        for _ in range(9):
            fleet.ask(LENGTH, n=dice.choice([1, 1, 5]), prompt=dice.choice([None, 7]))
            await fleet.run(dice.randrange(3))
        for worker in fleet.workers[:2]:
            worker.kill()
            await fleet.run(dice.randrange(40))
        await fleet.finish()
        assert [request.result() for request in fleet.requests] == [WHOLE] * 9


async def test_drains_never_count_not_even_those_that_end_in_a_kill():
    async with Fleet(random.Random(0)) as fleet:
        await fleet.add_workers(1)
        request = fleet.ask(LENGTH)
        for turn in range(8):
            await fleet.calm(2)
            (worker,) = fleet.alive
            worker.fail_all(pb.ERROR_CODE_DRAINING) if turn % 2 else worker.die_draining()
            await fleet.add_workers(1)
        await fleet.finish()
        assert request.result() == WHOLE and not len(fleet.pool.memory)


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
@pytest.mark.parametrize("way", WAYS_TO_KILL)
async def test_a_killer_costs_three_workers_with_its_choices_and_retries_and_no_stream(seed, way):
    dice = random.Random(seed)
    async with deadly_fleet(dice, way) as fleet:
        await fleet.add_workers(dice.randint(4, 7))
        healthy = [fleet.ask(LENGTH, n=dice.choice([1, 3])) for _ in range(dice.randrange(9))]
        await fleet.calm(2)
        fields = KILLER | {"n": dice.choice([1, 16])}
        tries = [fleet.ask(LENGTH, **fields)]
        for _ in range(12):  # others keep arriving, among whom it might hide
            await fleet.run(15)
            healthy.append(fleet.ask(LENGTH))
            if len(fleet.pool.memory) and dice.random() < 0.5:  # the client gives up, or overlaps
                if dice.randrange(2) and all(worker.is_alive for worker in fleet.in_use):
                    tries[-1].cancel()
                tries.append(fleet.ask(LENGTH, **fields))
        await fleet.finish()
        tries.append(fleet.ask(LENGTH, **fields))
        await fleet.finish()

        assert fleet.num_killed_by_requests == 3
        assert {each.result().code for each in tries if not each.cancelled()} == {"kills_workers"}
        assert all(request.result() == WHOLE for request in healthy)


@pytest.mark.parametrize("seed", range(10))
async def test_a_request_that_hangs_engines_is_counted_though_its_client_has_left(
    seed, monkeypatch
):
    monkeypatch.setattr(link, "_STANDSTILL_S", 0)
    dice = random.Random(seed)
    async with deadly_fleet(dice, die=Worker.hang) as fleet:
        await fleet.add_workers(6)
        for _ in range(20):
            attempt = fleet.ask(LENGTH, **KILLER)
            await fleet.calm(3)
            attempt.cancel()
            await fleet.calm(1)
            for worker in fleet.alive:
                if worker.is_hung and dice.random() < 0.4:  # it is found out only later
                    worker.kill()
        assert fleet.num_killed_by_requests == 3 and attempt.result().code == "kills_workers"


async def test_a_request_that_never_got_a_token_spares_the_last_worker_while_that_is_in_use():
    async with deadly_fleet(random.Random(0), patience_s=0.01) as fleet:
        await fleet.add_workers(3)
        healthy = [fleet.ask(10 * LENGTH) for _ in range(3)]
        await fleet.calm(2)
        killer = fleet.ask(LENGTH, **KILLER)
        for _ in range(5):
            await fleet.calm(10)
            await asyncio.sleep(0.01)
        assert fleet.num_killed_by_requests == 2 and not killer.done()
        await fleet.add_workers(1)
        await fleet.finish()
        assert killer.result().code == "kills_workers"
        assert all(request.result() == list(range(10 * LENGTH)) for request in healthy)


async def test_a_conviction_lets_the_other_suspects_run_together_again():
    async with deadly_fleet(random.Random(0)) as fleet:
        fleet.model.capacity = 100
        await fleet.add_workers(1)
        for _ in range(8):
            fleet.ask(LENGTH)
        await fleet.calm(2)
        fleet.ask(LENGTH, **KILLER)
        for count in (1, 2):
            await fleet.calm(4)
            await fleet.add_workers(count)
        await fleet.calm(6)
        assert [len(worker.requests) for worker in fleet.alive] == [8]


async def test_a_prompt_that_many_send_does_not_gather_their_losses():
    async with Fleet(random.Random(0)) as fleet:
        await fleet.add_workers(2)
        for _ in range(5):
            fleet.ask(LENGTH, prompt=7)
            await fleet.calm(2)
            next(worker for worker in fleet.alive if worker.requests).kill()
            await fleet.add_workers(1)
            await fleet.finish()
        assert [request.result() for request in fleet.requests] == [WHOLE] * 5


def is_recalled(memory, tenant="a", model="m", seed=1, **fields):
    history = History(tenant, model)
    memory.recall(history, pb.GenerateRequest(**{"prompt_ids": [1, 2]} | fields), seed)
    return history.record.is_convicted


def convict(memory, prompt_ids):
    history = History("a", "m")
    history.record.is_convicted = True
    memory.remember(history, pb.GenerateRequest(prompt_ids=prompt_ids, request_id="first"), 1)


def test_a_killer_is_known_for_ten_minutes_by_tenant_model_prompt_and_parameters():
    now = 0
    memory = LossMemory(lambda: now)
    convict(memory, [1, 2])
    others = [{"tenant": "b"}, {"model": "n"}, {"seed": 2}, {"prompt_ids": [1, 3]}]
    others += [{"max_tokens": 9}, {"images": [pb.Image()]}, {"audio": b"12"}]
    assert not any(is_recalled(memory, **other) for other in others)
    now = 599
    assert is_recalled(memory, request_id="second")
    now = 600
    assert not is_recalled(memory) and not len(memory)


def test_a_packed_prompt_is_told_from_another_of_its_length():
    memory, histories = LossMemory(), [History("a", "m") for _ in range(3)]
    histories[0].record.is_convicted = True
    memory.remember(histories[0], pb.GenerateRequest(), 1, PackedIds.of([1, 2, 3]))
    memory.recall(histories[1], pb.GenerateRequest(), 1, PackedIds.of([1, 2, 3]))
    memory.recall(histories[2], pb.GenerateRequest(), 1, PackedIds.of([2, 1, 3]))
    assert [history.record.is_convicted for history in histories] == [True, True, False]


def test_the_memory_is_bounded_and_hashes_no_prompt_of_another_length(monkeypatch):
    monkeypatch.setattr(loss_memory, "MAX_REMEMBERED", 5)
    memory = LossMemory()
    for token_id in reversed(range(2, 20)):
        convict(memory, [1, token_id])
    assert len(memory) == 5 and is_recalled(memory)
    monkeypatch.delattr(History, "fingerprint")
    assert not is_recalled(memory, prompt_ids=[1, 2, 3])
