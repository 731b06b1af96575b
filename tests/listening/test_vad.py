"""The voice detector, against its makers' own model."""

import subprocess
import sys
import wave
from importlib.metadata import distribution
from itertools import pairwise

import numpy as np
import pytest

from tokenwire_router.listening.vad import FRAME_SAMPLES, VoiceDetector, feed_together


@pytest.fixture(scope="module")
def clips(reference_data):
    def read(name):
        with wave.open(str(reference_data / "recordings" / name)) as file:
            return np.frombuffer(file.readframes(file.getnframes()), np.int16)

    return [read(name) for name in ("jfk.wav", "austen-0880.wav", "austen-0870.wav")]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_probabilities_are_those_of_the_makers_model(clips):
    import torch

    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
    model = torch.jit.load(str(path))
    for clip in clips:
        detector = VoiceDetector()
        ours = np.concatenate([detector.feed(clip), detector.finish()])
        theirs = model.audio_forward(torch.from_numpy(clip / np.float32(32768))[None], 16_000)
        np.testing.assert_allclose(ours, theirs[0].detach().numpy(), atol=1e-4)
        assert ours.min() < 0.1 and ours.max() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_any_split_in_any_company_gives_the_same_probabilities(clips, seed):
    random = np.random.default_rng(seed)
    cuts = [[0, *np.sort(random.integers(0, len(clip), 60)), len(clip)] for clip in clips]
    pieces = [[clip[a:b] for a, b in pairwise(own)] for clip, own in zip(clips, cuts, strict=True)]
    detectors = [VoiceDetector() for _ in clips]

    batches = [feed_together(detectors, batch) for batch in zip(*pieces, strict=True)]

    for clip, own in zip(clips, zip(*batches, strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(own), VoiceDetector().feed(clip), atol=1e-4)


@pytest.mark.parametrize("loudness", [0, 30, 3000])
def test_noise_is_not_speech(loudness):
    noise = np.random.default_rng(0).normal(0, loudness, 300 * FRAME_SAMPLES).astype(np.int16)
    assert VoiceDetector().feed(noise).max() < 0.35


def test_quiet_speech_is_heard_after_a_long_silence(clips):
    hiss = np.random.default_rng(0).normal(0, 10, 2000 * FRAME_SAMPLES).astype(np.int16)
    detector = VoiceDetector()
    detector.feed(hiss)
    assert (detector.feed(clips[1] // 8) > 0.5).mean() > 0.7


def test_the_detector_imports_no_torch():
    code = "from tokenwire_router.listening.vad import load_model; load_model(); import sys;"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
