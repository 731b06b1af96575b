"""Where a constrained reply goes on, in fleets whose workers differ in that."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fleet.simulation import Fleet
from tests.fleet.streams import TEXT, TOKENS, Stream
from tests.support.clients import CHAT, call, chat_body, engine_load
from tests.support.processes import free_port, wait_until
from tokenwire_protos.v1 import worker_pb2 as pb

LENGTH = 30
WHOLE = list(range(LENGTH))
GRAMMAR = pb.Grammar(lark="start: /.*/")


@pytest.mark.parametrize("seed", range(30))
async def test_a_constrained_stream_goes_on_only_at_a_worker_that_declares_it(seed):
    dice = random.Random(seed)
    async with Fleet(dice) as fleet:
        await fleet.add_workers(2, resumes_grammars=True)
        await fleet.add_workers(2)
        for _ in range(25):
            fleet.ask(LENGTH, has_sent=dice.random() < 0.7, grammar=dice.choice([None, GRAMMAR]))
            await fleet.run(dice.randrange(30))
            if dice.random() < 0.4:
                victim = dice.choice(fleet.alive)
                victim.kill() if dice.randrange(2) else victim.fail_all(pb.ERROR_CODE_DRAINING)
                await fleet.add_workers(1, victim.resumes_grammars)
        await fleet.finish()
        for result in (request.result() for request in fleet.requests):
            assert result == WHOLE or "Three workers were lost" in str(result)


@pytest.mark.parametrize("comes_back", [True, False])
async def test_with_only_other_workers_left_a_reply_starts_over_or_waits(comes_back):
    async with Fleet(random.Random(0), patience_s=3600 if comes_back else 0.01) as fleet:
        await fleet.add_workers(1, resumes_grammars=True)
        sent, unsent = (fleet.ask(LENGTH, has_sent, grammar=GRAMMAR) for has_sent in (True, False))
        await fleet.calm(3)
        await fleet.add_workers(1)
        fleet.workers[0].kill()
        await fleet.calm(1)
        later = fleet.ask(LENGTH, has_sent=True, grammar=GRAMMAR)
        await fleet.calm(LENGTH + 5)
        assert unsent.result() == later.result() == WHOLE

        if comes_back:
            await fleet.add_workers(1, resumes_grammars=True)
        else:
            await asyncio.wait([sent], timeout=10)
        await fleet.finish()
        assert sent.result() == WHOLE if comes_back else "resumes grammars" in str(sent.result())


async def test_where_no_worker_resumes_grammars_a_stream_fails_at_once():
    async with Fleet(random.Random(0)) as fleet:
        await fleet.add_workers(1)
        sent = fleet.ask(LENGTH, has_sent=True, grammar=GRAMMAR)
        await fleet.calm(3)
        await fleet.add_workers(1)
        fleet.workers[0].kill()
        await fleet.calm(2)
        assert sent.result().code == "worker_lost"


async def test_a_request_that_brings_resumed_tokens_keeps_its_place_in_the_queue():
    async with Fleet(random.Random(0)) as fleet:
        fleet.model.capacity = 1
        await fleet.add_workers(1, resumes_grammars=True)
        order = []
        for index, fields in enumerate([{}, {}, {"grammar": GRAMMAR, "resumed_ids": [0]}, {}]):
            fleet.ask(3, **fields).add_done_callback(lambda _, index=index: order.append(index))
        await fleet.finish()
        assert order == [0, 1, 2, 3]


@pytest.mark.slow
def test_without_the_feature_a_reply_starts_over_unless_the_client_has_some_of_it(cluster):
    fields = {"response_format": {"type": "json_object"}}
    script = {"port": free_port(), "features": ["FEATURE_GRAMMAR"]}
    worker = cluster.replay_worker([TOKENS], step_s=0.1, **script)
    router = cluster.router([worker], "--failover-timeout", 280)
    stream = Stream(router, **fields).read_some_text()
    with ThreadPoolExecutor() as threads:
        whole = threads.submit(call, router, CHAT, chat_body(**fields))
        wait_until(lambda: engine_load(worker) == 2)
        worker.kill()
        stream.assert_failed("none resumes grammars")
        cluster.replay_worker([TOKENS], step_s=0, **script)
    assert whole.result().json()["choices"][0]["message"]["content"] == TEXT
