"""Cutting a recording at its pauses, and finding what is left after a timestamp."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.audio import chunked
from tokenwire_router.listening.parts import PartCutter
from tokenwire_router.listening.vad import FRAME_SAMPLES

WINDOW_SAMPLES = 480_000
FRAME_S = 0.032


def recording(*lengths):
    """Frames of silence and of speech by turns. Each sample holds the number of its frame."""
    probabilities = np.repeat(np.arange(len(lengths)) % 2 * np.float32(0.9), lengths)
    return np.arange(len(probabilities), dtype=np.int16).repeat(FRAME_SAMPLES), probabilities


def cut(samples, probabilities, sizes=(10**6,)):
    cutter = PartCutter(WINDOW_SAMPLES, 0.5)
    frames = chunked(samples.reshape(-1, FRAME_SAMPLES), sizes)
    pieces = zip(frames, chunked(probabilities, sizes), strict=True)
    return [part for s, p in pieces for part in cutter.feed(s.ravel(), p)] + cutter.finish()


def frames_of(part):
    return part.samples[::FRAME_SAMPLES].tolist()


@settings(max_examples=60)
@given(
    st.lists(st.integers(12, 60) | st.integers(12, 1500), min_size=1, max_size=14),
    st.lists(st.integers(20, 2000), min_size=1, max_size=4),
)
def test_all_speech_is_in_one_part_however_the_input_is_split(lengths, sizes):
    samples, probabilities = recording(*lengths)
    parts = cut(samples, probabilities)
    assert list(map(frames_of, cut(samples, probabilities, sizes))) == list(map(frames_of, parts))
    taken = [frame for part in parts for frame in frames_of(part)]
    assert taken == sorted(set(taken))
    assert set(np.flatnonzero(probabilities)) <= set(taken)
    for part in parts:
        assert len(part.samples) <= WINDOW_SAMPLES and part.speech_s > 0
        assert part.first_frame == frames_of(part)[0]


def test_a_cut_falls_in_the_clearest_pause():
    first, second = cut(*recording(0, 500, 6, 200, 20, 150, 6, 300))
    assert 706 < len(frames_of(first)) == second.first_frame < 726


def test_long_silence_and_clicks_are_left_out():
    parts = cut(*recording(3000, 50, 200, 3, 200, 50, 3000))
    assert [(p.first_frame, len(p.probabilities)) for p in parts] == [(2984, 82), (3437, 82)]


def test_a_short_clip_is_left_whole():
    samples, probabilities = recording(8, 80, 30, 80, 8)
    (part,) = cut(samples, probabilities)
    np.testing.assert_array_equal(part.samples, samples)


@pytest.mark.parametrize(
    ("timestamp", "next_frame"),
    [(50, 50), (80, 124), (100, 124), (150, 124), (200, 200), (220, None), (900, None)],
)
def test_a_rough_timestamp_is_moved_to_its_pause(timestamp, next_frame):
    (part,) = cut(*recording(0, 100, 40, 100, 10))
    rest = part.after(timestamp * FRAME_S)
    assert (rest and frames_of(rest)[0]) == (rest and rest.first_frame) == next_frame


def test_a_short_word_after_the_timestamp_is_not_taken_for_its_error():
    (part,) = cut(*recording(0, 100, 6, 14, 10))
    assert part.after(100 * FRAME_S).speech == [(6, 20)]
