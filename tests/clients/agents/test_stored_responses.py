"""Three SDKs hold a conversation by ID: on one router, and across two that share a Valkey."""

import json

import pytest

from tests.clients.agents.stage import ANSWER, CLIENTS_PYTHON, HERE, RESULT, THOUGHT, TOPIC
from tests.support.tenants import key_of, tenant_flags
from tests.support.valkey import start_valkey

pytestmark = [pytest.mark.external, pytest.mark.clients]

PROGRAMS = {
    "ai-sdk": ["node", HERE / "by_id.js"],
    "agents": [CLIENTS_PYTHON, HERE / "by_id.py", "agents"],
    "langchain": [CLIENTS_PYTHON, HERE / "by_id.py", "langchain"],
}


@pytest.fixture(scope="module")
def take_turn(stage, tmp_path_factory):
    """Has every client say something, and gives what each of them got."""
    env = {"SCENE": json.dumps({"model": stage.hermes.name, "result": RESULT})}
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
    home = tmp_path_factory.mktemp("home")
    clients = {name: stage.cluster.talk_to(line, home, **env) for name, line in PROGRAMS.items()}

    def take_turn(router, text, stream, is_first=False, tenant="alice"):
        turn = {"url": router.address, "key": key_of(tenant), "isFirst": is_first, "stream": stream}
        for name, client in clients.items():
            print(json.dumps(turn | {"text": f"{text} {name}."}), file=client.stdin, flush=True)
        return [json.loads(client.stdout.readline()) for client in clients.values()]

    return take_turn


@pytest.mark.parametrize("store", ["memory", "valkey"])
def test_three_turns_by_id(stage, take_turn, store):
    cluster, model, is_shared = stage.cluster, stage.hermes, store == "valkey"
    flags = tenant_flags(cluster, "alice", "bob")
    flags += ["--store", start_valkey(cluster).url] if is_shared else []
    workers = [w for w in model.workers if w.process.poll() is None]  # another test kills one
    first = cluster.router(workers, *flags)
    second = cluster.router(workers, *flags) if is_shared else first
    answers = [{"text": ANSWER, "reasoning": THOUGHT}] * len(PROGRAMS)

    task = f"TASK-PLAIN in {store} for"
    assert take_turn(first, task, stream=is_shared, is_first=True) == answers
    for name in PROGRAMS:
        model.check_tool_turn(f"{task} {name}.")
    assert take_turn(second, "Second", stream=not is_shared) == answers
    if is_shared:
        second.kill()
    assert take_turn(first, "Third", stream=is_shared) == answers

    for name in PROGRAMS:
        prompt = model.requests_with(f"{task} {name}.")[-1]["prompt"]
        counts = {task: 1, TOPIC: 1, RESULT: 1, f"Second {name}": 1, ANSWER: 2, f"Third {name}": 1}
        assert {text: prompt.count(text) for text in counts} == counts, prompt
    for refusal in take_turn(first, "Fourth", stream=False, tenant="bob"):
        assert "not found" in refusal["error"]
