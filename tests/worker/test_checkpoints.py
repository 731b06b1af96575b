"""Finding a model on the hub, pinning it, and reading its sizes without an engine."""

import json
import os
import subprocess
import sys

import pytest

from tests.engines.client import Client
from tests.support.processes import program, text_model_folder
from tests.support.spark import spark_checkpoint
from tests.worker.hub import Hub
from tokenwire_common.commands import StartupError
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.replay import ReplayEngine


def model_files(context_length):
    config = {"vocab_size": 49_152, "max_position_embeddings": context_length}
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": (text_model_folder() / "tokenizer.json").read_bytes(),
        "model.safetensors": b"weights for %d" % context_length,
    }


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "home") as hub:
        hub.push("main", model_files(200))
        hub.push("v1", model_files(100))
        yield hub


@pytest.fixture
def script(tmp_path):
    (tmp_path / "replay.json").write_text('{"sequences": [[1]]}')
    return tmp_path / "replay.json"


def run(hub, *command):
    return subprocess.run(command, env=os.environ | hub.environment, capture_output=True, text=True)


def test_a_revision_is_loaded_and_described_as_its_commit(cluster, hub, script):
    flags = ["--engine", "replay", "--replay", script, "--revision", "v1"]
    with Client(cluster.worker("org/model", *flags, env=hub.environment).address) as client:
        assert (client.model.revision, client.model.context_length) == (hub.refs["v1"], 100)


@pytest.mark.slow
def test_serve_passes_the_revision_to_its_worker(cluster, hub, script):
    environment = hub.environment | {"TOKENWIRE_REPLAY": str(script)}
    flags = ["--model", "org/model", "--engine", "replay", "--revision", "v1", "--port", 0]
    flags += ["--voices-dir", cluster.folder]
    assert cluster.start([program("tokenwire"), "serve", *flags], env=environment).address

    snapshots = script.parent.glob("home/hub/models--org--model/snapshots/*")
    assert [snapshot.name for snapshot in snapshots] == [hub.refs["v1"]]


@pytest.mark.slow
def test_a_router_takes_the_codec_from_the_workers_commit(cluster, hub, script):
    spark = spark_checkpoint()
    paths = [path for path in spark.rglob("*") if path.is_file()]
    files = {str(path.relative_to(spark)): path.read_bytes() for path in paths}
    hub.push("v1", files)
    hub.push("main", files | {"BiCodec/model.safetensors": b"broken"})

    flags = ["--engine", "replay", "--replay", script, "--revision", "v1"]
    worker = cluster.worker("org/speech", *flags, env=hub.environment)
    cluster.router([worker], env=hub.environment).wait_ready()

    codecs = script.parent.glob("home/hub/*/snapshots/*/BiCodec")
    assert [codec.parent.name for codec in codecs] == [hub.refs["v1"]]


def test_the_weights_are_those_of_the_first_commit_though_the_branch_moves(hub):
    hub.after_lookup = lambda: hub.push("main", model_files(300))
    code = (
        "from tokenwire_worker.checkpoint import Checkpoint\n"
        "print((Checkpoint('org/model').fetch_weights() / 'model.safetensors').read_text())"
    )
    result = run(hub, sys.executable, "-c", code)
    assert result.stdout == "weights for 200\n", result.stderr


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["org/gated"], ["is a gated model", "Ask for access", "HF_TOKEN"]),
        (["org/private"], ["no such model", "HF_TOKEN"]),
        (["org/model", "--revision", "v9"], ["no branch, tag or commit 'v9'"]),
    ],
    ids=["gated", "private", "revision"],
)
def test_a_refusal_by_the_hub_says_what_to_do(hub, flags, advice):
    result = run(hub, program("tokenwire-worker"), "--port", "0", "--model", *flags)
    last_line = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(words in last_line for words in advice), last_line


def test_a_folder_has_no_revisions():
    with pytest.raises(StartupError, match="is a folder"):
        Checkpoint(str(text_model_folder()), revision="v1")


ADAPTER = {"adapter_config.json": b'{"peft_type": "LORA"}', "adapter_model.safetensors": b""}


@pytest.mark.parametrize("subfolder", ["", "LLM"])
@pytest.mark.parametrize("has_base", [False, True])
def test_a_folder_with_an_adapter_is_refused_by_name(tmp_path, subfolder, has_base):
    (tmp_path / subfolder).mkdir(exist_ok=True)
    for name, data in (ADAPTER | (model_files(100) if has_base else {})).items():
        (tmp_path / subfolder / name).write_bytes(data)
    with pytest.raises(StartupError, match=r"adapter_config\.json.*--lora NAME="):
        Checkpoint(str(tmp_path))


@pytest.mark.parametrize("engine", ["vllm", "transformers"])
def test_an_adapter_on_the_hub_is_refused_before_either_engine_loads(hub, engine):
    hub.push("main", model_files(100) | ADAPTER)
    flags = ["--port", "0", "--model", "org/model", "--engine", engine]
    result = run(hub, program("tokenwire-worker"), *flags)
    assert result.returncode == 1 and "adapter_config.json" in result.stderr.splitlines()[-1]


SIZES = {"vocab_size": 500, "max_position_embeddings": 64, "eos_token_id": 7}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"text_config": SIZES, "eos_token_id": [1, 106]}, (500, 64, [1, 7, 106])),
        ({"llm_config": SIZES}, (500, 64, [7])),
        ({"thinker_config": {"text_config": SIZES}}, (500, 64, [7])),
        ({"text_config": {"hidden_size": 8}, "eos_token_id": 1}, (1 << 20, 1 << 17, [1])),
    ],
    ids=["text_config", "llm_config", "thinker_config", "left to the class"],
)
def test_the_replay_engine_takes_any_layout_of_config(tmp_path, script, config, expected):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text("{}")
    model = ReplayEngine(Checkpoint(str(tmp_path)), script).model
    assert (model.vocab_size, model.context_length, model.end_token_ids) == expected
