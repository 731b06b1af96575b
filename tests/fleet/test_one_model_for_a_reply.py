"""A reply, and a Realtime session, keep to one model where a name could mean several."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.agents import agent_body, read_answer
from tests.support.clients import (
    CHAT,
    MESSAGES,
    RESPONSES,
    call,
    engine_load,
    worker_states,
)
from tests.support.processes import Cluster, free_port, wait_until
from tests.support.realtime import deltas, talking
from tests.support.text import encode
from tokenwire_router.api.realtime.models import SessionModels
from tokenwire_router.core.version import Task

pytestmark = pytest.mark.slow

ROUTES = (CHAT, RESPONSES, MESSAGES)
ALIAS = ("--served-name", "best")
SECOND = "from the second model"


def outcome(talk):
    events = talk.respond(output_modalities=["text"])
    return events[-1]["response"]["status"], "".join(deltas(events, "output_text"))


@pytest.fixture(scope="module")
def after_the_loss():
    """Requests for an alias wait at its first model, which dies once a second has joined.

    Seed 1 ends after the one token that the first model writes at once.
    """
    with Cluster() as cluster, ThreadPoolExecutor(8) as threads:
        sequences = [encode("first " * 9), encode("first")]
        begins = cluster.replay_worker(sequences, *ALIAS, name="a", step_s=3600)
        stalls = cluster.replay_worker(sequences, "--served-name", "slow", name="b", prefill_s=3600)
        port = free_port()
        router = cluster.router([begins, stalls, f"127.0.0.1:{port}"], ready=False)
        wait_until(lambda: router.num_workers == 2, 60)

        def send(path, **fields):
            return threads.submit(call, router, path, agent_body(path, tools=[], **fields))

        replies = {(path, False): send(path, model="best") for path in ROUTES}
        replies |= {(path, True): send(path, model="slow", stream=True) for path in ROUTES}
        replies["choices"] = send(CHAT, model="best", n=2, seed=0)
        wait_until(lambda: (engine_load(begins), engine_load(stalls)) == (4, 3))
        with talking(router) as default, talking(router, "best") as aliased:
            flags = *ALIAS, "--served-name", "slow"
            cluster.replay_worker([encode(SECOND)], *flags, name="c", port=port, step_s=0)
            wait_until(lambda: set(worker_states(router).values()) == {"ready"}, 60)
            begins.kill()
            stalls.kill()
            replies = {key: reply.result() for key, reply in replies.items()}
            sessions = [outcome(default), outcome(aliased)]
        with talking(router) as fresh:
            yield SimpleNamespace(replies=replies, sessions=sessions, fresh=outcome(fresh))


@pytest.mark.parametrize(
    ("path", "stream"), [*((path, False) for path in ROUTES), (CHAT, True), (RESPONSES, True)]
)
def test_another_model_starts_a_reply_over_under_its_own_name(after_the_loss, path, stream):
    reply = after_the_loss.replies[path, stream]
    assert read_answer(path, stream, reply).content == SECOND
    if not stream:
        assert reply.json()["model"] == "c"
    elif path == CHAT:
        assert {event["model"] for event in reply.events if isinstance(event, dict)} == {"c"}
    else:
        assert reply.events[-1]["response"]["model"] == "c"


def test_so_it_does_with_a_choice_that_was_finished(after_the_loss):
    choices = after_the_loss.replies["choices"].json()["choices"]
    assert [choice["message"]["content"] for choice in choices] == [SECOND] * 2


def test_a_messages_stream_fails_since_its_first_event_named_the_model(after_the_loss):
    start, *_, last = after_the_loss.replies[MESSAGES, True].events
    assert (start["message"]["model"], last["error"]["type"]) == ("b", "overloaded_error")


def test_a_session_keeps_its_model_and_a_new_one_gets_the_ready_one(after_the_loss):
    assert after_the_loss.sessions == [("failed", "")] * 2
    assert after_the_loss.fresh == ("completed", SECOND)


def test_a_session_keeps_the_speech_model_of_each_voice():
    first = SimpleNamespace(model=SimpleNamespace(name="a"), pool=SimpleNamespace(is_ready=True))
    models = SessionModels(SimpleNamespace(find=lambda *_: first), "text")
    assert models.resolve(None, Task.SPEAK, "alloy") == "a"
    first.model.name = "b"
    assert [models.resolve(None, Task.SPEAK, voice) for voice in ("ash", "alloy")] == ["b", "a"]
