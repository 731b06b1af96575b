"""`make bench-transformers`: the transformers engine beside transformers' own ways to generate.

Contenders take turns in this process, on the same prompts, and must give the same greedy tokens.
"""

import argparse
import asyncio
import random
import statistics
import time
from collections import defaultdict

import torch
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from tests.engines.client import request
from tests.support.processes import TEXT_MODEL
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines import load_engine
from tokenwire_worker.engines.base import EngineSettings


def make_jobs(count, seed):
    """Prompts, and how many tokens each is to get. New ones every round defeat prefix caches."""
    lengths, words = random.Random(0), random.Random(seed)
    sizes = [(lengths.randint(16, 256), lengths.randint(16, 96)) for _ in range(count)]
    return [(words.choices(range(100, 20_000), k=prompt), output) for prompt, output in sizes]


async def with_engine(engine, jobs):
    for key, job in enumerate(jobs):
        engine.submit(key, request(*job, ignore_eos=True))
    return await step_until_done(engine, len(jobs))


async def step_until_done(engine, count):
    """The tokens of the requests that were submitted under the keys from 0 up to `count`."""
    tokens, unfinished, done = [[] for _ in range(count)], set(range(count)), asyncio.Event()

    def collect(outputs, _load):
        for output in outputs:
            tokens[output.key] += output.token_ids
        unfinished.difference_update(output.key for output in outputs if output.finish_reason)
        if not unfinished:
            done.set()

    async with asyncio.TaskGroup() as tasks:
        stepping = tasks.create_task(engine.run(collect))
        await done.wait()
        stepping.cancel()
    return tokens


def with_generate(model, jobs):
    [(prompt_ids, max_tokens)] = jobs
    prompt = torch.tensor([prompt_ids])
    output = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=max_tokens, eos_token_id=None
    )
    return [output[0, len(prompt_ids) :].tolist()]


def with_continuous_batching(manager, jobs):
    names = [manager.add_request(ids, max_new_tokens=count) for ids, count in jobs]
    results = [manager.get_result(timeout=600) for _ in jobs]
    tokens = {result.request_id: result.generated_tokens for result in results}
    return [tokens[name] for name in names]


def compare(title, contenders, num_requests, num_rounds):
    for contender in contenders.values():
        contender([([1, 2, 3], 3)])  # warms it up

    rates = defaultdict(list)
    for seed in range(num_rounds):
        jobs, answers = make_jobs(num_requests, f"{title} {seed}"), []
        for name, contender in contenders.items():
            wall, cpu = time.perf_counter(), time.process_time()
            answers.append(contender(jobs))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            num_tokens = sum(map(len, answers[-1]))
            rates[name].append((num_tokens / wall, num_tokens / cpu))
        assert answers[0] == answers[1], "the contenders disagree"

    print(f"\n{title:<36}{'tokens/s':>10}{'tokens/CPU s':>14}")
    medians = [list(map(statistics.median, zip(*rows, strict=True))) for rows in rates.values()]
    ratio = [ours / theirs for ours, theirs in zip(*medians, strict=True)]
    for name, (wall, cpu) in zip([*contenders, "ratio"], [*medians, ratio], strict=True):
        print(f"  {name:<34}{wall:>10.2f}{cpu:>14.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=16)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    engine = load_engine(Checkpoint(TEXT_MODEL), EngineSettings("transformers", device="cpu"))
    model = AutoModelForCausalLM.from_pretrained(TEXT_MODEL, dtype=torch.float32)
    with asyncio.Runner() as loop:
        ours = {"tokenwire": lambda jobs: loop.run(with_engine(engine, jobs))}
        theirs = {"generate()": lambda jobs: with_generate(model, jobs)}
        compare("One request", ours | theirs, 1, options.rounds)

        # The same prefill budget as ours, and room for every request.
        config = ContinuousBatchingConfig(num_blocks=64, max_batch_tokens=256)
        with model.continuous_batching_context_manager(
            GenerationConfig(do_sample=False, eos_token_id=-1), continuous_batching_config=config
        ) as manager:
            theirs = {"continuous batching": lambda jobs: with_continuous_batching(manager, jobs)}
            title = f"{options.requests} requests of mixed lengths"
            compare(title, ours | theirs, options.requests, options.rounds)


if __name__ == "__main__":
    main()
