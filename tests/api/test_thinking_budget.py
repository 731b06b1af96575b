"""The replay engine goes on from the count of tokens that it is given, so the cut can be seen."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import ask
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, HELLO, RESPONSES, call, engine_load
from tests.support.processes import wait_until
from tests.support.replies import END_OF_TURN

MODEL = CHAT_MODELS["hermes"]
REPLY = "<think> one two three four five six</think> Done."


@pytest.fixture(scope="module")
def router(module_cluster):
    folder = MODEL.write(module_cluster.folder / "model")
    sequences = [[*MODEL.encode(REPLY), END_OF_TURN]]
    workers = [
        module_cluster.replay_worker(sequences, model=folder, name=str(n), tokens_per_step=n)
        for n in (1, 100)
    ]
    return module_cluster.router(workers)


@pytest.mark.parametrize("model", ["1", "100"])
@pytest.mark.parametrize(("path", "stream"), [(CHAT, False), (CHAT, True), (RESPONSES, True)])
def test_reasoning_is_closed_at_its_budget_however_tokens_are_grouped(router, model, path, stream):
    answer = ask(router, path, stream, model=model, thinking_token_budget=3)
    assert answer.reasoning == "one two three"
    assert answer.content.startswith("five six") and not answer.is_cut_short


@pytest.mark.parametrize("budget", [7, -1, None])
def test_reasoning_within_its_budget_is_left_alone(router, budget):
    answer = ask(router, CHAT, True, model="100", thinking_token_budget=budget)
    assert (answer.reasoning, answer.content) == ("one two three four five six", "Done.")


def test_closing_never_takes_a_reply_past_max_tokens(router):
    answer = ask(router, CHAT, False, model="100", thinking_token_budget=3, max_tokens=4)
    assert answer.is_cut_short and answer.usage["completion_tokens"] == 4


def test_a_budget_of_nothing_turns_thinking_off(router):
    assert not ask(router, CHAT, False, model="100", thinking_token_budget=0).reasoning


def test_anthropics_budget_tokens_is_the_same_budget(router):
    thinking = {"type": "enabled", "budget_tokens": 3}
    body = {"model": "100", "messages": HELLO, "max_tokens": 99, "thinking": thinking}
    assert call(router, "/v1/messages", body).json()["content"][0]["thinking"] == "one two three"


@pytest.mark.slow
def test_a_reply_on_the_last_worker_outlives_its_drain_and_so_its_budget(cluster):
    sequences = [[*MODEL.encode(REPLY), END_OF_TURN]]
    folder = MODEL.write(cluster.folder / "model")
    worker = cluster.replay_worker(sequences, model=folder, name="m", prefill_s=3)
    router = cluster.router([worker], "--failover-timeout", 0)
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(ask, router, CHAT, False, model="m", thinking_token_budget=3)
        wait_until(lambda: engine_load(worker))
        worker.signal(signal.SIGTERM)
    assert asking.result().content.endswith("Done.")
