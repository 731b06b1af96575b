import json
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from jsonschema import Draft202012Validator

from tests.engines.workers import start_worker
from tests.support.agents import agent_worker
from tests.support.chat_models import CHAT_MODELS
from tests.support.processes import TEXT_MODEL, Cluster, free_port
from tests.support.replies import ANSWER, END_OF_TURN, LONG_ANSWER, SENTENCEPIECE_ANSWER
from tests.support.speech import add_reference_voice, replay_speech_worker, utterance
from tests.support.text import byte_fallback_tokenizer, encode, write_model


@pytest.fixture(scope="package")
def workers():
    """Replay workers by the name of their model. Seed 1 picks the long answer."""
    sequences = [[*encode(ANSWER), END_OF_TURN], encode(LONG_ANSWER)]
    pieces = byte_fallback_tokenizer().encode(SENTENCEPIECE_ANSWER, add_special_tokens=False).ids
    with Cluster() as cluster:
        small_model = write_model(cluster.folder / "pieces", byte_fallback_tokenizer())
        yield {
            "replay": cluster.replay_worker(sequences, step_s=0.002),
            "slow-start": cluster.replay_worker(
                sequences, name="slow-start", prefill_s=3, step_s=0.002
            ),
            "never-starts": cluster.replay_worker(sequences, name="never-starts", prefill_s=3600),
            "pieces": cluster.replay_worker([pieces], model=small_model, name="pieces", step_s=0),
            "hermes": agent_worker(cluster, "hermes", step_s=0),
            "llama3": agent_worker(cluster, "llama3", step_s=0, tokens_per_step=3),
            "mistral": agent_worker(cluster, "mistral", step_s=0, tokens_per_step=7),
            "own": agent_worker(cluster, "own", step_s=0, tokens_per_step=500),
        }


@pytest.fixture(scope="package")
def router(workers):
    with Cluster() as cluster:
        yield cluster.router(workers.values(), "--heartbeat-interval", 0.2)


@pytest.fixture(scope="package")
def speaking_router(workers):
    """One that can serve every route."""
    with Cluster() as cluster:
        speaker = replay_speech_worker(cluster, [utterance(20)], step_s=0)
        yield add_reference_voice(cluster.router([workers["hermes"], speaker]))


class RealModel:
    """The text model's weights on the engine under test, with a chat template for tools."""

    def __init__(self, cluster):
        self._cluster, self._port = cluster, free_port()
        self._folder = CHAT_MODELS["hermes"].write(cluster.folder / "real")
        original = Path(snapshot_download(TEXT_MODEL, allow_patterns=["*.json", "*.safetensors"]))
        for name in ("config.json", "model.safetensors"):
            (self._folder / name).unlink(missing_ok=True)
            (self._folder / name).symlink_to(original / name)
        (self._folder / "generation_config.json").write_text(json.dumps({"top_k": 1}))
        self.start_worker()
        # A whole reply must outlast a restart of the worker, however slow that is.
        flags = ["--failover-timeout", 280, "--whitespace-after", 40]
        self.router = cluster.router([self.worker], *flags)

    def start_worker(self):
        name = ["--served-name", "hermes"]
        self.worker = start_worker(self._cluster, self._folder, *name, port=self._port)


@pytest.fixture(scope="package")
def real():
    with Cluster() as cluster:
        yield RealModel(cluster)


@pytest.fixture(scope="package")
def validate(reference_data):
    """Checks values against one of OpenAI's own schemas."""
    document = json.loads((reference_data / "facts/openai-schemas.json").read_text())
    # One schema is for completions and their chunks, but it forgets that most chunks end nothing.
    completion = document["components"]["schemas"]["CreateCompletionResponse"]["properties"]
    choice = completion["choices"]["items"]["properties"]
    choice["finish_reason"] = {"anyOf": [choice["finish_reason"], {"type": "null"}]}

    def validate(name, *values):
        validator = Draft202012Validator(document | {"$ref": f"#/components/schemas/{name}"})
        assert values
        for value in values:
            validator.validate(value)

    return validate
