"""The examples in the docs, as they stand there."""

import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import pytest

from tests.support.clients import grpc_address
from tests.support.realtime import REPLY

DOCS = Path(__file__).parents[2] / "docs"
SAMPLES_PER_SENTENCE = 50 * 480


def run_example(router, folder, page, language):
    (example,) = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    example = example.replace("127.0.0.1:50050", grpc_address(router))
    example = example.replace("http://127.0.0.1:8000", router.address)
    interpreter = sys.executable if language == "python" else language
    return subprocess.check_output([interpreter, "-c", example], cwd=folder, text=True, timeout=60)


def count_samples(path):
    with wave.open(str(path)) as wav:
        return wav.getnframes()


def test_realtime(router, tmp_path):
    assert run_example(router, tmp_path, "realtime.md", "python") == REPLY
    assert count_samples(tmp_path / "reply.wav") == 3 * SAMPLES_PER_SENTENCE


def test_grpc_from_python(router, tmp_path):
    lines = run_example(router, tmp_path, "grpc-speech.md", "python").splitlines()
    assert lines == ["0.00 to 1.00 s: The museum opens at nine.", "1.00 to 2.00 s: Tours are free."]
    assert count_samples(tmp_path / "speech.wav") == 2 * SAMPLES_PER_SENTENCE


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl(router, tmp_path):
    output = run_example(router, tmp_path, "grpc-speech.md", "bash")
    assert '"text": "The museum opens at nine."' in output and '"audio"' in output
    assert '"name": "alloy"' in output
