"""The Codex CLI, told only where the router is and about one MCP server."""

import json

import pytest

from tests.clients.agents.stage import (
    ANSWER,
    CLIENTS_PYTHON,
    HERE,
    IDLE_LIMIT_S,
    RESULT,
    THOUGHT,
    TOPIC,
)

pytestmark = [pytest.mark.external, pytest.mark.clients]

CODEX = HERE.parent / "node_modules/.bin/codex"
PICTURE = HERE.parents[2] / "docs/images/router.png"

CONFIG = """
model = "{model}"
model_provider = "tokenwire"
check_for_update_on_startup = false
show_raw_agent_reasoning = true
analytics.enabled = false
feedback.enabled = false

[mcp_servers.notes]
command = "{python}"
args = ["{server}", "{result}"]
required = true
startup_timeout_sec = 120

[model_providers.tokenwire]
name = "tokenwire"
base_url = "{url}/v1"
env_key = "TOKENWIRE_API_KEY"
"""


def run_codex(stage, home, task, provider_settings="", flags=()):
    server = HERE / "notes_server.py"
    config = CONFIG.format(
        model=stage.xml.name, url=stage.url, python=CLIENTS_PYTHON, server=server, result=RESULT
    )
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(config + provider_settings)
    command = [CODEX, "exec", *flags, "--json", "--skip-git-repo-check", task]
    output = stage.run(command, home, TOKENWIRE_API_KEY="the-key")

    events = [json.loads(line) for line in output.splitlines()]
    items = {e["item"]["type"]: e["item"] for e in events if e["type"] == "item.completed"}
    assert events[-1]["type"] == "turn.completed", output
    assert "error" not in [event["type"] for event in events], output  # as for a reconnection
    call = items["mcp_tool_call"]
    assert (call["server"], call["tool"], call["status"]) == ("notes", "look_up", "completed")
    assert call["arguments"] == {"topic": TOPIC}
    assert items["agent_message"]["text"] == ANSWER
    assert items["reasoning"]["text"] == THOUGHT and output.count(THOUGHT) == 2  # once a request


def test_a_tool_turn_whose_worker_is_killed_in_the_call(stage, tmp_path):
    run_codex(stage, tmp_path, "TASK-KILL")
    stage.xml.check_tool_turn("TASK-KILL", was_killed=True)
    assert "An image was left out" in stage.xml.requests_with("TASK-KILL")[-1]["prompt"]


def test_a_tool_turn_whose_prefill_outlasts_the_idle_limit(stage, tmp_path):
    run_codex(stage, tmp_path, "TASK-WAIT", f"stream_idle_timeout_ms = {IDLE_LIMIT_S * 1000}")
    stage.xml.check_tool_turn("TASK-WAIT")


def test_a_tool_turn_goes_on_after_a_pasted_image(stage, tmp_path):
    run_codex(stage, tmp_path, "TASK-IMAGE", flags=["--image", PICTURE])
    stage.xml.check_tool_turn("TASK-IMAGE")
    assert "An image was left out" in stage.xml.requests_with("TASK-IMAGE")[0]["prompt"]
