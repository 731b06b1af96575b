"""`tokenwire serve`, `tokenwire-router` and `tokenwire-worker`, as an operator meets them."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from tests.support.adapters import lora_flags, stub_adapter
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import get
from tests.support.processes import Router, program, text_model_folder, wait_until
from tests.support.spark import spark_checkpoint
from tests.support.text import byte_fallback_tokenizer, encode, write_model
from tokenwire_router import cli as router_cli
from tokenwire_router.commands.local import share_of_gpu
from tokenwire_worker import cli as worker_cli

CONFIGURATION = Path(__file__).parents[2] / "docs" / "configuration.md"


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "replay.json"
    path.write_text(json.dumps({"sequences": [encode("Hello there")]}), "utf-16")
    return path


@pytest.fixture
def serving(cluster, script):
    """With the variables that Kubernetes would set for services of these names."""
    env = {
        "TOKENWIRE_REPLAY": str(script),
        "TOKENWIRE_BATCH_SIZE": "1",
        "TOKENWIRE_GRPC_PORT": "tcp://127.0.0.1:1",
        "TOKENWIRE_METRICS_PORT": "tcp://127.0.0.1:1",
    }
    flags = ["--model", text_model_folder(), "--engine", "replay", "--port", 0]
    serve = cluster.start([program("tokenwire"), "serve", *flags], Router, env).wait_ready()
    (worker,) = psutil.Process(serve.process.pid).children()
    return serve, worker


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_serve_prints_a_curl_line_that_works_and_ctrl_c_ends_every_process(serving):
    serve, worker = serving
    curl = serve.find_in_log(r"  (curl .*)\n")[1]
    reply = subprocess.run(curl, shell=True, capture_output=True, text=True).stdout
    assert re.findall(r'"content":"([^"]+)"', reply) == ["Hello", " there"]
    assert "torch" not in Path(f"/proc/{serve.process.pid}/maps").read_text()

    os.killpg(serve.process.pid, signal.SIGINT)
    assert serve.process.wait(30) == 0 and has_ended(worker)
    assert "Traceback" not in serve.log


@pytest.mark.slow
def test_serve_names_a_base_model_and_prints_a_request_that_suits_it(cluster, script):
    tokenizer = byte_fallback_tokenizer()
    model = write_model(cluster.folder / "base", tokenizer, chat_template=None)
    reply_ids = tokenizer.encode("there was", add_special_tokens=False).ids
    script.write_text(json.dumps({"sequences": [reply_ids]}))
    flags = ["--model", model, "--engine", "replay", "--port", 0]
    flags += ["--served-name", "base", "--served-name", "other"]
    flags += lora_flags({"tuned": stub_adapter(cluster.folder / "tuned")})
    env = {"TOKENWIRE_REPLAY": str(script)}
    serve = cluster.start([program("tokenwire"), "serve", *flags], Router, env).wait_ready()

    listed = get(serve, "/v1/models").json()["data"]
    assert [model["id"] for model in listed] == ["base", "other", "tuned"]
    curl = serve.find_in_log(r"  (curl .*)\n")[1]
    reply = subprocess.run(curl, shell=True, capture_output=True, text=True).stdout
    assert "".join(re.findall(r'"text":"([^"]*)"', reply)).strip() == "there was"


def refusal_of(*flags):
    result = CliRunner().invoke(router_cli.tokenwire, ["serve", *flags])
    assert result.exit_code == 2
    return result.output


def test_serve_names_the_variable_for_each_flag_that_only_workers_take():
    def flags_of(command):
        return {param.opts[0] for param in command.params if not getattr(param, "hidden", False)}

    others = flags_of(router_cli.serve) | flags_of(router_cli.router)
    assert set(router_cli.WORKER_ONLY_FLAGS) == flags_of(worker_cli.worker) - others
    assert "set the variable TOKENWIRE_CHAT_TEMPLATE" in refusal_of("--chat-template=my.jinja")


def test_serve_says_where_an_unknown_flag_may_belong():
    assert "go after '--'" in refusal_of("--max-model-len", "512")
    assert "'--served-name'" in refusal_of("--served-model-name", "qwen")


@pytest.mark.slow
def test_serve_passes_on_what_follows_two_dashes(cluster, script):
    flags = ["--model", text_model_folder(), "--engine", "replay", "--port", 0]
    flags += ["--", "--max-model-len", 512]
    env = {"TOKENWIRE_REPLAY": str(script)}
    serve = cluster.start([program("tokenwire"), "serve", *flags], Router, env)
    assert serve.process.wait(60) == 1
    serve.find_in_log("Error: .*vLLM")


@pytest.mark.slow
def test_the_tool_format_flag_of_serve_wins_over_its_variable(cluster, script):
    model = CHAT_MODELS["hermes"].write(cluster.folder / "model")
    env = {"TOKENWIRE_REPLAY": str(script), "TOKENWIRE_TOOL_FORMAT": "mistral"}
    flags = ["--model", model, "--engine", "replay", "--port", 0, "--tool-format", "llama3"]
    serve = cluster.start([program("tokenwire"), "serve", *flags], Router, env).wait_ready()
    assert get(serve, "/v1/workers").json()["data"][0]["dialect"] == "llama3"


@pytest.mark.slow
def test_a_killed_serve_takes_its_worker_along(serving):
    serve, worker = serving
    serve.signal(signal.SIGKILL)
    wait_until(lambda: has_ended(worker))


@pytest.mark.slow
def test_serve_fails_when_its_worker_dies(serving):
    serve, worker = serving
    worker.kill()
    assert serve.process.wait(30) == 1
    serve.find_in_log("Error: The worker for .* ended with status -9")


def test_a_worker_started_in_a_shells_background_stops_at_sigint_while_it_loads(cluster):
    script = cluster.folder / "replay.json"
    os.mkfifo(script)  # the worker loads for as long as nothing is written here
    flags = ["--model", text_model_folder(), "--engine", "replay", "--replay", script, "--port", 0]
    in_background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    worker = cluster.start([*in_background, program("tokenwire-worker"), *flags])
    with script.open("w"):
        worker.signal(signal.SIGINT)
    assert worker.process.wait(30) == 1
    worker.find_in_log("Aborted")


def test_serve_divides_the_gpu_among_workers_and_codecs():
    text, speech = str(text_model_folder()), str(spark_checkpoint())
    assert share_of_gpu([text], 0.9) == pytest.approx(0.9)
    assert share_of_gpu([text, speech], 0.9) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("tokenwire-router --worker 127.0.0.1:1 --port {busy}", "Address already in use"),
        ("tokenwire-router --worker 127.0.0.1:1 --tls-cert {script}", "go together"),
        ("tokenwire-router --worker 127.0.0.1:1 --api-key-file /dev/null", "holds no key"),
        ("tokenwire serve --model ./no/such/model", "is not a folder"),
        ("tokenwire-worker --model {model} --engine replay --replay {script} --port {busy}", "use"),
        ("tokenwire-worker --model {model} --engine replay --replay /dev/null", "replay file"),
        ("tokenwire-worker --model {empty} --port 0", "no config.json"),
    ],
)
def test_a_bad_start_gives_one_clear_line(command, words, script):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        values = {"busy": busy.getsockname()[1], "script": script, "empty": script.parent}
        name, *flags = command.format(model=text_model_folder(), **values).split()
        result = subprocess.run([program(name), *flags], capture_output=True, text=True, timeout=60)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("Error: ") and words in line


def test_the_manual_lists_exactly_the_flags_that_exist():
    commands = (router_cli.router, router_cli.serve, worker_cli.worker)
    options = [p for command in commands for p in command.params if p.param_type_name == "option"]
    flags = {option.opts[0] for option in options if not option.hidden} - {"--version"}
    first_cells = re.findall(r"^\|([^|]*)\|", CONFIGURATION.read_text(), re.MULTILINE)
    assert set(re.findall(r"--[a-z][a-z-]*", " ".join(first_cells))) == flags
