"""Real lm-eval gets the same log-likelihoods from a router as from its own `hf` backend."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from tests.support.processes import TEXT_MODEL

PYTHON = Path(__file__).parents[2] / ".venv-lm-eval/bin/python"
LOCAL = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON.exists(), reason="`make .venv-lm-eval/installed` installs it")
def test_a_multiple_choice_task_is_scored_as_by_transformers(cluster, text_worker):
    folder = snapshot_download(TEXT_MODEL, allow_patterns=["*.json", "*.safetensors"])
    router = cluster.router([text_worker])
    command = [PYTHON, "-P", Path(__file__).with_name("run_lm_eval.py"), folder, TEXT_MODEL]
    output = subprocess.check_output([*command, router.address], env=os.environ | LOCAL)
    found = json.loads(output.splitlines()[-1])

    (own, own_greedy), (served, greedy) = (zip(*found[key], strict=True) for key in found)
    assert len(own) == 12 and served == pytest.approx(own, abs=1e-3)
    assert greedy == own_greedy and set(greedy) == {True, False}
