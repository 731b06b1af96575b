"""What streaming costs each codec, against the usual way of decoding the same audio.

Runs on seeded weights of the published sizes, on one thread or on a GPU. Each result of ours is
checked against a one-shot decode by other code. The long cases run once, since each has more audio
than all the runs of a short one.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer

from benchmarks.plain_bicodec import PlainDecoder
from benchmarks.served import Server
from tests.snac import reference as snac_package
from tests.support.audio import assert_same_waveform, decode_in_chunks, snr_db
from tests.support.snac import PUBLISHED_CONFIG, random_codes, snac_checkpoint, write_snac
from tests.support.spark import semantic_ids, spark_checkpoint, write_published_size_codec
from tokenwire_router.bicodec import BiCodecDecoder, BiCodecTokenParser
from tokenwire_router.bicodec.spec import (
    DEFAULT_LOOKAHEAD,
    EXACT_LOOKAHEAD,
    SAMPLE_RATE,
    SAMPLES_PER_TOKEN,
    TOKENS_PER_SECOND,
    bicodec_spec,
)
from tokenwire_router.snac import SnacDecoder
from tokenwire_router.snac.spec import (
    CODES_PER_FRAME,
    CODES_PER_SECOND,
    SAMPLES_PER_FRAME,
    snac_spec,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
clock = time.perf_counter if DEVICE == "cuda" else time.process_time
random = np.random.default_rng(0)


class Case(NamedTuple):
    """A way to decode, its utterances, and a check of each one's samples."""

    decode: Callable
    utterances: list
    check: Callable
    is_long: bool = False


def bicodec_utterance(seconds):
    codes = random.integers(8192, size=round(seconds * TOKENS_PER_SECOND))
    return codes.tolist(), random.integers(4096, size=32).tolist()


def snac_utterance(seconds):
    seed = int(random.integers(1 << 32))
    return random_codes(round(seconds * CODES_PER_SECOND / CODES_PER_FRAME), seed), seed


def compare_bicodec(folder, seconds, num_runs, lengths):
    plain = PlainDecoder(folder, DEVICE)
    server = Server(BiCodecDecoder(folder, DEVICE), bicodec_spec("", DEFAULT_LOOKAHEAD), clock)
    short = [bicodec_utterance(seconds) for _ in range(8)]
    long = [bicodec_utterance(10 * seconds)]
    expected = plain.decode(*short[0])

    def check(samples, _):
        assert snr_db(samples, expected) > 60

    def check_end(samples, utterance):
        """Checks the length and the last second. The baseline would take minutes for all of it."""
        codes, voice = utterance
        end = plain.decode(codes[-(TOKENS_PER_SECOND + EXACT_LOOKAHEAD) :], voice)
        assert len(samples) == len(codes) * SAMPLES_PER_TOKEN
        assert snr_db(samples[-SAMPLE_RATE:], end[-SAMPLE_RATE:]) > 60

    cases = {
        "baseline: one shot": Case(lambda whole: [plain.decode(*whole[0])], short[:1], check),
        **our_cases(server, short, check, check_end),
        f"1 stream of {10 * seconds:g} s": Case(server.decode, long, check_end, is_long=True),
    }
    compare(f"BiCodec, utterances of {seconds:g} s", cases, server.spec, num_runs, lengths)


def compare_snac(folder, seconds, num_runs, lengths):
    model, on_cpu = snac_package.load_model(folder).to(DEVICE), snac_package.load_model(folder)
    server = Server(SnacDecoder(folder, DEVICE), snac_spec(), clock)
    utterances = [snac_utterance(seconds) for _ in range(8)]

    @torch.inference_mode()
    def in_windows(utterances):
        """At each frame from the fourth on, it decodes the last four and keeps the second."""
        [(codes, _)], size = utterances, 4 * CODES_PER_FRAME
        windows = (codes[end - size : end] for end in range(size, len(codes) + 1, CODES_PER_FRAME))
        waves = (model.decode(snac_package.levels(window, DEVICE)).flatten() for window in windows)
        return [torch.cat([wave.split(SAMPLES_PER_FRAME)[1].cpu() for wave in waves])]

    def check(samples, utterance):
        assert_same_waveform(samples, snac_package.decode(on_cpu, *utterance))

    cases = {
        # Its noise is its own, and it drops three frames, which it is not charged for.
        "baseline: four-frame windows": Case(in_windows, utterances[:1], lambda *_: None),
        **our_cases(server, utterances, check, check),
    }
    compare(f"SNAC, utterances of {seconds:g} s", cases, server.spec, num_runs, lengths)


def our_cases(server, utterances, check, check_many):
    smallest = server.spec.chunk_sizes[0]

    def in_smallest_chunks(utterances):
        [(codes, conditioning)] = utterances
        return [decode_in_chunks(server.decoder.stream(conditioning), codes, [smallest])]

    return {
        "1 stream": Case(server.decode, utterances[:1], check),
        f"1 stream, always {smallest} tokens a chunk": Case(
            in_smallest_chunks, utterances[:1], check
        ),
        f"{len(utterances)} streams": Case(server.decode, utterances, check_many, is_long=True),
    }


def compare(title, cases, spec, num_runs, lengths):
    """Prints each row as it is done. The first case is the baseline, which warms up with ours."""
    baseline, ours, *_ = cases.values()
    for case in baseline, ours:
        case.decode(case.utterances)

    print(f"\n{title}: {DEVICE} seconds per second of audio, median (range)")
    baseline_costs = []
    for name, case in cases.items():
        if case is not baseline and ("long" if case.is_long else "short") not in lengths:
            continue
        costs = [cost_of(case, spec) for _ in range(1 if case.is_long else num_runs)]
        baseline_costs = baseline_costs or costs
        ratios = np.divide(costs, statistics.median(baseline_costs))
        print(f"{name:36} {summary(costs)}   {summary(ratios)} x baseline", flush=True)


def cost_of(case, spec):
    audio, spent_s = timed(lambda: case.decode(case.utterances))
    for samples, utterance in zip(audio, case.utterances, strict=True):
        case.check(samples, utterance)
    return spent_s * spec.sample_rate / sum(map(len, audio))


def timed(work):
    started_at = clock()
    result = work()
    return result, clock() - started_at


def summary(values):
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def compare_parsing(num_tokens):
    tokenizer = Tokenizer.from_file(str(spark_checkpoint() / "LLM" / "tokenizer.json"))
    parser = BiCodecTokenParser(tokenizer.get_vocab())
    codes, _ = bicodec_utterance(num_tokens / TOKENS_PER_SECOND)
    token_ids = semantic_ids(codes)

    def by_searching_text():
        for end in range(1, num_tokens + 1):
            found = re.findall(r"bicodec_semantic_(\d+)", tokenizer.decode(token_ids[:end]))
            found = list(map(int, found))
        return found

    def by_table():
        found = []
        for token_id in token_ids:
            parser.parse_into([token_id], found, [])
        return found

    (searched, search_s), (parsed, table_s) = timed(by_searching_text), timed(by_table)
    assert searched == parsed == codes
    print(
        f"{num_tokens} tokens singly: the parser takes {table_s * 1000:.1f} ms, decoding and "
        f"searching {search_s * 1000:.0f} ms, or {search_s / table_s:.0f} times as long"
    )


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--quick", action="store_true", help="check that it works, on small codecs")
    only = flags.add_mutually_exclusive_group().add_argument
    only("--one-stream", action="store_true", help="leave out the long cases")
    only("--long", action="store_true", help="only the baselines and the long cases")
    chosen = flags.parse_args()
    is_quick = chosen.quick
    lengths = ["short"] if chosen.one_stream else ["long"] if chosen.long else ["short", "long"]
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # or the baselines would not be float32
    if is_quick:
        compare_bicodec(spark_checkpoint(), seconds=1, num_runs=1, lengths=lengths)
        compare_snac(snac_checkpoint(), seconds=1, num_runs=1, lengths=lengths)
    else:
        with tempfile.TemporaryDirectory() as name:
            runs = {"seconds": 6, "num_runs": 3, "lengths": lengths}
            compare_bicodec(write_published_size_codec(Path(name)), **runs)
            compare_snac(write_snac(Path(name, "snac"), PUBLISHED_CONFIG), **runs)
    compare_parsing(300 if is_quick else 3000)


if __name__ == "__main__":
    main()
