"""Which attempt at a segment is heard. The model and the codec are scripts, so timing is fixed."""

import asyncio
import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.errors import Failure
from tokenwire_router.speech.codec_stream import CodecStream, Playback
from tokenwire_router.speech.synthesis import NarrationContext, SegmentSynthesis

RATE = 10  # tokens, codes and samples a second
BUDGET = 100
WORDS = "This takes a few seconds at the very end"  # 3.4 if it gets stuck, and otherwise 0.8

_codes = itertools.count(1)


def speech(seconds):
    return [next(_codes) for _ in range(round(seconds * RATE))]


def silence(seconds):
    return [-code for code in speech(seconds)]


def cycle(seconds):
    return speech(0.1) * round(seconds * RATE)


class Codec:
    """A code's sample is its value, or silence if that is below 0."""

    spec = SimpleNamespace(codes_per_second=RATE, sample_rate=RATE)

    def new_stream(self, conditioning, playback):
        return CodecStream(conditioning, playback, lambda: None)

    async def play(self, stream, on_audio):
        async def decode():
            while True:
                await asyncio.sleep(0)
                if stream.wants_audio and (stream.codes or stream.is_complete):
                    taken = stream.take(1)
                    stream.deliver(taken, np.float32(taken.codes).clip(0), RATE, 0)

        decoding = asyncio.create_task(decode())
        try:
            while (samples := await stream.read()) is not None:
                await on_audio(samples)
        finally:
            decoding.cancel()


class Model:
    """A permit whose generations give the attempt of their seed, `pace` tokens at a time."""

    def __init__(self, attempts, pace):
        self.context, self.num_running = RequestContext("id", "route"), 0
        self._attempts, self._pace = attempts, pace

    @contextmanager
    def generate(self, request, listener, seed):
        tokens, stopped = self._attempts[seed], []

        async def wait():
            for start in range(0, min(len(tokens), BUDGET), self._pace):
                await asyncio.sleep(0)
                listener.on_tokens(tokens[start : start + self._pace], 0)
                if stopped:
                    return pb.FINISH_REASON_STOP
            return pb.FINISH_REASON_LENGTH if len(tokens) > BUDGET else pb.FINISH_REASON_STOP

        self.num_running += 1
        try:
            yield SimpleNamespace(wait=wait, stop=lambda: stopped.append(True))
        finally:
            self.num_running -= 1


def hear(*attempts, is_live=True, pace=1, words=WORDS):
    """The codes that are heard, with 0 for silence; and the number of cuts, or the failure."""
    model, heard = Model(attempts, pace), []
    speaker = SimpleNamespace(
        codec=Codec(),
        codes_per_frame=1,
        build_request=lambda words: pb.GenerateRequest(max_tokens=BUDGET),
        new_parser=lambda: list,
        conditioning=lambda seed: [],
    )

    async def on_audio(samples):
        heard.extend(samples.astype(int).tolist())

    async def play():
        async with asyncio.TaskGroup() as tasks:
            narration = NarrationContext(
                model, speaker, Playback(is_live=is_live), 0, None, tasks, None
            )
            await SegmentSynthesis(narration, 0, words).play(on_audio)

    try:
        asyncio.run(play())
    except ExceptionGroup as group:
        [failure] = group.exceptions
        assert isinstance(failure, Failure) and failure.code == "speech_failed"
        return heard, str(failure)
    assert not model.num_running
    return heard, model.context.num_stuck_sentences


def test_pauses_of_either_kind_pass():
    attempt = speech(1) + silence(2) + speech(1) + cycle(2) + speech(1) + silence(1)
    assert hear(attempt) == ([max(code, 0) for code in attempt], 0)


def test_an_attempt_that_is_silent_from_the_start_is_replaced():
    good = speech(3)
    assert hear(silence(20), good) == ([0] * 3 + good, 0)


def test_an_attempt_that_was_heard_ends_where_it_got_stuck():
    said, stuck = speech(3.5), cycle(20)
    assert hear(said + stuck) == (said + stuck[:1], 1)
    assert hear(said + silence(20)) == (said + [0] * 3, 1)


def test_a_silence_is_found_though_the_budget_ran_out_before_it_was_decoded():
    said = speech(3.5)
    assert hear(*[said + silence(20)] * 3, pace=BUDGET) == (said + [0] * 3, 1)


@pytest.mark.parametrize("stuck", [cycle, silence])
def test_an_attempt_that_got_stuck_too_soon_fails(stuck):
    assert "got stuck after 2." in hear(speech(2.5) + stuck(20))[1]  # the usual pace needs 2.7 s


def test_an_attempt_that_babbles_on_fails_and_is_not_heard_once_that_is_known():
    assert "past its budget" in hear(speech(20))[1]
    heard, failure = hear(*[speech(20)] * 3, pace=BUDGET)
    assert not heard and "past its budget" in failure


def test_with_nobody_listening_every_bad_attempt_is_replaced():
    good, bad = speech(3), [speech(4) + silence(3) + speech(1), speech(3) + cycle(20)]
    assert hear(*bad, good, is_live=False) == (good, 0)
    assert hear(*bad, bad[0], is_live=False) == (bad[0][:40] + [0] * 3, 1)


@pytest.mark.parametrize("rest", [[], silence(2)], ids=["nothing", "silence"])
def test_an_attempt_that_ends_far_too_soon_is_replaced_or_else_fails(rest):
    short, good = speech(0.7) + rest, speech(0.8)
    assert hear(short, short, good, is_live=False) == (good, 0)
    assert "ended after 0.7 s" in hear(short, short, short, is_live=False)[1]
    assert "ended after 0.7 s" in hear(short, good)[1]  # its start has been heard


@pytest.mark.parametrize(
    ("words", "seconds"),
    [("<mischievous> No! <laugh_harder>", 0.1), ("Oh" + "." * 60, 0.1), ("今天天气很好。", 0.6)],
)
def test_speech_that_is_rightly_short_passes(words, seconds):
    said = speech(seconds)
    assert hear(said, words=words) == (said, 0)
