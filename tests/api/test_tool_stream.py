"""Arguments that are streamed as they are written, and what operators are shown of dialects."""

import json

import pytest

from tests.support.agents import CALLING, CALLS, MALFORMED, REMARK, THOUGHT, Answer, agent_body, ask
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, RESPONSES, call, choices_of, get
from tests.support.families import WRITINGS
from tests.support.replies import END_OF_TURN


def stream(router, path, **fields):
    return call(router, path, agent_body(path, stream=True, **fields)).events


def argument_pieces(events):
    deltas = (d for choice in choices_of(events) for d in choice["delta"].get("tool_calls", []))
    return [delta["function"]["arguments"] for delta in deltas if delta["index"] == 0]


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize("model", ["hermes", "own"])
def test_streamed_calls_add_up_to_the_whole_ones(router, path, model):
    answer = ask(router, path, True, model=model, seed=CALLING, tool_stream=True)
    assert answer == Answer(THOUGHT, REMARK, CALLS)


def test_a_damaged_call_that_was_begun_ends_the_reply_unfinished(router):
    events = stream(router, CHAT, seed=MALFORMED, tool_stream=True)
    arguments = "".join(argument_pieces(events))
    assert list(choices_of(events))[-1]["finish_reason"] == "length"
    assert arguments.startswith('{"city": ') and not arguments.endswith("}")

    response = stream(router, RESPONSES, seed=MALFORMED, tool_stream=True)[-1]["response"]
    (item,) = response["output"]
    assert response["status"] == item["status"] == "incomplete" and item["arguments"] == arguments


def test_a_whole_reply_never_has_half_a_call(router):
    answer = ask(router, CHAT, False, seed=MALFORMED, tool_stream=True)
    assert not answer.calls and "get_weather" in answer.content


@pytest.mark.slow
def test_the_flags_of_a_worker_and_a_router(cluster):
    model, kimi = CHAT_MODELS["hermes"], WRITINGS["kimi"]
    folder = model.write(cluster.folder / "model")
    (template := cluster.folder / "kimi.jinja").write_text(kimi.template)
    written = kimi.write(CALLS[0])
    replies = [[*model.encode(text), END_OF_TURN] for text in (written, written.replace("2}", "}"))]
    (replay := cluster.folder / "replay.json").write_text(json.dumps({"sequences": replies}))

    def worker(name, *flags):
        flags += ("--served-name", name, "--engine", "replay", "--replay", replay)
        return cluster.worker(folder, *flags)

    workers = [worker("kimi", "--chat-template", template), worker("odd", "--tool-format", "odd")]
    router = cluster.router(workers, "--tool-stream", "--batch-size", 1)

    listed = get(router, "/v1/workers").json()["data"]
    assert {w["model"]: w["dialect"] for w in listed} == {"kimi": "kimi", "odd": None}
    assert "odd: Tools will be refused. The router knows no --tool-format 'odd'" in router.log
    assert call(router, CHAT, agent_body(CHAT, model="odd")).status == 400

    assert len(argument_pieces(stream(router, CHAT, model="kimi", seed=0))) > 5
    _, whole = argument_pieces(stream(router, CHAT, model="kimi", seed=0, tool_stream=False))
    assert json.loads(whole) == CALLS[0][1]

    assert not ask(router, CHAT, False, model="kimi", seed=1).calls
    counted = b'tokenwire_unread_tool_calls_total{model="kimi"} 1.0'
    assert counted in get(router, "/metrics").body


def test_thinking_is_turned_off_at_the_top_level_too(router):
    def prompt(**fields):
        return call(router, "/tokenize", agent_body(CHAT, **fields)).json()["tokens"]

    assert prompt(enable_thinking=False) == prompt(reasoning_effort="none") != prompt()
