"""`make bench-transcribe`: a short clip beside other ways to run Whisper, and a long recording.

Contenders take turns, each greedy and on one thread. Ours is timed from the upload to the reply.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
from tokenizers import Tokenizer

from tests.engines.whisper_models import WhisperReference
from tests.engines.workers import start_worker
from tests.support.audio import to_wav
from tests.support.clients import sdk
from tests.support.processes import Cluster
from tests.support.recordings import RATE, join, load, start_replayed_whisper, word_error_rate
from tests.support.whisper import WHISPER_MODEL, whisper_folder

PEER_ENVIRONMENT = Path(".venv-faster-whisper")
SECONDS_PER_WINDOW = 0.5  # of a replayed worker


def through_router(client, path, language):
    fields = {"language": language} if language else {}
    return client.audio.transcriptions.create(model="whisper-1", file=path, **fields).text


def with_generate(reference, tokenizer, path, language):
    pcm = path.read_bytes()[44:]
    return tokenizer.decode(reference.transcribe(pcm, language=language))


def with_peer(process, path, language):
    print(json.dumps([str(path), language]), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def start_peers(cluster):
    """Gives faster-whisper our own weights. Its converter needs our torch and transformers."""
    folder = cluster.folder / "ctranslate2"
    (packages,) = PEER_ENVIRONMENT.glob("lib/*/site-packages")
    convert = (
        f"import sys; sys.path.append({str(packages)!r}); "
        "from ctranslate2.converters.transformers import main; main()"
    )
    flags = ["--model", WHISPER_MODEL, "--output_dir", folder, "--copy_files", "tokenizer.json"]
    subprocess.run([sys.executable, "-c", convert, *flags], check=True)
    command = [PEER_ENVIRONMENT / "bin/python", Path(__file__).with_name("faster_whisper_peer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    for compute_type in ("float32", "int8"):
        process = subprocess.Popen([*command, folder, compute_type], env=env, **pipes)
        yield f"faster-whisper, {compute_type}", partial(with_peer, cluster.enter_context(process))


def time_short_clip(cluster, clip, num_rounds):
    torch.set_num_threads(1)
    worker = start_worker(cluster, WHISPER_MODEL)
    tokenizer = Tokenizer.from_file(str(whisper_folder() / "tokenizer.json"))
    contenders = {
        "generate()": partial(with_generate, WhisperReference(WHISPER_MODEL), tokenizer),
        **dict(start_peers(cluster)),
        "tokenwire": partial(through_router, cluster.enter_context(sdk(cluster.router([worker])))),
    }
    path, marks, times = cluster.folder / "clip.wav", itertools.count(), defaultdict(list)
    for language in ["en", *["en", None] * num_rounds]:
        samples = clip.copy()
        samples[0] = next(marks) / 32768  # or the worker would reuse the audio's encoding
        path.write_bytes(to_wav(samples))
        texts = []
        for name, contender in contenders.items():
            started_at = time.perf_counter()
            texts.append(contender(path, language))
            times[name, language].append(time.perf_counter() - started_at)
        assert word_error_rate(texts[:1], texts[-1:]) == 0 and all(texts), texts

    def median(name, language):
        return statistics.median(times[name, language][-num_rounds:])  # the first only warms up

    print(
        f"\n| A {len(clip) / RATE:.0f} s clip | With a language, s | Ratio | With none, s | Ratio |"
    )
    print("|---" * 5 + "|")
    for name in contenders:
        pairs = [(median(name, each), median("generate()", each)) for each in ("en", None)]
        cells = " | ".join(f"{own:.2f} | {own / base:.2f}" for own, base in pairs)
        print(f"| {name} | {cells} |", flush=True)


def time_long_recording(cluster, clip, minutes):
    samples = join([clip] * round(minutes * 60 / (len(clip) / RATE + 0.5)), 0.5)
    path = cluster.folder / "long.wav"
    path.write_bytes(to_wav(samples))
    timing = {"capacity": 1, "prefill_s": SECONDS_PER_WINDOW, "step_s": 0}
    workers = [start_replayed_whisper(cluster, **timing) for _ in range(2)]
    print(f"\n| A {minutes}-minute recording | Seconds | Ratio |\n" + "|---" * 3 + "|")
    texts, times = [], []
    for count in (1, 2):
        with Cluster() as own, sdk(own.router(workers[:count])) as client:
            started_at = time.perf_counter()
            texts.append(through_router(client, path, None))
            times.append(time.perf_counter() - started_at)
        name = "One replay worker of capacity 1" if count == 1 else "Two"
        print(f"| {name} | {times[-1]:.2f} | {times[-1] / times[0]:.2f} |", flush=True)
    assert texts[0] == texts[1] != ""


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--clip", type=Path, help="about 3 s of English speech")
    flags.add_argument("--quick", action="store_true", help="one round, and one minute")
    asked = flags.parse_args()
    if folder := os.environ.get("TOKENWIRE_REFERENCE_DATA"):
        asked.clip = asked.clip or Path(folder, "recordings", "austen-0880.wav")
    if not asked.clip:
        print("This needs speech: give --clip, or set TOKENWIRE_REFERENCE_DATA.")
        sys.exit(not asked.quick)
    with Cluster() as cluster:
        time_short_clip(cluster, load(asked.clip), 1 if asked.quick else 7)
    with Cluster() as cluster:
        time_long_recording(cluster, load(asked.clip), 1 if asked.quick else 10)


if __name__ == "__main__":
    main()
