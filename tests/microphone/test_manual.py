"""The examples of listening in the docs."""

import pytest

from tests.support.audio import from_pcm, to_wav
from tests.support.manual import run_example
from tests.support.microphone import QUESTION, voice
from tests.support.realtime import REPLY


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "question.wav").write_bytes(to_wav(from_pcm(voice()), 24_000))
    return tmp_path


def test_realtime(router, folder):
    output = run_example(router, folder, "realtime.md", "python", 1)
    assert output == f"You: {QUESTION}\nModel: {REPLY}\n"


def test_grpc(router, folder):
    output = run_example(router, folder, "grpc-speech.md", "python", 1)
    assert output == f"0.0 to 1.0 s: {QUESTION}\n"
