"""The chat templates that families publish, which are kept outside the project."""

import json
import random

import pytest
from transformers import PreTrainedTokenizerFast

from tests.support.conversations import conversation
from tests.support.families import (
    ASK,
    WRITINGS,
    each_published,
    published_family,
    published_marks,
)
from tests.text.replies import Read, read_any_way, same_json, tool
from tests.text.test_forced_calls import CALLS, TOOLS, allows
from tokenwire_router.text.reply.decoder import TextDecoder

FAMILIES_OF_DIALECT = {
    "apertus": ["apertus"],
    "command-r": ["command-r7b"],
    "deepseek-r1": ["deepseek-r1"],
    "deepseek-v3.1": ["deepseek-v3.1"],
    "deepseek-v3.2": ["deepseek-v3.2"],
    "deepseek-v4": ["deepseek-v4"],
    "gemma4": ["gemma4"],
    "glm-4.5": ["glm-4.5"],
    "glm-4.7": ["glm-4.7"],
    "gpt-oss": ["gpt-oss"],
    "granite-3": ["granite-3.3"],
    "hermes": ["hermes-3", "qwen2.5", "qwen3", "qwen3-instruct-2507"],
    "hy3": ["hy3"],
    "kimi-k3": ["kimi-k3"],
    "minimax-m3": ["minimax-m3"],
    "solar": ["solar-open"],
    "kimi": ["kimi-k2", "kimi-k2.5"],
    "lfm": ["lfm2.5"],
    "llama3": ["llama3.1", "llama3.3"],
    "minimax": ["minimax-m2"],
    "mistral": ["mistral-nemo"],
    "mistral-args": ["devstral", "ministral3-reasoning"],
    "mistral-id": ["mistral-small-3.2"],
    "nemotron-v2": ["nemotron-nano-v2"],
    "qwen-xml": ["nemotron-3", "qwen3-coder", "qwen3.5", "qwen3.6", "step-3.5"],
    "seed": ["seed-oss"],
    None: ["gemma3", "smollm3"],
}
DIALECT_OF = {name: dialect for dialect, names in FAMILIES_OF_DIALECT.items() for name in names}
each_family = each_published(DIALECT_OF)
each_calling_family = each_published([name for name, dialect in DIALECT_OF.items() if dialect])

WEATHER = tool("weather", city={"type": "string", "description": "Where."})
WITHOUT_A_SWITCH = ("deepseek-r1", "lfm2.5", "minimax-m2", "ministral3-reasoning", "step-3.5")


def tools_for(name):
    return [WEATHER] if DIALECT_OF[name] else []


def thought_of(name):
    marks = published_marks(name)["reasoning"]
    return ("Hm.".join(marks), "Hm.") if marks else ("", "")


def own_calls(name):
    writing = WRITINGS[DIALECT_OF[name]]
    calls = CALLS[: 1 if writing.between is None else None]
    return writing.write(*calls), calls


def read_as_tokens(name, text, tools):
    tokenizer, spec = (
        published_family(name).tokenizer,
        published_family(name).reply_spec(tools),
    )
    ends = [tokenizer.added_token_ids[end] for end in published_family(name).other_ends]
    token_texts = tokenizer.tables(spec, ends).token_texts
    decoder = TextDecoder(tokenizer.vocabulary.detokenizer(), token_texts=token_texts)
    return read_any_way(spec, "".join(map(decoder.feed, tokenizer.encode(text))))


@each_family
def test_the_dialect_is_found(name):
    assert published_family(name).tokenizer.profile.dialect_name == DIALECT_OF[name]


@each_family
def test_prompts_get_the_ids_that_transformers_gives(name, tmp_path):
    family = published_family(name)
    for file_name, data in family.files.items():
        (tmp_path / file_name).write_bytes(data)
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": f"<table><td>東京 {role}</td>"} for role in roles]
    tools = [] if name in ("deepseek-r1", "deepseek-v3.1") else tools_for(name)  # they show none

    expected = reference.apply_chat_template(
        messages, tools or None, add_generation_prompt=True, **family.variables
    )
    assert family.tokenizer.encode(family.render(messages, tools)) == expected["input_ids"]


@each_family
def test_an_answer_is_told_from_the_reasoning(name):
    start, thought = thought_of(name)
    answer = "Yes.".join(WRITINGS[DIALECT_OF[name] or "hermes"].answer)
    assert read_as_tokens(name, start + answer, tools_for(name)) == Read(thought, "Yes.")


@each_calling_family
def test_its_own_calls_are_read_and_may_be_forced(name):
    (start, thought), (text, calls) = thought_of(name), own_calls(name)
    assert same_json(read_as_tokens(name, start + text, TOOLS), Read(thought, "", calls))
    assert allows(published_family(name), start + text)


def random_conversation(chance, has_tools):
    messages = []
    for n in range(chance.randint(1, 7)):
        role = chance.choice(["system", "developer", "user", "user", "assistant", "calls"])
        if role != "calls" or not has_tools:
            role = role.replace("calls", "assistant")
            is_silent = role == "assistant" and chance.random() < 0.2
            messages.append({"role": role, "content": "" if is_silent else f"said-{n}"})
            continue
        labels = [f"{n}{letter}" for letter in "ab"[: chance.randint(1, 2)]]
        calls = [
            {"id": i, "type": "function", "function": {"name": "weather", "arguments": {"city": i}}}
            for i in labels
        ]
        remark = chance.choice([{}, {"content": "Well.", "reasoning_content": "Hm."}])
        messages.append({"role": "assistant", "content": "", "tool_calls": calls} | remark)
        for i in labels:
            result = {"tool_call_id": i, "name": "weather", "content": f"said-{i}"}
            messages.append({"role": "tool", **result})
    return messages


@each_family
def test_any_conversation_is_served_whole(name):
    chance, tools = random.Random(name), tools_for(name)
    for _ in range(60):
        messages = random_conversation(chance, bool(tools))
        prompt = published_family(name).render(messages, tools)
        lost = [m for m in messages if "said" in m["content"] and m["content"] not in prompt]
        assert not lost, json.dumps([m["role"][0] + "*" * ("tool_calls" in m) for m in messages])


@each_calling_family
@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"properties": {"a": {}, "b": True}},
        {"properties": {"a": {"type": ["string", "null"]}, "b": {"enum": [1, None]}}},
        {"properties": {"a": {"type": "array"}, "b": {"type": "object"}}},
        {"properties": {"a": {"type": "array", "items": {"anyOf": [{"type": "string"}]}}}},
        {"properties": {"a": {"type": "integer", "default": 1}, "b": {"oneOf": [{"const": 1}]}}},
    ],
    ids=range(7),
)
def test_any_schema_is_served(name, schema):
    offered = tool("weather", {"type": "object"} | schema)
    assert published_family(name).render(ASK, [offered])


@each_family
def test_any_effort_is_served_and_none_turns_thinking_off(name):
    family, tools = published_family(name), tools_for(name)

    def prompt(effort):
        variables = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        return family.tokenizer.render_chat(conversation(ASK, tools, variables))

    assert all(map(prompt, ("minimal", "low", "medium", "xhigh")))
    if thought_of(name)[0] and name not in WITHOUT_A_SWITCH:
        assert prompt("none") != prompt("high")
    if name == "gpt-oss":
        assert prompt("none") == prompt("low")


@each_published(["ministral3-reasoning", "gpt-oss", "kimi-k2.5", "gemma4", "qwen3.5"])
def test_the_reasoning_and_the_name_of_an_earlier_call_are_kept(name):
    call = {"id": "a", "type": "function", "function": {"name": "earlier", "arguments": {}}}
    turn = {
        "role": "assistant",
        "content": "",
        "reasoning_content": "Pondered",
        "tool_calls": [call],
    }
    result = {"role": "tool", "tool_call_id": "a", "content": "7"}
    prompt = published_family(name).render([*ASK, turn, result], [WEATHER])
    assert "Pondered" in prompt and "earlier" in prompt
