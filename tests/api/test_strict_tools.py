"""With `auto`, no route delivers a call that breaks the schema of a strict tool."""

import pytest

from tests.support.agents import agent_body, ask
from tests.support.chat_models import CHAT_MODELS, WEATHER
from tests.support.clients import CHAT, MESSAGES, RESPONSES, call
from tests.support.replies import END_OF_TURN

SCHEMA = WEATHER["parameters"]
GOOD, BAD = ("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Oslo", "days": "ten"})
ROUTES = [CHAT, RESPONSES, MESSAGES]


def strict_tools(path, schema=SCHEMA):
    named = {"name": "get_weather", "strict": True}
    function = named | {"parameters": schema}
    return {
        CHAT: [{"type": "function", "function": function}],
        RESPONSES: [{"type": "function", **function}],
        MESSAGES: [named | {"input_schema": schema}],
    }[path]


@pytest.fixture(scope="module")
def unconstrained(module_cluster):
    """A router whose workers have no grammars, and write a bad call and then a good one."""
    workers = []
    for name in ("hermes", "own"):
        model = CHAT_MODELS[name]
        reply = [*model.encode(model.write_call(*BAD) + model.write_call(*GOOD)), END_OF_TURN]
        folder = model.write(module_cluster.folder / name)
        workers.append(module_cluster.replay_worker([reply], model=folder, name=name, step_s=0))
    return module_cluster.router(workers, "--tool-stream")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize("model", ["hermes", "own"])
def test_without_a_grammar_a_bad_call_is_content(unconstrained, model, path, stream):
    answer = ask(unconstrained, path, stream, model=model, tools=strict_tools(path))
    assert answer.calls == [GOOD] and '"ten"' in answer.content


def test_a_schema_that_can_check_no_call_is_refused(unconstrained):
    tools = strict_tools(CHAT, {"properties": {"a": {"$ref": "other.json"}}})
    reply = call(unconstrained, CHAT, agent_body(CHAT, tools=tools))
    assert (reply.status, reply.error["param"]) == (400, "tools")
    assert "'get_weather'" in reply.error["message"] and "#/properties/a" in reply.error["message"]
