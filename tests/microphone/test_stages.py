"""The plain stages of live listening: the raw decoder, the turn detector and the semantic rule."""

import random
from itertools import pairwise

import numpy as np
import pytest

from tests.support.audio import ffmpeg, from_pcm, snr_db, tone
from tokenwire_router.audio.raw import RawDecoder
from tokenwire_router.listening.turns import FRAME_MS, Cue, TurnDetector, TurnRules
from tokenwire_router.listening.unfinished import sounds_unfinished

RATES = [8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000]


def resample(samples, rate):
    pcm = np.rint(samples * 32768).astype("<i2").tobytes()
    return from_pcm(RawDecoder("pcm_s16le", rate, 16_000).feed(pcm))


@pytest.mark.parametrize("rate", RATES)
def test_resampling_keeps_the_band_of_speech(rate):
    delay = 0 if rate == 16_000 else 16
    for hertz in (200, 1000, 2700):
        ours, exact = resample(tone(1, hertz, rate), rate), tone(1, hertz)
        assert len(ours) == 16_000
        assert snr_db(ours[100 + delay :], exact[100 : 16_000 - delay]) > 40


@pytest.mark.parametrize("rate", RATES[2:])
def test_what_lies_above_the_new_band_does_not_fold_into_it(rate):
    assert np.abs(resample(tone(1, 9500, rate), rate)[100:]).max() < 0.3 / 100


@pytest.mark.parametrize(("codec", "container"), [("pcm_mulaw", "mulaw"), ("pcm_alaw", "alaw")])
def test_g711_is_decoded_as_ffmpeg_does(codec, container):
    data = bytes(range(256))
    theirs = ffmpeg(data, "-f", "s16le", input_flags=("-f", container, "-ar", 8000))
    assert RawDecoder(codec, 8000, 8000).feed(data) == theirs


@pytest.mark.parametrize("rate", RATES)
def test_any_split_of_the_bytes_gives_the_same_samples(rate):
    dice = random.Random(rate)
    data = dice.randbytes(20_000)
    cuts = [0, 0, 1, *sorted(dice.sample(range(1, len(data)), 200)), len(data)]
    decoder = RawDecoder("pcm_s16le", rate, 16_000)
    split = b"".join(decoder.feed(data[a:b]) for a, b in pairwise(cuts))
    assert split == RawDecoder("pcm_s16le", rate, 16_000).feed(data)


def cues(frames, **rules):
    """Each digit is a frame's probability in tenths. Gives each cue with its frame."""
    detector = TurnDetector(TurnRules(**rules))
    found = [(detector.feed(int(digit) / 10), index) for index, digit in enumerate(frames)]
    return [(cue.name, index) for cue, index in found if cue]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("0090090444", []),
        ("09944449", [("STARTED", 2)]),
        ("9900900044", [("STARTED", 1), ("PAUSED", 7)]),
        ("990009", [("STARTED", 1), ("PAUSED", 4), ("RESUMED", 5)]),
        ("99" + "0" * 20, [("STARTED", 1), ("PAUSED", 4), ("STOPPED", 1 + 512 // FRAME_MS)]),
    ],
    ids=["clicks", "soft speech", "short gaps", "a pause", "a silence"],
)
def test_cues(frames, expected):
    assert cues(frames) == expected


def test_even_with_no_silence_asked_for_a_turn_pauses_before_it_stops():
    assert cues("990000", silence_duration_ms=0) == [("STARTED", 1), ("PAUSED", 4), ("STOPPED", 5)]


def test_finishing_stops_only_a_turn_that_is_under_way():
    detector = TurnDetector(TurnRules())
    assert [detector.feed(1), detector.feed(1)] == [None, Cue.STARTED]
    assert [detector.finish(), detector.finish()] == [Cue.STOPPED, None]


@pytest.mark.parametrize(
    "text",
    ["I was thinking...", "First of all,", "Book a table and.", "So, um.", "I want to", "我想，"],
)
def test_unfinished(text):
    assert sounds_unfinished(text, "en")


@pytest.mark.parametrize(
    "text",
    ["", "Yes", "I'd love to.", "What is it for?", "Plan A.", "The band.", "Tea or?", "Stop!"],
)
def test_finished(text):
    assert not sounds_unfinished(text, "en")


def test_the_lists_of_words_are_for_english_alone():
    assert not sounds_unfinished("Il y en a.", "fr")
