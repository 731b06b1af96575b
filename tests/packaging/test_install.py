"""The base install, used from outside the checkout."""

import json
import subprocess

import pytest

from tests.support.clients import HELLO, get, sdk
from tests.support.installs import ROOT, VERSION, Environment, run
from tests.support.processes import Router, program, text_model_folder
from tests.support.text import SAMPLE, encode
from tokenwire_router.api.http.playground import FILES_BY_PATH

pytestmark = [pytest.mark.external, pytest.mark.package]


def build_wheel(folder):
    run(program("pip"), "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, module_cluster):
    """The git URL installs the last commit, so it also finds a file that was never added."""
    folder = module_cluster.folder / request.param
    source = build_wheel(folder) if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    environment = Environment(folder / "venv")
    environment.pip_install("--constraint", ROOT / "constraints.txt", source)
    return environment.programs


@pytest.fixture(autouse=True)
def outside_the_checkout(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def test_it_serves_a_request_and_the_playground(programs, cluster):
    replay = cluster.folder / "replay.json"
    replay.write_text(json.dumps({"sequences": [encode(SAMPLE)], "step_s": 0}))
    flags = ["--engine", "replay", "--model", text_model_folder(), "--port", 0]
    env = {"TOKENWIRE_REPLAY": str(replay), "TOKENWIRE_SERVED_NAME": "replay"}
    router = cluster.start([programs / "tokenwire", "serve", *flags], Router, env)

    reply = sdk(router).chat.completions.create(model="replay", messages=HELLO)
    assert reply.choices[0].message.content == SAMPLE
    assert "is ready" in run(programs / "tokenwire", "status", "--url", router.address)
    for path, file in FILES_BY_PATH.items():
        assert get(router, path).body == file.read_bytes()


def test_every_command_knows_its_version(programs):
    for name in ("tokenwire", "tokenwire-router", "tokenwire-worker"):
        assert run(programs / name, "--version").split()[-1] == VERSION


def test_vllm_would_find_the_plugin(programs):
    code = (
        "from importlib import metadata, util\n"
        "[plugin] = metadata.entry_points(group='vllm.general_plugins')\n"
        "print(plugin.name, util.find_spec(plugin.module).name)"
    )
    assert run(programs / "python", "-c", code).split() == [
        "tokenwire",
        "tokenwire_worker.vllm_plugin",
    ]


def test_a_missing_extra_is_named(programs):
    command = [programs / "tokenwire-worker", "--model", text_model_folder(), "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "pip install '.[transformers]'" in result.stderr.splitlines()[-1]
