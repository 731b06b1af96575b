"""Clients that live outside the project's environment. Each program makes its own assertions."""

from pathlib import Path

import pytest

pytestmark = [pytest.mark.external, pytest.mark.clients]

LANGCHAIN_PYTHON = Path(__file__).parents[2] / ".venv-clients/bin/python"


def test_the_node_sdk(run_client):
    run_client("node", "openai_sdk.js")


def test_the_vercel_ai_sdk(run_client):
    run_client("node", "ai_sdk.js")


def test_a_langchain_tool_loop(run_client):
    run_client(LANGCHAIN_PYTHON, "langchain_loop.py")
