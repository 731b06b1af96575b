"""Speech that is stuck is not heard, and does not lose the narration."""

import random

import numpy as np
import pytest

from tests.support.audio import assert_same_waveform, from_pcm
from tests.support.clients import call, get, metric
from tests.support.processes import wait_until
from tests.support.spark import semantic_ids
from tests.support.speech import (
    SPEECH,
    STUCK,
    add_reference_voice,
    audio_of,
    replay_speech_worker,
    speak,
    speech_body,
    utterance,
    waveform,
)
from tokenwire_router.speech.stuck import RepetitionFilter, SilenceFilter

RATE = 1000


def feed_in_groups(gate, items, seed, unit=1):
    choose, passed, start = random.Random(seed), [], 0
    while start < len(items) and not gate.is_stuck:
        end = start + unit * choose.choice([1, 2, 17, 400, 10_000])
        passed += list(gate.feed(items[start:end]))
        start = end
    return passed + list(gate.finish())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("rate", "size", "period"), [(50, 1, 1), (50, 1, 25), (82, 7, 1), (82, 7, 5)]
)
def test_a_cycle_is_held_back_and_dropped_only_if_it_lasts(rate, size, period, seed):
    speech, cycle = list(range(100, 100 + 30 * size)), list(range(period * size))
    pause = (cycle * 200)[: int(2 * rate / size) * size]
    natural = speech + pause + speech[::-1] + pause
    assert feed_in_groups(RepetitionFilter(rate, size), natural, seed, size) == natural

    gate = RepetitionFilter(rate, size)
    assert feed_in_groups(gate, speech + cycle * 200 + speech, seed, size) == speech + cycle
    assert gate.is_stuck and gate.num_passed == len(speech + cycle)


def test_codes_that_repeat_nothing_pass_at_once():
    gate = RepetitionFilter(50, 1)
    assert [gate.feed([code]) for code in (1, 2, 2, 2, 3)] == [[1], [2], [], [], [2, 2, 3]]


@pytest.mark.parametrize("seed", range(5))
def test_a_silence_is_held_back_and_dropped_only_if_it_lasts(seed):
    sound, hiss = np.full(RATE, 0.2, np.float32), np.full(10 * RATE, -0.004, np.float32)
    natural = np.concatenate([hiss[: 2 * RATE], sound, hiss[: 2 * RATE], sound, hiss[: 2 * RATE]])
    assert np.array_equal(feed_in_groups(SilenceFilter(RATE), natural, seed), natural)

    gate, stuck = SilenceFilter(RATE), np.concatenate([sound, hiss[: 3 * RATE], sound])
    assert np.array_equal(feed_in_groups(gate, stuck, seed), stuck[: RATE + 300])
    assert gate.is_stuck and gate.sound_s == 1


PAUSING = [*utterance(9)[:-1], *semantic_ids([7] * 95), *utterance(9)]
# Three alike, so that it does not matter which take is the first to be heard.
SEQUENCES = [STUCK, utterance(9), *[utterance()[:-1] + STUCK] * 3, utterance(20), PAUSING]


@pytest.fixture(scope="module")
def router(module_cluster):
    worker = replay_speech_worker(module_cluster, SEQUENCES, step_s=0.01, tokens_per_step=20)
    return add_reference_voice(module_cluster.router([worker], "--lookahead", 67))


def test_a_sentence_that_is_stuck_from_the_start_is_tried_again(router):
    assert_same_waveform(speak(router, seed=0), waveform(9))


def test_a_natural_pause_is_played_whole(router):
    assert len(speak(router, seed=6)) == (9 + 95 + 9) * 320


def test_a_sentence_that_was_said_ends_where_it_got_stuck(router):
    def num_stuck():
        text = get(router, "/metrics").body.decode()
        return metric(text, "tokenwire_stuck_sentences_total", model="spark")

    before = num_stuck()
    samples = speak(router, input="All of this gets said.", seed=2)
    assert len(samples) == (160 + 3) * 320
    assert_same_waveform(samples[: 90 * 320], waveform(160)[: 90 * 320])
    router.find_in_log(r"Segment 1 of \w+ got stuck")
    wait_until(lambda: num_stuck() == before + 1)


def test_a_sentence_that_is_cut_off_is_a_failure(router):
    body = speech_body(input="This takes far longer than three seconds to say " * 2, seed=2)
    assert (
        "got stuck after 3.3 s" in call(router, SPEECH, body | {"stream": False}).error["message"]
    )


def test_events_of_whole_sentences_get_every_retry(router):
    events = call(router, SPEECH, speech_body(seed=3, stream_format="sse", stream=False)).events
    assert_same_waveform(from_pcm(audio_of(events)), waveform(20))
