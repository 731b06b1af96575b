"""Recorded people, OpenAI's SDK and the real whisper-tiny."""

import base64
import re

import jiwer
import pytest

from tests.support.audio import ffmpeg
from tests.support.clients import sdk
from tests.support.microphone import TRANSCRIPTION, silence
from tests.support.processes import Cluster
from tests.support.realtime import REPLY
from tests.support.whisper import WHISPER_MODEL

pytestmark = [pytest.mark.slow, pytest.mark.transformers]

SAID = {
    "austen-0880.wav": "he was not an ill disposed young man",
    "austen-0870.wav": "and mr john dashwood had then leisure to consider how much there might be "
    "prudently in his power to do for them",
    "jfk.wav": "and so my fellow americans ask not what your country can do for you ask what you "
    "can do for your country",
    "librispeech-2412-153948-0000.flac": "if the reader will excuse me i will say nothing of my "
    "antecedents nor of the circumstances which led me to leave my native country the narrative "
    "would be tedious to him and painful to myself",
}


@pytest.fixture(scope="module")
def client(reference_data, writer):
    with Cluster() as cluster:
        yield sdk(cluster.router([cluster.worker(WHISPER_MODEL), writer]))


@pytest.fixture
def recording(reference_data):
    def read(name, container="s16le", rate=24_000):
        data = (reference_data / "recordings" / name).read_bytes()
        return ffmpeg(data, "-f", container, "-ar", rate)

    return read


def converse(client, audio, size=4800, **settings):
    """Gives the transcript of one turn, and the text of its answer."""
    with client.realtime.connect(model="gpt-realtime") as talk:
        heard = {"input": {"transcription": {"model": "gpt-4o-mini-transcribe"}, **settings}}
        talk.session.update(
            session={"type": "realtime", "output_modalities": ["text"], "audio": heard}
        )
        for start in range(0, len(audio), size):
            talk.input_audio_buffer.append(
                audio=base64.b64encode(audio[start : start + size]).decode()
            )
        for event in talk:
            assert event.type not in ("error", f"{TRANSCRIPTION}.failed"), event
            if event.type == f"{TRANSCRIPTION}.completed":
                transcript = event.transcript
            elif event.type == "response.done":
                assert event.response.status == "completed", event
                return transcript, event.response.output[0].content[0].text
    raise AssertionError("The session closed.")


def error_rate(said, heard):
    return jiwer.wer(said, re.sub(r"\W+", " ", heard.lower()).strip())


@pytest.mark.parametrize("detection", ["server_vad", "semantic_vad"])
def test_a_spoken_turn_is_heard_and_answered(client, recording, detection):
    audio = recording("austen-0880.wav") + silence(1)
    heard, answer = converse(client, audio, turn_detection={"type": detection})
    assert error_rate(SAID["austen-0880.wav"], heard) <= 2 / 8, heard
    assert answer == REPLY


def test_a_telephone_call(client, recording):
    audio = recording("austen-0870.wav", "mulaw", 8000) + b"\xff" * 8000
    heard, _ = converse(client, audio, 8000, format={"type": "audio/pcmu"})
    assert error_rate(SAID["austen-0870.wav"], heard) < 0.2, heard


def test_a_turn_of_over_half_a_minute_loses_nothing(client, recording):
    audio = b"".join(map(recording, SAID))
    assert len(audio) > 30 * 48_000
    detection = {"type": "server_vad", "silence_duration_ms": 2000}
    heard, _ = converse(client, audio + silence(3), 1 << 20, turn_detection=detection)
    assert error_rate(" ".join(SAID.values()), heard) < 0.1, heard
