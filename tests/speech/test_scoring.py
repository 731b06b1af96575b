"""`make test-scoring`: the scoring of `make test-speech` passes good speech and fails bad."""

import subprocess

import pytest

from tests.speech.scoring import MAX_WORD_ERROR_RATE, SENTENCES, word_error_rate
from tests.support.audio import play

pytestmark = [pytest.mark.external, pytest.mark.scoring]


def espeak(sentence):
    command = ["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", sentence]
    return play(subprocess.run(command, capture_output=True, check=True).stdout, "wav", 16_000)


def test_clear_speech_passes():
    assert word_error_rate(SENTENCES, espeak) < MAX_WORD_ERROR_RATE


def test_speech_that_is_cut_off_fails():
    def first_half(sentence):
        samples = espeak(sentence)
        return samples[: len(samples) // 2]

    assert word_error_rate(SENTENCES[:3], first_half) > MAX_WORD_ERROR_RATE
