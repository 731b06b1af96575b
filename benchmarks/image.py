"""`make bench-image`: one image on SmolVLM, on the transformers engine and with `generate()`.

Both start from a PNG's bytes, take turns in this process, and must give the same greedy tokens.
Each round has a new image, so that no cache helps.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.transformers_engine import step_until_done
from tests.engines.client import request
from tests.engines.tiny_models import load
from tests.engines.vision_reference import VisionReference
from tests.support.vision import one_tile_model, picture, vision_model_folder
from tokenwire_protos.v1 import worker_pb2 as pb

QUESTION = "Describe this image."
SIZE = (1920, 1080)


async def compare(folder, num_rounds, max_tokens):
    engine, reference = load(folder), VisionReference(folder)

    async def with_engine(data):
        images = await engine.images.resolve([pb.Image(data=data)], "")
        engine.submit(0, request(reference.prompt_ids(QUESTION, 1), max_tokens), images)
        [tokens] = await step_until_done(engine, 1)
        return tokens

    async def with_generate(data):
        return reference.generate(QUESTION, [data], max_tokens)

    times = {with_engine: [], with_generate: []}
    for number in range(num_rounds):
        data, answers = picture((255, 40 * number % 256, 0), SIZE), []
        for contender in reversed(times) if number % 2 else times:
            wall, cpu = time.perf_counter(), time.process_time()
            answers.append(await contender(data))
            times[contender].append((time.perf_counter() - wall, time.process_time() - cpu))
        assert answers[0] == answers[1], "the contenders disagree"

    for index, clock in enumerate(["Wall", "CPU"]):
        ours, theirs = (statistics.median(row[index] for row in rows) for rows in times.values())
        print(f"{clock}: tokenwire {ours:.2f} s, generate() {theirs:.2f} s, {ours / theirs:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="one round, with one tile an image")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.quick:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(compare(one_tile_model(Path(folder)), num_rounds=1, max_tokens=4))
    else:
        asyncio.run(compare(vision_model_folder(weights=True), options.rounds, max_tokens=32))


if __name__ == "__main__":
    main()
