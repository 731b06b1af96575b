"""The examples in the docs, as they stand there."""

import shutil
import wave

import pytest

from tests.support.manual import run_example
from tests.support.realtime import REPLY

SAMPLES_PER_SENTENCE = 50 * 480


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
