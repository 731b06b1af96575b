"""`make test-pipecat`: pipecat's OpenAI service speaks, with its default model and voice."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.audio import assert_same_waveform, from_pcm
from tests.support.orpheus import frames, replay_orpheus_worker, sound
from tests.support.snac import snac_checkpoint

pytestmark = [pytest.mark.external, pytest.mark.pipecat]

PYTHON = Path(__file__).parents[2] / ".venv-pipecat" / "bin" / "python"
CLIENT = Path(__file__).with_name("pipecat_client.py")


def test_the_service_gets_every_sample_at_the_rate_that_it_says(cluster):
    worker = replay_orpheus_worker(cluster, [frames(20)], step_s=0.02, tokens_per_step=7)
    router = cluster.router([worker], "--snac", snac_checkpoint())
    heard, sentences = cluster.folder / "heard", ["This is the first.", "This is the second."]

    rates = subprocess.check_output([PYTHON, CLIENT, router.address + "/v1", heard, *sentences])
    assert rates.split() == [b"24000"]
    assert_same_waveform(from_pcm(heard.read_bytes()), np.tile(sound(20), 2))
