"""`make test-livekit`: LiveKit's OpenAI plugin needs only the base URL."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import soxr

from tests.support.audio import from_pcm, pitch_hz, snr_db
from tests.support.clients import call
from tests.support.speech import REFERENCE_VOICE, VOICES, replay_speech_worker, utterance, waveform

pytestmark = [pytest.mark.external, pytest.mark.livekit]

PYTHON = Path(__file__).parents[2] / ".venv-livekit" / "bin" / "python"
CLIENT = Path(__file__).with_name("livekit_client.py")

TEXT = "This is the first sentence. This is the second one."
WHOLE = [f",,{TEXT}"]  # the plugin's defaults
FORMATS = ("mp3", "opus", "aac", "flac", "wav", "pcm")  # OpenAI's, which are all that it asks for
WHOLE += [f"{model},{name},{TEXT}" for model in ("tts-1", "gpt-4o-mini-tts") for name in FORMATS]
# The replayed tokens overrun the budget of so short a text.
CUT_OFF = ["tts-1,mp3,A", "gpt-4o-mini-tts,mp3,A"]
NUM_TOKENS = 320
# LiveKit opens files with FFmpeg's `nobuffer` flag, which throws the first packet away. In MP3 and
# AAC that holds only the encoder's delay.
DROPPED_AT_START = {"opus": 480, "flac": 480}


@pytest.fixture(scope="module")
def heard(module_cluster):
    sequence = utterance()[:-1] + utterance()
    timing = {"prefill_s": 0.2, "step_s": 0.02, "tokens_per_step": 40}
    worker = replay_speech_worker(module_cluster, [sequence], **timing)
    router = module_cluster.router([worker], "--heartbeat-interval", 0.05)
    call(router, VOICES, {"name": "ash", "global_codes": REFERENCE_VOICE})
    folder = module_cluster.folder
    subprocess.run([PYTHON, CLIENT, router.address + "/v1", folder, *WHOLE, *CUT_OFF], check=True)
    return folder


@pytest.mark.parametrize("request_line", WHOLE)
def test_the_plugin_gets_whole_audio(heard, request_line):
    samples = from_pcm((heard / request_line).read_bytes())
    expected = 2 * NUM_TOKENS * 480 - DROPPED_AT_START.get(request_line.split(",")[1], 0)
    assert 0 <= len(samples) - expected < 0.1 * 24_000
    hum_hz = pitch_hz(soxr.resample(waveform(160), 16_000, 24_000), 24_000)
    assert pitch_hz(samples, 24_000) == pytest.approx(hum_hz, abs=2)


def test_flac_lacks_only_its_first_packet(heard):
    flac, pcm = (from_pcm((heard / f"tts-1,{n},{TEXT}").read_bytes()) for n in ("flac", "pcm"))
    # LiveKit may mark the end with 10 ms of silence of its own.
    assert (
        snr_db(np.trim_zeros(flac, "b"), np.trim_zeros(pcm, "b")[DROPPED_AT_START["flac"] :]) > 60
    )


@pytest.mark.parametrize("request_line", CUT_OFF)
def test_the_plugin_does_not_take_cut_off_audio_for_success(heard, request_line):
    assert not (heard / request_line).exists()
