"""What only an engine that samples can show. The model's generation config makes it greedy."""

import json

import jsonschema
import pytest

from tests.engines.workers import ENGINE
from tests.support.agents import ask
from tests.support.chat_models import CHAT_MODELS, FLAT_TOOLS, WEATHER
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    call,
    chat_body,
    choices_of,
    worker_stub,
)
from tests.support.realtime import deltas, message, talking
from tests.support.tenants import as_tenant, tenant_flags
from tokenwire_protos.v1 import worker_pb2 as pb

SCHEMA = WEATHER["parameters"]
COUNTING = "one, two, three,"
encode = CHAT_MODELS["hermes"].encode


def formatted(schema, path=CHAT):
    named = {"name": "answer", "schema": schema, "strict": True}
    if path == RESPONSES:
        return {"tools": [], "text": {"format": {"type": "json_schema", **named}}}
    return {"tools": [], "response_format": {"type": "json_schema", "json_schema": named}}


def complete(real, **fields):
    body = {"model": "hermes", "prompt": COUNTING, "max_tokens": 4} | fields
    return call(real.router, COMPLETIONS, body).json()["choices"][0]


@pytest.mark.parametrize(("path", "stream"), [(CHAT, False), (RESPONSES, True)])
def test_the_answer_fits_the_schema(real, path, stream):
    answer = ask(real.router, path, stream, **formatted(SCHEMA, path))
    jsonschema.validate(json.loads(answer.content), SCHEMA)


def test_reasoning_may_come_before_a_json_object(real):
    fields = {"tools": [], "response_format": {"type": "json_object"}, "max_tokens": 40}
    # The model never learnt these tags. It is led to close one, and to be brief.
    fields |= {"chat_template_kwargs": {"open_tag": True}, "presence_penalty": 2}
    fields["logit_bias"] = {encode("</think>")[0]: 100, encode("}")[0]: 50}
    assert isinstance(json.loads(ask(real.router, CHAT, True, **fields).content), dict)


@pytest.mark.parametrize(
    ("path", "stream", "fields"),
    [
        (CHAT, True, {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}}),
        (RESPONSES, False, {"tool_choice": "required", "parallel_tool_calls": False}),
    ],
)
def test_a_call_can_be_forced(real, path, stream, fields):
    answer = ask(real.router, path, stream, reasoning_effort="none", **fields)
    ((name, arguments),) = answer.calls
    assert not answer.content and name in ("get_weather", "get_time")
    jsonschema.validate(arguments, SCHEMA if name == "get_weather" else {"const": {}})


def test_a_realtime_session_forces_a_call_and_answers_as_chat_does(real):
    question = "What is the weather in Oslo?"
    with talking(real.router, "hermes") as talk:
        talk.update(output_modalities=["text"])
        talk.add(message(question))
        said = deltas(talk.respond(conversation="none", max_output_tokens=6), "output_text")
        forced = {"type": "function", "name": "get_weather"}
        [made] = talk.respond(tools=FLAT_TOOLS, tool_choice=forced, max_output_tokens=60)[-1][
            "response"
        ]["output"]
    assert (made["name"], made["status"]) == ("get_weather", "completed")
    jsonschema.validate(json.loads(made["arguments"]), SCHEMA)
    fields = {"messages": [{"role": "user", "content": question}], "tools": [], "max_tokens": 6}
    assert "".join(said) == ask(real.router, CHAT, False, **fields).content


@pytest.mark.parametrize("stream", [False, True])
def test_at_its_budget_the_model_goes_on_as_if_it_had_stopped_reasoning(real, stream):
    fields = {"tools": [], "chat_template_kwargs": {"open_tag": True}, "max_tokens": 12}
    free = ask(real.router, CHAT, stream, **fields)
    bound = ask(real.router, CHAT, stream, thinking_token_budget=4, **fields)
    assert free.usage["completion_tokens_details"]["reasoning_tokens"] > 4 and not free.content
    assert bound.usage["completion_tokens_details"]["reasoning_tokens"] == 4
    assert bound.reasoning and free.reasoning.startswith(bound.reasoning)
    assert bound.content and not free.reasoning.startswith(bound.reasoning + bound.content)
    assert bound.usage["completion_tokens"] <= 12


@pytest.mark.parametrize("budget", [pytest.param(0, marks=pytest.mark.slow), 3])
def test_a_budget_holds_under_a_grammar(real, budget):
    fields = {"chat_template_kwargs": {"open_tag": True}, "thinking_token_budget": budget}
    forced = {"tool_choice": {"type": "function", "function": {"name": "get_time"}}}
    structured = ask(real.router, CHAT, True, **fields | formatted({"enum": [1, 2]}))
    calling = ask(real.router, CHAT, False, **fields | forced)
    assert structured.content in ("1", "2") and calling.calls == [("get_time", {})]
    for answer in structured, calling:
        assert answer.usage["completion_tokens_details"]["reasoning_tokens"] == budget


@pytest.mark.slow
def test_a_salt_keeps_cached_prompts_apart(real):
    def cached(salt):
        messages = [{"role": "user", "content": " salt" * 300}]
        body = chat_body(model="hermes", messages=messages, max_tokens=1, cache_salt=salt)
        return call(real.router, CHAT, body).json()["usage"]["prompt_tokens_details"][
            "cached_tokens"
        ]

    assert [cached(salt) > 0 for salt in ("red", "blue", None, "red")] == [False] * 3 + [True]


@pytest.mark.slow
def test_tenants_share_no_cached_prompt(real, cluster):
    router = cluster.router([real.worker], *tenant_flags(cluster, "alice", "bob"))
    messages = [{"role": "user", "content": " ours" * 300}]
    body = chat_body(model="hermes", messages=messages, max_tokens=1)
    replies = [call(router, CHAT, body, as_tenant(name)) for name in ("alice", "bob", "alice")]
    details = [reply.json()["usage"]["prompt_tokens_details"] for reply in replies]
    assert [each["cached_tokens"] > 0 for each in details] == [False, False, True]


def test_only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced(real):
    def status(strict):
        parameters = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
        tools = [{"function": {"name": "f", "parameters": parameters, "strict": strict}}]
        body = chat_body(model="hermes", tools=tools, tool_choice="required", max_tokens=1)
        return call(real.router, CHAT, body).status

    assert (status(strict=False), status(strict=True)) == (200, 400)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "objec"}, "objec"),
        ({"type": "string", "pattern": "("}, "the pattern at #"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no value fits"),
        ({"$ref": "#/$defs/missing"}, "missing"),
    ],
)
def test_a_bad_schema_is_a_400_before_headers(real, schema, words):
    reply = call(real.router, CHAT, chat_body(model="hermes", stream=True, **formatted(schema)))
    assert (reply.status, reply.error["param"]) == (400, "response_format")
    assert words in reply.error["message"]


def test_logprobs_are_the_workers_and_spell_the_text(real):
    body = chat_body(model="hermes", max_tokens=6, logprobs=True, top_logprobs=2)
    prompt_ids = call(real.router, "/tokenize", body).json()["tokens"]
    request = pb.GenerateRequest(
        prompt_ids=prompt_ids, max_tokens=6, logprobs=2, sampling=pb.Sampling(top_k=1)
    )
    with worker_stub(real.worker.address) as stub:
        expected = [scores for part in stub.Generate(request) for scores in part.logprobs]

    (whole,) = call(real.router, CHAT, body).json()["choices"]
    chunks = choices_of(call(real.router, CHAT, body | {"stream": True}).events)
    streamed = [entry for c in chunks if c["logprobs"] for entry in c["logprobs"]["content"]]
    for entries in (whole["logprobs"]["content"], streamed):
        assert bytes(n for e in entries for n in e["bytes"]).decode() == whole["message"]["content"]
        values = [c["logprob"] for e in entries for c in (e, *e["top_logprobs"])]
        wanted = [value for s in expected for value in (s.logprob, *s.top_logprobs)]
        assert values == pytest.approx(wanted, abs=1e-3)


def test_the_logprobs_of_a_completion_are_parallel_lists(real):
    choice = complete(real, logprobs=0)
    logprobs = choice["logprobs"]
    assert logprobs["tokens"] == [" four", ",", " five", ","] and choice["text"] == " four, five,"
    assert logprobs["text_offset"] == [0, 5, 6, 11]
    pairs = zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True)
    assert logprobs["top_logprobs"] == [{token: value} for token, value in pairs]


def test_sampling_fields_reach_the_engine(real):
    (four,), (cat,), (comma,), end = encode(" four"), encode(" cat"), encode(","), 2
    assert complete(real, logit_bias={cat: 100})["text"] == " cat" * 4
    assert not complete(real, logit_bias={four: -100})["text"].startswith(" four")
    assert complete(real, stop_token_ids=[comma])["text"] == " four"
    assert complete(real, logit_bias={end: 100}, min_tokens=2)["text"] == " four,"
    assert complete(real, logit_bias={end: 100}, ignore_eos=True)["finish_reason"] == "length"
    assert "," not in complete(real, repetition_penalty=100)["text"]

    unsure = {"prompt": "yes no yes no yes no", "max_tokens": 2}
    assert complete(real, **unsure)["text"] == " no no"
    for penalty in ("frequency_penalty", "presence_penalty"):
        assert complete(real, **unsure | {penalty: 2})["text"].count(" no") == 1


def test_the_generation_config_gives_defaults_and_a_seed_repeats_a_draw(real):
    assert complete(real, temperature=2)["text"] == " four, five,"
    first, again, other = (complete(real, temperature=2, top_k=-1, seed=n) for n in (1, 1, 2))
    assert first == again != other


def test_progress_is_reported_and_the_cache_is_counted(real):
    messages = [{"role": "user", "content": " word" * 300}]
    body = chat_body(model="hermes", messages=messages, max_tokens=1)
    events = call(real.router, CHAT, body | {"stream": True, "return_progress": True}).events
    reports = [e["prompt_progress"] for e in events if "prompt_progress" in e]
    usage = call(real.router, CHAT, body).json()["usage"]

    assert {report["total"] for report in reports} == {usage["prompt_tokens"]}
    processed = [report["processed"] for report in reports]
    assert processed == sorted(set(processed)) and processed[-1] == usage["prompt_tokens"]
    assert len(reports) == {"transformers": 2, "vllm": 1}[ENGINE]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= 256
