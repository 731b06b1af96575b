"""A slip in a call is read as it was meant if it has one reading, and is content if it has two."""

import json
import re

import pytest

from tests.support.families import WRITINGS, own_family
from tests.text.replies import Read, read_any_way, same_json, tool

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TOOLS = [
    tool("f", a=STRING, n=INTEGER, tags={"items": STRING}, on={"type": "boolean"}),
    tool("g"),
    tool("run", arguments={"type": "object"}, a=STRING),
]
CALLS = [("f", {"a": "12", "n": 1}), ("g", {})]
WRAPPED = [n for n, w in WRITINGS.items() if w.before and w.call.startswith(("<", "]<"))]
JSON_DIALECTS = ["hermes", "kimi", "mistral-args", "gpt-oss"]


def found(name, text, tools=TOOLS):
    return read_any_way(own_family(name).reply_spec(tools), text)


@pytest.mark.parametrize("name", WRAPPED)
def test_calls_that_lack_their_opener_count_if_they_were_offered(name):
    writing = WRITINGS[name]
    text = writing.write(*CALLS).removeprefix(writing.before)
    for reply in (text, text.removesuffix(writing.after)):
        assert found(name, "So. " + reply) == Read("", "So.", CALLS)
    other = writing.write(("other", {"a": "x"})).removeprefix(writing.before)
    assert found(name, other) == Read(content=other)


@pytest.mark.parametrize("name", WRITINGS)
def test_arguments_inside_a_wrapper_that_the_tool_lacks_are_taken_out(name):
    inner = CALLS[0][1]
    for meant, written in [
        (("f", inner), ("f", {"arguments": inner})),
        (("f", inner), ("f", {"input": json.dumps(inner)})),
        (("f", {"arguments": inner, "a": "x"}),) * 2,
        (("f", {"input": "text"}),) * 2,
        (("run", {"arguments": {"a": "x"}}),) * 2,
    ]:
        (call,) = found(name, WRITINGS[name].write(written)).calls
        assert call[1].keys() == meant[1].keys()
        assert meant is written or same_json(call, meant)


@pytest.mark.parametrize(
    "name", ["kimi", "solar", "deepseek-v3.1", "deepseek-r1", "mistral-id", "mistral-args"]
)
def test_a_line_break_beside_any_mark_changes_nothing(name):
    text = WRITINGS[name].write(*CALLS)
    for mark in re.finditer(r"<[^<>]+>|\[[A-Z_]+\]", text):
        for at in mark.span():
            assert found(name, f"{text[:at]}\n{text[at:]}") == Read(calls=CALLS), text[:at]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("gemma4", "<|tool_call>call:f{{{}}}<tool_call|>"),
        ("lfm", "<|tool_call_start|>[f({})]<|tool_call_end|>"),
    ],
)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a:bo", {"a": "bo"}),
        ("a:New York,n:1", {"a": "New York", "n": 1}),
        ("tags:[bo@example.com, 007]", {"tags": ["bo@example.com", "007"]}),
        ("n:many", None),
        ("a:x + y", None),
        ("a:Paris, France", None),
        ("a:x n:1", None),
    ],
)
def test_a_string_may_lack_its_quotes(name, call, written, meant):
    text = call.format(written if name == "gemma4" else written.replace(":", "="))
    assert found(name, text) == (Read(calls=[("f", meant)]) if meant else Read(content=text))


@pytest.mark.parametrize("name", JSON_DIALECTS)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'{"a": "\d+\.\(x\)"}', {"a": r"\d+\.\(x\)"}),
        (r'{"a": "C:\users\Al", "tags": ["\n\u00e9"]}', {"a": r"C:\users\Al", "tags": ["\né"]}),
        ('{"tags": ["x", ], "on": True, "a": None,\n}', {"tags": ["x"], "on": True, "a": None}),
        (r"""{'a': 'say "it\'s"', "tags": ['x']}""", {"a": 'say "it\'s"', "tags": ["x"]}),
        ("{'a': 'it's'}", None),
        (r'{"a": "C:\new\dir"}', None),
        (r'{"a": "C:\dir\new"}', None),
        (r'{"a": "\\d\d"}', None),
        (r"""{"a": "it\'s"}""", None),
        ('{"n": NaN}', None),
    ],
)
def test_json_that_is_not_quite_json(name, written, meant):
    text = WRITINGS[name].write(("f", {"n": 1})).replace('{"n": 1}', written)
    assert found(name, text) == (Read(calls=[("f", meant)]) if meant else Read(content=text))


@pytest.mark.parametrize("stray", ["?", "!", "..."])
def test_punctuation_after_a_channels_name_is_passed_over(stray):
    writing = WRITINGS["gpt-oss"]
    thought, late_channel = "Hm.".join(writing.thought), "to=functions.g<|channel|>commentary"
    for text, reply in [
        (thought + writing.write(CALLS[0]), Read("Hm.", "", CALLS[:1])),
        (thought + "Yes.".join(writing.answer), Read("Hm.", "Yes.")),
        (late_channel + "<|message|>{}", Read(calls=CALLS[1:])),
    ]:
        assert found("gpt-oss", re.sub(r"(channel\|>\w+)", rf"\1{stray}", text)) == reply


@pytest.mark.parametrize(
    ("name", "written", "slip"),
    [
        ("deepseek-v4", "tool_calls", "function_calls"),
        ("deepseek-v3.2", r' string="\w+"', ""),
        ("kimi-k3", r' (type|index)="\w+"', ""),
        ("kimi", r"functions\.", ""),
        ("qwen-xml", "=a>", '="a">'),
        ("hermes", '"', "'"),
    ],
)
def test_what_says_nothing_new_may_be_left_out_or_spelt_otherwise(name, written, slip):
    text, count = re.subn(written, slip, WRITINGS[name].write(*CALLS))
    assert count and same_json(found(name, text), Read(calls=CALLS))


def test_a_reply_without_reasoning_may_begin_with_the_closer_alone():
    assert found("minimax-m3", "</mm:think>Yes.") == Read("", "Yes.")


def test_a_required_member_that_is_left_out_as_null_is_null():
    optional = {"type": ["integer", "null"]}
    inner = {"properties": {"x": optional}, "required": ["x"]}
    schema = {"properties": {"a": optional, "b": optional, "c": inner}, "required": ["a", "c"]}
    text = WRITINGS["minimax-m3"].write(("f", {"c": {}}))
    calls = found("minimax-m3", text, [tool("f", schema)]).calls
    assert calls == [("f", {"c": {"x": None}, "a": None})]
