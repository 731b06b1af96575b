"""OpenAI's own clients over the Realtime API. Each program makes its own assertions."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.chat_models import FLAT_TOOLS
from tests.support.clients import sdk
from tests.support.realtime import (
    ANSWERING,
    CALLING,
    CALLS,
    RAMBLING,
    REPLY,
    SENTENCES,
    add_voices,
    message,
    speech_worker,
    text_worker,
)

pytestmark = [pytest.mark.external, pytest.mark.clients]

CLIENTS_PYTHON = Path(__file__).parents[3] / ".venv-clients/bin/python"
AUDIO_BYTES = len(SENTENCES) * 50 * 960


@pytest.fixture(scope="module")
def router(module_cluster):
    workers = [text_worker(module_cluster, step_s=0.01), speech_worker(module_cluster, step_s=0)]
    router = module_cluster.router(workers, "--api-key", "secret")
    yield add_voices(router, {"Authorization": "Bearer secret"})
    assert "Traceback" not in router.log, router.log


def run(router, *command):
    scene = {
        "tools": FLAT_TOOLS,
        "seeds": {"answering": ANSWERING, "calling": CALLING, "rambling": RAMBLING},
        "calls": CALLS,
        "reply": REPLY,
        "audioBytes": AUDIO_BYTES,
    }
    env = {
        "SCENE": json.dumps(scene),
        "OPENAI_BASE_URL": router.address + "/v1",
        "OPENAI_API_KEY": "secret",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    done = subprocess.run(
        command,
        cwd=Path(__file__).parent,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_python_sdk(router):
    def until(kind):
        events = [connection.recv()]
        while events[-1].type != kind:
            assert events[-1].type != "error", events[-1]
            events.append(connection.recv())
        return events

    with sdk(router, api_key="secret").realtime.connect(model="gpt-realtime") as connection:
        connection.session.update(session={"type": "realtime", "tools": FLAT_TOOLS})
        connection.conversation.item.create(item=message("Weather?"))
        connection.response.create(response={"seed": CALLING})
        _, *made = until("response.done")[-1].response.output
        assert [(call.name, json.loads(call.arguments)) for call in made] == CALLS

        for call in made:
            result = {"type": "function_call_output", "call_id": call.call_id, "output": "7"}
            connection.conversation.item.create(item=result)
        connection.response.create()
        events = until("response.done")
        audio = (event.delta for event in events if event.type == "response.output_audio.delta")
        assert len(b"".join(map(base64.b64decode, audio))) == AUDIO_BYTES
        assert events[-1].response.output[0].content[0].transcript == REPLY

        connection.response.create(response={"seed": RAMBLING})
        until("response.output_audio.delta")
        connection.response.cancel()
        assert until("response.done")[-1].response.status == "cancelled"


def test_the_node_sdk(router):
    run(router, "node", "openai_realtime.js")


@pytest.mark.parametrize("program", ["voice_pipeline.py", "realtime_runner.py"])
def test_the_agents_sdk(router, program):
    run(router, CLIENTS_PYTHON, program)
