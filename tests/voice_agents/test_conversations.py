"""`make test-voice-agents`: a recorded person talks with agents of three frameworks.

Whisper is real. The text model is replayed, and replies only to the words that were really said.
"""

import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.audio import ffmpeg
from tests.support.clients import engine_load, sdk
from tests.support.microphone import silence
from tests.support.processes import wait_until
from tests.support.realtime import ENDLESS, MODEL, add_voices, speech_worker, text_worker
from tests.support.recordings import word_error_rate
from tests.support.replies import END_OF_TURN
from tests.support.whisper import WHISPER_MODEL

pytestmark = [pytest.mark.external, pytest.mark.voice_agents]

HERE = Path(__file__).parent
# Each remark's recording, the second at which it begins there, its words, and the reply to it.
REMARKS = {
    "opening": ("austen-0880.wav", 0, "he was not an ill disposed young man", ENDLESS),
    "aside": (
        "austen-0920.wav",
        2.45,
        "he might have been made still more respectable than he was",
        "Perhaps he might have been.",
    ),
    "date": ("ljspeech-LJ002-0020.wav", 0, "in 1813", "That was a long time ago."),
}
INTERRUPTING = ("opening", "aside")
# Each kind of agent's environment, program and remarks.
AGENTS = {
    "STT": ("livekit", "livekit_agent.py", INTERRUPTING),
    "OpenAISTTService": ("pipecat", "pipecat_agent.py", INTERRUPTING),
    "STT-use_realtime": ("livekit", "livekit_agent.py", INTERRUPTING),
    "OpenAIRealtimeSTTService": ("pipecat", "pipecat_agent.py", INTERRUPTING),
    "RealtimeModel": ("livekit", "livekit_agent.py", INTERRUPTING),
    "OpenAIRealtimeLLMService": ("pipecat", "pipecat_agent.py", INTERRUPTING),
    "RealtimeRunner": ("clients", "openai_agent.py", INTERRUPTING),
    "live": ("clients", "openai_agent.py", ("aside", "date")),
    "recorded": ("clients", "openai_agent.py", ("aside",)),
}
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1", "DO_NOT_TRACK": "1"}


@pytest.fixture(scope="module")
def remarks(reference_data, module_cluster):
    """The folder that has each one as 24 kHz PCM."""
    for name, (file, start_s, *_) in REMARKS.items():
        recording = (reference_data / "recordings" / file).read_bytes()
        pcm = ffmpeg(recording, "-ss", start_s, "-ar", 24_000, "-f", "s16le")
        (module_cluster.folder / name).write_bytes(pcm)
    return module_cluster.folder


@pytest.fixture(scope="module")
def workers(remarks, module_cluster):
    replies = [
        {
            "prompt_end": MODEL.encode(f" {last_word}{mark}<|im_end|>\n<|im_start|>assistant\n"),
            "sequence": [*MODEL.encode(reply), END_OF_TURN],
        }
        for *_, words, reply in REMARKS.values()
        for last_word in words.split()[-1:]
        for mark in (".", ",", "")
    ]
    return [
        module_cluster.worker(WHISPER_MODEL, env={"OMP_NUM_THREADS": "1"}),
        text_worker(module_cluster, replies=[*replies, {"sequence": [END_OF_TURN]}], step_s=0.1),
        speech_worker(module_cluster, step_s=0),
    ]


@pytest.fixture(scope="module")
def router(module_cluster, workers):
    router = module_cluster.router(workers, "--api-key", "secret")
    yield add_voices(router, {"Authorization": "Bearer secret"}, ("alloy", "ash", "marin"))
    assert "Traceback" not in router.log, router.log
    wait_until(lambda: not any(map(engine_load, workers)), what="the interrupted replies to stop")


@pytest.fixture(scope="module")
def conversation(router, remarks):
    """Gives an agent's history. They are held in real time, so all begin at the first use."""
    url = router.address + "/v1"
    env = os.environ | QUIET | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "secret"}

    def converse(kind):
        environment, program, said = AGENTS[kind]
        python = HERE.parents[1] / f".venv-{environment}/bin/python"
        command = [python, HERE / program, kind, url, *said]
        done = subprocess.run(command, cwd=remarks, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    with ThreadPoolExecutor(3) as threads:
        histories = {kind: threads.submit(converse, kind) for kind in AGENTS}
        yield lambda kind: histories[kind].result()


def texts_of(role, history):
    return [text for speaker, text in history if speaker == role]


def assert_heard(history, *names):
    said, heard = (REMARKS[name][2] for name in names), texts_of("user", history)
    assert word_error_rate([" ".join(said)], [" ".join(heard)]) < 0.15, history


@pytest.mark.parametrize("kind", [kind for kind in AGENTS if AGENTS[kind][2] == INTERRUPTING])
def test_a_spoken_turn_is_answered_and_the_answer_interrupted(conversation, kind):
    history = conversation(kind)
    interrupted, answer = texts_of("assistant", history)
    assert ENDLESS.startswith(interrupted) and 0 < len(interrupted) < len(ENDLESS) / 10
    assert answer == REMARKS["aside"][3]
    if kind != "OpenAIRealtimeLLMService":  # which by default asks for no transcripts
        assert_heard(history, *INTERRUPTING)


@pytest.mark.parametrize("kind", ["live", "recorded"])
def test_the_voice_pipeline_which_cannot_be_interrupted(conversation, kind):
    history, said = conversation(kind), AGENTS[kind][2]
    assert_heard(history, *said)
    assert texts_of("assistant", history) == [REMARKS[name][3] for name in said]


def test_the_openai_sdk_speaks_and_interrupts(router, remarks):
    def say(name):
        pcm = (remarks / name).read_bytes() + silence(1)
        talk.input_audio_buffer.append(audio=base64.b64encode(pcm).decode())

    def until(kind):
        for event in talk:
            assert event.type != "error", event
            if event.type == kind:
                return event
        raise AssertionError("The session closed.")

    with sdk(router, api_key="secret").realtime.connect(model="gpt-realtime") as talk:
        say("opening")
        until("response.output_audio.delta")
        say("aside")
        assert until("response.done").response.status_details.reason == "turn_detected"
        (answer,) = until("response.done").response.output
    assert answer.content[0].transcript == REMARKS["aside"][3]
