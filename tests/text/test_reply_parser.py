"""Reasoning and tool calls, in each format, from text that is cut anywhere."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chat_models import CHAT_MODELS, TOOLS
from tests.support.conversations import conversation, reply_spec
from tests.text.replies import read, read_any_way

each_model = pytest.mark.parametrize("name", CHAT_MODELS)

MARKS = [
    *("<tool_call>", "</tool_call>", "<think>", "</think>", "<|python_tag|>", "[TOOL_CALLS]"),
    *("[ARGS]", "<|run|>", "<|over|>", "<|muse|>", "[THINK]", "[/THINK]"),
]
AWKWARD_TEXT = st.lists(
    st.sampled_from([*MARKS, '"', "\\", "{", "}", "]", ";", " ", "\n", "é", "🎉", "a"]), max_size=6
).map("".join)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | AWKWARD_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(AWKWARD_TEXT, inner, max_size=2),
    max_leaves=4,
)


def spec_of(tokenizer, tools=TOOLS, variables=None, allows_parallel_calls=True, **options):
    asked = conversation(
        tools=tools, variables=variables, parallel_tool_calls=allows_parallel_calls
    )
    return reply_spec(tokenizer, asked, **options)


def parse(spec, pieces):
    """Gives the reasoning, the content and the calls."""
    return read(spec, pieces)[:3]


def parse_both_ways(spec, text):
    return read_any_way(spec, text)[:3]


def cut(data, text):
    cuts = data.draw(st.lists(st.integers(0, len(text)), max_size=12))
    return [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text)])]


@each_model
@given(data=st.data())
def test_calls_come_out_as_they_were_written(load, name, data):
    model = CHAT_MODELS[name]
    values = AWKWARD_TEXT if name == "qwen-xml" else JSON_VALUES
    arguments = st.dictionaries(st.sampled_from(["city", "note"]), values)
    calls = data.draw(st.lists(st.tuples(st.sampled_from(["get_weather", "other"]), arguments)))
    text = "I will look.\n\n" + "".join(model.write_call(*call) for call in calls)

    content = "I will look." if calls else text
    assert parse(spec_of(load(name)), cut(data, text)) == ("", content, calls)


@each_model
@settings(max_examples=150)
@given(data=st.data())
def test_any_text_gives_one_result_however_it_is_cut(load, name, data):
    call = CHAT_MODELS[name].write_call("get_weather", {"city": "Oslo"})
    fragments = st.tuples(st.integers(0, len(call)), st.integers(0, len(call)))
    parts = AWKWARD_TEXT | st.just(call) | fragments.map(lambda ends: call[ends[0] : ends[1]])
    text = "".join(data.draw(st.lists(parts, max_size=5)))
    spec = spec_of(load(name), variables={"open_tag": data.draw(st.booleans())})

    assert parse(spec, cut(data, text)) == parse(spec, [text])


@each_model
@given(text=st.text(" \n\t<>[]|a{", max_size=20), data=st.data())
def test_text_without_marks_is_unchanged(load, name, text, data):
    assert parse(spec_of(load(name)), cut(data, text)) == ("", text, [])


@each_model
def test_a_call_that_is_cut_short_comes_back_as_text(load, name):
    call = "Look: " + CHAT_MODELS[name].write_call("get_weather", {"city": "Oslo"})
    for end in range(call.index("get_weather") + 11, call.index("Oslo") + 5):
        assert parse_both_ways(spec_of(load(name)), call[:end]) == ("", call[:end], [])


@pytest.mark.parametrize("name", [name for name in CHAT_MODELS if name != "qwen-xml"])
@pytest.mark.parametrize(
    "arguments",
    ['{"a": 1', "{a b: 1}", '{"a": NaN}', '{"a": "\\ud83d"}', "[1]", "7", '{"a": ' + "[" * 5000],
    ids=lambda arguments: arguments[:12],
)
def test_a_malformed_call_comes_back_as_text(load, name, arguments):
    text = "Look: " + CHAT_MODELS[name].call.replace("ARGUMENTS", arguments)
    assert parse_both_ways(spec_of(load(name)), text) == ("", text, [])


TIME, WEATHER = ("get_time", {}), ("get_weather", {"days": 2})


@pytest.mark.parametrize(
    ("name", "text", "content", "calls"),
    [
        ("hermes", '<tool_call>{"name": "get_time"}', "", [TIME]),
        ("hermes", '<tool_call>{"name": "get_time", "arguments": "{}"}</tool_call>', "", [TIME]),
        (
            "hermes",
            'A <tool_call>{"name": 1</tool_call> <tool_call>{"name": "get_time"}</tool_call> B',
            'A <tool_call>{"name": 1</tool_call> B',
            [TIME],
        ),
        (
            "llama3",
            ' {"name": "get_time"}; {"name": "get_weather", "parameters": {"days": 2}}',
            "",
            [TIME, WEATHER],
        ),
        ("llama3", '{"name": "Ada"}', '{"name": "Ada"}', []),
        ("llama3", 'Say {"name": "get_time"}', 'Say {"name": "get_time"}', []),
        (
            "mistral",
            '[TOOL_CALLS][{"name": "get_time"}, {"name": "get_time", "arguments": {}}] Ok',
            "Ok",
            [TIME, TIME],
        ),
        ("mistral-args", "[TOOL_CALLS]get_time[CALL_ID]abcdefghi[ARGS]{}", "", [TIME]),
    ],
)
def test_the_variants_that_models_write(load, name, text, content, calls):
    assert parse_both_ways(spec_of(load(name)), text) == ("", content, calls)


def test_xml_arguments_get_the_types_of_their_schema(load):
    parameters = {"properties": {"n": {"type": "integer"}, "code": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "run", "parameters": parameters}}]
    call = ("run", {"n": 7, "code": "    007\n"})
    text = CHAT_MODELS["qwen-xml"].write_call(*call)
    assert parse_both_ways(spec_of(load("qwen-xml"), tools), text) == ("", "", [call])


@each_model
def test_without_parallel_calls_only_the_first_counts(load, name):
    text = CHAT_MODELS[name].write_call(*TIME) + CHAT_MODELS[name].write_call(*WEATHER) + "Done."
    spec = spec_of(load(name), allows_parallel_calls=False)
    assert parse_both_ways(spec, text) == ("", "", [TIME])


@pytest.mark.parametrize(
    ("name", "variables", "text", "reasoning", "content"),
    [
        ("hermes", {}, "\n<think>\nHm, so.\n</think>\n\nYes.\n", "Hm, so.", "Yes.\n"),
        ("hermes", {}, "<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("hermes", {}, "<think>Never done </thi", "Never done </thi", ""),
        ("hermes", {}, "Write <think> and </think>", "", "Write <think> and </think>"),
        ("hermes", {}, "<thi", "", "<thi"),
        ("hermes", {"open_tag": True}, "Hm.</think>Yes.</think>", "Hm.", "Yes.</think>"),
        ("hermes", {"open_tag": True}, "<think>Hm.</think>Yes.", "Hm.", "Yes."),
        ("hermes", {"enable_thinking": False}, "<think>Yes.", "", "<think>Yes."),
        ("qwen-xml", {"open_tag": True}, "Hm.\n</think>\n\nYes.", "Hm.", "Yes."),
        ("mistral-args", {}, "[THINK]Hm.[/THINK]Yes.", "Hm.", "Yes."),
        ("llama3", {}, "<think>Hm.</think>", "", "<think>Hm.</think>"),
        ("own", {}, "<|muse|> Hm. <|over|> Yes.", "Hm.", "Yes."),
        ("own", {"open_tag": True}, " Hm. <|over|> Yes.", "Hm.", "Yes."),
    ],
)
@pytest.mark.parametrize("tools", [TOOLS, []], ids=["tools", "no tools"])
def test_reasoning(load, name, variables, text, reasoning, content, tools):
    spec = spec_of(load(name), tools, variables)
    assert parse_both_ways(spec, text) == (reasoning, content, [])


def test_a_call_that_is_only_thought_of_is_not_made(load):
    call = CHAT_MODELS["hermes"].write_call(*TIME).strip()
    text = f"<think>{call}</think>{call}"
    assert parse_both_ways(spec_of(load("hermes")), text) == (call, "", [TIME])


def test_a_mark_inside_a_constrained_answer_is_text(load):
    text = json.dumps({"a": "<tool_call>f{}</tool_call>"})
    assert parse_both_ways(spec_of(load("hermes"), is_constrained=True), text) == ("", text, [])


def test_the_format_can_be_overridden(load):
    text = CHAT_MODELS["hermes"].write_call(*TIME)
    assert parse(spec_of(load("own")), [text]) == ("", text, [])
    assert parse(spec_of(load("own", "hermes")), [text]) == ("", "", [TIME])


def test_a_request_that_needs_no_parser_gets_none(load):
    assert spec_of(load("llama3"), tools=[]).is_plain
    assert spec_of(load("hermes"), [], {"enable_thinking": False}).is_plain
