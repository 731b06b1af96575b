"""What the transformers engine promises beyond the contract."""

import random
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from tests.engines.client import request
from tests.engines.tiny_models import VOCAB_SIZE, Run, load, write_model
from tokenwire_common import grammars
from tokenwire_common.commands import StartupError
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.base import GIB
from tokenwire_worker.engines.transformers.block_pool import BLOCK_SIZE, BlockPool
from tokenwire_worker.engines.transformers.model_runner import PartialHead
from tokenwire_worker.engines.transformers.scheduler import Scheduler, TokenSequence

pytestmark = pytest.mark.transformers

TOKEN_GIB = 2 * 2 * 2 * 8 * 4 / GIB  # layers, keys and values, heads, channels, bytes


def noise(length, seed=0):
    return random.Random(seed).choices(range(VOCAB_SIZE), k=length)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"))


async def test_a_small_cache_queues_and_preempts_but_changes_no_answer(folder):
    requests = [request(noise(20 + n, n), 70, temperature=1, seed=n) for n in range(8)]
    async with Run(load(folder)) as roomy:
        expected = await roomy.tokens(*requests)

    engine = load(folder, cache_gib=192 * TOKEN_GIB)
    async with Run(engine) as tight:
        assert await tight.tokens(*requests) == expected

    assert engine.model.context_length == 192
    waiting = [load.waiting for load in tight.loads]
    assert waiting[0] > 0 and waiting != sorted(waiting, reverse=True)
    assert tight.loads[-1] == pb.Load()


async def test_a_prompt_is_scored_once_though_it_is_preempted(folder):
    async def scores(engine, *requests):
        async with Run(engine) as run:
            *_, outputs = await run.finish(*requests)
        (once,) = [each.prompt_logprobs for each in outputs if each.prompt_logprobs is not None]
        return once, [load.waiting for load in run.loads]

    job = request(noise(100), 2, prompt_logprobs=2)
    expected, _ = await scores(load(folder), job)
    engine = load(folder, cache_gib=192 * TOKEN_GIB)
    engine._scheduler._prefill_tokens_per_step = 2  # so that its neighbour outgrows the cache first
    found, waiting = await scores(engine, request(noise(30, 1), 150, ignore_eos=True), job)

    assert waiting != sorted(waiting, reverse=True)
    assert found.logprobs[:] == pytest.approx(expected.logprobs[:], abs=1e-4)
    assert (found.ranks, found.top_ids) == (expected.ranks, expected.top_ids)


def test_a_cache_too_small_for_anything_is_refused(folder):
    with pytest.raises(StartupError, match="--cache-gib"):
        load(folder, cache_gib=TOKEN_GIB)


async def test_the_retry_of_a_cancelled_prefill_computes_only_the_rest(folder):
    engine, job = load(folder), request(noise(1000))
    async with Run(engine) as run:
        key = run.submit(job)
        await run.until(lambda: run.outputs[key])
        engine.cancel(key)
        [retry] = await run.finish(job)

    done = run.outputs[key][-1].prefill.processed_tokens
    prefills = [output.prefill for output in retry if output.prefill]
    assert 0 < done < 1000
    assert {prefill.cached_tokens for prefill in prefills} == {done}
    assert [p.processed_tokens for p in prefills] == [*range(done + 256, 1000, 256), 1000]


async def test_twins_compute_their_prompt_once_and_a_short_prompt_overtakes_them(folder):
    async with Run(load(folder)) as run:
        *twins, short = await run.finish(*[request(noise(1000))] * 3, request(noise(9, 1), 1))

    assert [twin[0].prefill.cached_tokens for twin in twins] == [0, 992, 992]
    assert short[0].token_ids
    assert (run.loads[0].running, run.loads[0].waiting) == (1, 2)  # the short one has left


async def test_a_resumed_seeded_request_goes_on_the_same_way(folder):
    settings = {"temperature": 1.5, "seed": 7, "frequency_penalty": 1, "repetition_penalty": 1.2}
    async with Run(load(folder)) as run:
        [whole] = await run.tokens(request([1, 2], 40, **settings))
        [rest] = await run.tokens(request([1, 2], 40, resumed_ids=whole[:17], **settings))
    assert rest == whole[17:]


async def test_a_grammar_compiler_that_breaks_fails_its_request_alone(folder, monkeypatch):
    monkeypatch.setattr(grammars, "_cache", grammars._CompileCache())
    monkeypatch.setattr(grammars, "_COMMAND", [sys.executable, "-c", "input(); exit(3)"])
    job = request([1, 2], grammar={"lark": 'start: "never compiled"'})
    async with Run(load(folder)) as run:
        [failure], neighbour = await run.finish(job, request([1, 2], 3))

    assert failure.error.code == pb.ERROR_CODE_INTERNAL and "status 3" in failure.error.message
    assert neighbour[-1].finish_reason == pb.FINISH_REASON_LENGTH


def test_only_the_allowed_rows_of_the_head_are_computed():
    head = PartialHead(torch.nn.Linear(8, 1000))
    head.ranges = [range(10, 30), range(500, 510)]
    with FlopCounterMode(display=False) as counter:
        head(torch.ones(1, 8))
    assert counter.get_total_flops() == 2 * 8 * 30


jobs = st.tuples(st.integers(0, 2), st.integers(1, 100), st.integers(1, 28), st.integers(0, 60))


@given(st.lists(jobs, min_size=1, max_size=12))
def test_every_request_ends_and_reads_only_its_own_tokens_from_the_cache(jobs):
    """Each slot is given the whole prefix that its keys would depend on."""
    scheduler = Scheduler(BlockPool(8), capacity=4, prefill_tokens_per_step=40)
    lengths, cancels, slots = {}, {}, {}
    for key, (seed, prompt_length, max_tokens, cancel_at) in enumerate(jobs):
        scheduler.add(TokenSequence(key, noise(prompt_length, seed)))
        lengths[key] = prompt_length + max_tokens
        cancels[cancel_at] = key

    for step in range(2000):
        scheduler.remove(cancels.get(step))
        lengths.pop(cancels.get(step), None)
        if not lengths:
            break
        chunks = scheduler.schedule()
        assert 0 < len(chunks) <= 4 and sum(chunk.num_tokens for chunk in chunks) <= 40 + 4
        for chunk in chunks:
            sequence = chunk.sequence
            for position in range(chunk.end):
                slot = sequence.block_table[position // BLOCK_SIZE], position % BLOCK_SIZE
                if position >= chunk.start:
                    slots[slot] = sequence.token_ids[: position + 1]
                assert slots[slot] == sequence.token_ids[: position + 1]
            scheduler.commit(chunk)
            if chunk.is_last:
                sequence.token_ids.append(0)
            if len(sequence.token_ids) == lengths[sequence.key]:
                scheduler.remove(sequence.key)
                del lengths[sequence.key]

    assert scheduler.load == pb.Load()
