"""With `auto`, no route delivers a call that breaks the schema of a strict tool."""

import jsonschema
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
    """A router whose workers resume no grammars. Two write a bad call and then a good one."""
    workers = []
    for name in ("hermes", "own"):
        model = CHAT_MODELS[name]
        reply = [*model.encode(model.write_call(*BAD) + model.write_call(*GOOD)), END_OF_TURN]
        folder = model.write(module_cluster.folder / name)
        workers.append(module_cluster.replay_worker([reply], model=folder, name=name, step_s=0))
    script = {"name": "json", "features": ["FEATURE_GRAMMAR"], "step_s": 0}
    workers.append(module_cluster.replay_worker([[END_OF_TURN]], model=folder, **script))
    return module_cluster.router(workers, "--tool-stream")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize("model", ["hermes", "own"])
def test_without_a_grammar_a_bad_call_is_content(unconstrained, model, path, stream):
    answer = ask(unconstrained, path, stream, model=model, tools=strict_tools(path))
    assert answer.calls == [GOOD] and '"ten"' in answer.content


@pytest.mark.slow
@pytest.mark.parametrize(("path", "stream"), [(CHAT, True), (RESPONSES, False)])
def test_a_grammar_holds_a_call_that_the_model_has_begun_by_itself(real, path, stream):
    opener = CHAT_MODELS["hermes"].encode("<tool_call>")[0]
    fields = {"tools": strict_tools(path), "logit_bias": {opener: 100}}
    fields |= {"parallel_tool_calls": False, "max_tokens": 80}
    ((name, arguments),) = ask(real.router, path, stream, **fields).calls
    assert name == "get_weather"
    jsonschema.validate(arguments, SCHEMA)


@pytest.mark.parametrize("path", ROUTES)
def test_a_format_is_strict_where_it_says_so_and_always_on_messages(unconstrained, path):
    def status(strict):
        schema = {"type": "array", "uniqueItems": True}
        named = {"name": "list", "schema": schema, "strict": strict}
        fields = {
            CHAT: {"response_format": {"type": "json_schema", "json_schema": named}},
            RESPONSES: {"text": {"format": {"type": "json_schema", **named}}},
            MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        }[path]
        body = agent_body(path, model="json", tools=[], **fields)
        return call(unconstrained, path, body).status

    assert (status(False), status(True)) == (400 if path == MESSAGES else 200, 400)


def test_a_schema_that_can_check_no_call_is_refused(unconstrained):
    tools = strict_tools(CHAT, {"properties": {"a": {"$ref": "other.json"}}})
    reply = call(unconstrained, CHAT, agent_body(CHAT, tools=tools))
    assert (reply.status, reply.error["param"]) == (400, "tools")
    assert "'get_weather'" in reply.error["message"] and "#/properties/a" in reply.error["message"]
