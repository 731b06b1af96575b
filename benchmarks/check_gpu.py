"""`make check-gpu`: checks the codecs and the transformers engine on this machine's GPU.

It then finds how many live listeners each codec holds. The weights are seeded and of the published
sizes, so nothing is downloaded. With no GPU, the same code runs on the CPU with small models.
"""

import argparse
import asyncio
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers

from benchmarks.listeners import count_held_listeners
from tests.engines import tiny_models, tiny_vision_models
from tests.engines.client import request
from tests.engines.reference import Reference
from tests.engines.whisper_models import WhisperReference, tones, write_whisper
from tests.support.audio import chunked
from tests.support.snac import PUBLISHED_CONFIG, random_codes, write_snac
from tests.support.spark import write_codec, write_published_size_codec
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.bicodec import BiCodecDecoder
from tokenwire_router.bicodec.spec import DEFAULT_LOOKAHEAD, EXACT_LOOKAHEAD, bicodec_spec
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.snac import SnacDecoder
from tokenwire_router.snac.spec import snac_spec
from tokenwire_router.speech.codec import Codec
from tokenwire_router.speech.codec_stream import Playback
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines import load_engine
from tokenwire_worker.engines.base import EngineSettings

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
LACKS_BFLOAT16 = HAS_GPU and not torch.cuda.is_bf16_supported(including_emulation=False)
HALF_DTYPES = ["float16"] if LACKS_BFLOAT16 else ["bfloat16", "float16"]

SPARK_LANGUAGE_MODEL = {
    "vocab_size": 166_000,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "initializer_range": 0.02,
}
WHISPER_BASE = {
    "vocab_size": 51_865,
    "d_model": 512,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
    "encoder_ffn_dim": 2048,
    "decoder_ffn_dim": 2048,
    "max_source_positions": 1500,
    "init_std": 0.07,  # large enough for the audio to decide the output
}
LISTENERS = [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 200, 256, 320, 400]
SENTENCE_S = 4 if HAS_GPU else 1
TOKEN_PACE = 2  # times real time
TOKEN_INTERVAL_S = 0.04


def report(what, error, limit):
    print(f"{'ok' if error <= limit else 'FAILED':8}{what}: {error:.2g}, at most {limit:g}")
    return error <= limit


def check_codec(name, load, start_stream, utterances):
    """Streams of different lengths share batches here, and are decoded whole on the CPU."""
    on_cpu, decoder = load("cpu"), load(DEVICE)
    left = {
        start_stream(decoder, conditioning): list(chunked(codes, [35, 7 + 5 * n]))
        for n, (codes, conditioning) in enumerate(utterances)
    }
    heard = {stream: [] for stream in left}
    while batch := [(stream, rest.pop(0), not rest) for stream, rest in left.items() if rest]:
        for (stream, *_), samples in zip(batch, decoder.step(batch), strict=True):
            heard[stream].append(samples)
    differences = [
        np.concatenate(pieces) - on_cpu.decode(*utterance)
        for pieces, utterance in zip(heard.values(), utterances, strict=True)
    ]
    error = np.abs(np.concatenate(differences)).max()
    return report(f"{name}'s largest difference from the CPU's audio", error, 1e-4)


async def check_language_model(folder):
    sizes = SPARK_LANGUAGE_MODEL if HAS_GPU else {"initializer_range": 0.1}
    reference = Reference(tiny_models.write_model(folder, "qwen2", **sizes))
    prompts = [random.choices(range(300), k=length) for length in (1, 15, 16, 17, 100, 500)]
    return await check_engine("A language model", folder, reference, [(p, {}) for p in prompts])


async def check_whisper(folder):
    reference = WhisperReference(write_whisper(folder, **WHISPER_BASE if HAS_GPU else {}))
    num_samples = 400_000 if HAS_GPU else 12_000
    cases = [
        (random.choices(range(300), k=length), {"audio": tones(length, num_samples)})
        for length in (1, 4, 17, 230)
    ]
    return await check_engine("Whisper", folder, reference, cases)


async def check_engine(name, folder, reference, cases):
    """Each case is a prompt, and the media that go with it. All of them share batches."""

    async def generate(dtype):
        settings = EngineSettings("transformers", device=DEVICE, dtype=dtype, cache_gib=0.25)
        async with tiny_models.Run(load_engine(Checkpoint(str(folder)), settings)) as run:
            replies = await run.tokens(*(request(prompt, 16, **media) for prompt, media in cases))
        return zip(cases, replies, strict=True)

    wrong = [
        reply != reference.generate(prompt, 16, **media)
        for (prompt, media), reply in await generate("float32")
    ]
    results = [report(f"{name}'s replies in float32 that differ from generate()'s", sum(wrong), 0)]

    # Rounding may swap two likely tokens, so each is only held to being nearly the likeliest.
    for dtype in HALF_DTYPES:
        shortfalls = [
            float(row.max() - row[token])
            for (prompt, media), reply in await generate(dtype)
            for token, row in zip(
                reply, reference.logprobs(prompt, reply[:-1], **media), strict=True
            )
        ]
        what = f"{name} in {dtype}: the most that a token's logprob falls short of the best"
        results.append(report(what, np.max(shortfalls), 0.5))
    return all(results)


async def check_images(folder, model_type):
    """A batch of prompts with images, against the model's own logprobs on the CPU in float32."""
    prompts, results = tiny_vision_models.make_prompts(model_type), []
    with tiny_vision_models.seeing_model(folder, model_type) as reference:
        # cuDNN computes the convolution that embeds the patches in TF32.
        for dtype, limit in ("float32", 0.02), ("bfloat16", 0.3), ("float16", 0.3):
            settings = EngineSettings("transformers", device=DEVICE, dtype=dtype, cache_gib=0.01)
            engine, errors = load_engine(Checkpoint(str(folder)), settings), [np.inf]
            if pb.FEATURE_IMAGES in engine.model.features:
                outputs = await tiny_vision_models.answer(engine, reference, prompts, logprobs=5)
                errors = tiny_vision_models.find_logprob_errors(reference, prompts, outputs)
            what = f"With images in {dtype}, {model_type}'s largest error in a logprob"
            results.append(report(what, max(errors), limit))
    return all(results)


async def speak(codec, conditioning, on_audio):
    """Two sentences, whose tokens come as a model would write them."""
    playback, rate = Playback(), codec.spec.codes_per_second
    sentences = [codec.new_stream(conditioning, playback) for _ in range(2)]

    async def write():
        started_at, num_written, total = time.monotonic(), 0, round(SENTENCE_S * rate)
        while num_written < total:
            await asyncio.sleep(TOKEN_INTERVAL_S)
            due = min(total, int((time.monotonic() - started_at) * TOKEN_PACE * rate))
            for sentence in sentences:
                sentence.feed(random.choices(range(4096), k=due - num_written))
            num_written = due
        for sentence in sentences:
            sentence.finish()

    async def hear(samples):
        on_audio(len(samples) / codec.spec.sample_rate)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(write())
        for sentence in sentences:
            await codec.play(sentence, hear)


async def measure_listeners(name, spec, conditioning, counts):
    codec = await Codec.start(spec, SimpleNamespace(codec_device=DEVICE, stall_timeout=120))
    try:
        print(f"\n{name}, with tokens at {TOKEN_PACE} times real time")
        return await count_held_listeners(partial(speak, codec, conditioning), counts)
    finally:
        await codec.close(Failure(Kind.UNAVAILABLE, "The check has ended."))


async def check(folder, counts):
    if HAS_GPU:
        machine = torch.cuda.get_device_name()
        bicodec = write_published_size_codec(folder)
        snac = write_snac(folder / "snac", PUBLISHED_CONFIG)
    else:
        print("torch finds no GPU. This runs small models on the CPU, and says nothing of a GPU.")
        machine, bicodec, snac = "the CPU", write_codec(folder), write_snac(folder / "snac")
    print(f"Checking {machine}, with torch {torch.__version__}", flush=True)

    voice = random.choices(range(4096), k=32)
    results = [
        check_codec(
            "BiCodec",
            partial(BiCodecDecoder, bicodec),
            lambda decoder, voice: decoder.stream(voice, EXACT_LOOKAHEAD),
            [
                (random.choices(range(8192), k=n), random.sample(voice, 32))
                for n in (1, 40, 90, 150)
            ],
        ),
        check_codec(
            "SNAC",
            partial(SnacDecoder, snac),
            SnacDecoder.stream,
            [(random_codes(num_frames, num_frames), num_frames) for num_frames in (1, 4, 13, 30)],
        ),
        await check_language_model(folder / "model"),
        await check_whisper(folder / "whisper"),
        *[await check_images(folder / name, name) for name in tiny_vision_models.CONFIGS],
    ]
    if not all(results):
        raise SystemExit(f"A check failed on {machine}.")

    torch.cuda.empty_cache()
    for name, spec, conditioning in [
        ("BiCodec", bicodec_spec(str(bicodec), DEFAULT_LOOKAHEAD), voice),
        ("SNAC", snac_spec(str(snac)), [1]),
    ]:
        held = await measure_listeners(name, spec, conditioning, counts)
        print(f"On {machine}, {name} held {held} live streams.")


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--listeners", type=int, nargs="+", default=LISTENERS if HAS_GPU else [1, 2])
    counts = flags.parse_args().listeners
    random.seed(0)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(check(Path(folder), counts))


if __name__ == "__main__":
    main()
