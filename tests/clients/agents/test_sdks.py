"""Anthropic's SDK and OpenAI's Agents SDK. Each program makes its own assertions too."""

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


def run_program(stage, home, name, *arguments):
    scene = {"url": stage.url, "model": stage.hermes.name, "idleLimit": IDLE_LIMIT_S}
    scene |= {"thought": THOUGHT, "topic": TOPIC, "result": RESULT, "answer": ANSWER}
    command = [CLIENTS_PYTHON, HERE / name, *arguments]
    stage.run(command, home, SCENE=json.dumps(scene), OPENAI_AGENTS_DISABLE_TRACING="1")


@pytest.mark.parametrize("task", ["TASK-KILL", "TASK-WAIT"])
def test_anthropics_sdk_outlasts_a_killed_worker_and_a_long_prefill(stage, tmp_path, task):
    run_program(stage, tmp_path, "anthropic_loop.py", task)
    stage.hermes.check_tool_turn(task, was_killed=task == "TASK-KILL")


def test_the_agents_sdks_namespaced_and_custom_tools(stage, tmp_path):
    run_program(stage, tmp_path, "agents_sdk_loop.py")
    for task in ("TASK-NAMESPACE", "TASK-CUSTOM"):
        stage.hermes.check_tool_turn(task)
