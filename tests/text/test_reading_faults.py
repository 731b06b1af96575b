"""Replies that are damaged, unusual or degenerate, and prompts that end inside one."""

import itertools
import json
import sys
from dataclasses import replace

import pytest

from tests.support.chat_models import CHAT_MODELS
from tests.support.conversations import conversation, reply_spec
from tests.support.families import WRITINGS, Family, own_family
from tests.text.replies import Read, read_any_way, same_json, tool
from tokenwire_router.text.reply.parser import ReplyParser

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TOOLS = [tool("f", a=STRING, b=STRING, n=INTEGER), tool("g")]
TAGGED = ["qwen-xml", "seed", "glm-4.5", "glm-4.7", "minimax", "deepseek-v3.2"]
VALUE_CLOSERS = ("</parameter>", "</arg_value>", "</｜DSML｜parameter>")
each_tagged = pytest.mark.parametrize("name", TAGGED)


def found(name, text, tools=TOOLS, **ending):
    return read_any_way(own_family(name).reply_spec(tools), text, **ending)


def value_closer(name):
    return next(mark for mark in VALUE_CLOSERS if mark in WRITINGS[name].call)


@pytest.mark.parametrize("name", ["qwen-xml", "glm-4.7", "deepseek-v4"])
@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"$ref": "#/$defs/Place"}, '{"x": 1}', {"x": 1}),
        ({"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}]}, '{"x": 1}', {"x": 1}),
        ({"allOf": [{"$ref": "#/$defs/Place"}]}, "{'x': None}", {"x": None}),
        ({"oneOf": [{"const": True}, {"const": 1}]}, "True", True),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, "2", "2"),
        ({"items": INTEGER}, "[1]", [1]),
        ({"type": "integer"}, " 3.0 ", 3),
        ({"type": "integer"}, "007", 7),
        ({"type": "integer"}, "many", "many"),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "0", False),
        ({"type": "string"}, " 007\n", " 007\n"),
        ({"type": "string"}, "null", "null"),
        ({"type": ["string", "null"]}, "nullable", "nullable"),
        ({"type": ["string", "integer"]}, "007", "007"),
        ({"$ref": "#/properties/v"}, "text", "text"),
    ],
    ids=json.dumps,
)
def test_bare_text_gets_the_type_of_its_schema(name, schema, text, value):
    parameters = {"properties": {"v": schema}, "$defs": {"Place": {"properties": {"x": INTEGER}}}}
    call = WRITINGS[name].write(("f", {"v": text}))
    assert same_json(found(name, call, [tool("f", parameters)]).calls, [("f", {"v": value})])


@each_tagged
def test_an_empty_value_is_left_out_unless_it_may_be_a_string(name):
    text = WRITINGS[name].write(("f", {"n": "", "a": ""}))
    assert found(name, text) == Read(calls=[("f", {"a": ""})])


@each_tagged
@pytest.mark.parametrize("place", range(3))
def test_a_value_that_lacks_its_closing_tag_spoils_no_other(name, place):
    calls = [("f", {"a": "1", "b": "2"}), ("f", {"a": "3"})]
    parts = WRITINGS[name].write(*calls).split(closer := value_closer(name))
    text = closer.join(parts[: place + 1]) + closer.join(parts[place + 1 :])
    reply = found(name, text)
    assert reply.calls == calls[: place // 2] and reply.content and text.endswith(reply.content)


@each_tagged
def test_a_value_may_spell_the_tags(name):
    write = WRITINGS[name].write
    for value in (f"end with {value_closer(name)} here", write(("f", {"a": "1", "b": "2"})), "\n"):
        call = ("f", {"a": value, "n": 1})
        assert found(name, write(call)) == Read(calls=[call])


@each_tagged
def test_a_second_value_never_replaces_the_first(name):
    text = WRITINGS[name].write(("f", {"a": "1", "twin": "2"})).replace("twin", "a")
    assert found(name, text) == Read(content=text)


@pytest.mark.parametrize("name", [*TAGGED, "gemma4", "lfm"])
def test_a_call_without_its_closer_counts_if_it_was_offered_and_the_model_stopped(name):
    def unclosed(tool_name):
        text = WRITINGS[name].write((tool_name, {"a": "1"}))
        return text[: text.rindex("<")]

    assert found(name, unclosed("f")) == Read(calls=[("f", {"a": "1"})])
    if name != "lfm":  # whose list shows where it ends
        assert found(name, unclosed("f"), is_cut=True) == Read(content=unclosed("f"))
        assert found(name, unclosed("other")) == Read(content=unclosed("other"))


def test_a_function_tag_without_an_opener_counts_if_it_was_offered():
    def unopened(name):
        return "So. " + WRITINGS["qwen-xml"].write((name, {"n": 1})).removeprefix("<tool_call>\n")

    assert found("qwen-xml", unopened("f")) == Read("", "So.", [("f", {"n": 1})])
    for text in (unopened("other"), "Write <function=f> to call it."):
        assert found("qwen-xml", text) == Read(content=text)


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "glm-4.7", "kimi", "gemma4", "lfm"])
def test_a_call_in_a_thought_counts_only_if_the_model_stops_after_it(name):
    opener, closer = WRITINGS[name].thought
    calls = [("f", {"n": 1}), ("g", {})]
    draft = "Hm. " + WRITINGS[name].write(*calls)

    assert found(name, f"{opener}{draft}\n") == Read("Hm.", "", calls)
    assert found(name, opener + draft, is_cut=True) == Read(draft)
    assert found(name, f"{opener}{draft} No.") == Read(f"{draft} No.")
    assert found(name, f"{opener}{draft}{closer}Yes.") == Read(draft, "Yes.")
    assert found(name, f"{opener}{draft[:-30]}{closer}Yes.") == Read(draft[:-30].rstrip(), "Yes.")


@pytest.mark.parametrize(
    ("name", "text", "reply"),
    [
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
            ' to=functions.f<|channel|>commentary json<|message|>{"n": 1}',
            Read("Hm.", "Wait.", [("f", {"n": 1})]),
        ),
        ("gpt-oss", "<|channel|>analysis to=functions.g<|message|>{}", Read(calls=[("g", {})])),
        ("gpt-oss", "<|channel|>final<|message|>to=me", Read(content="to=me")),
        ("llama4", '{"name": "g", "parameters": {}}', Read(calls=[("g", {})])),
        ("llama4", "<|python_start|>[g()]<|python_end|>", Read(calls=[("g", {})])),
        ("llama4", "[see(this)] link", Read(content="[see(this)] link")),
        ("granite-3", '[{"name": "g"}]', Read(calls=[("g", {})])),
        (
            "hermes",
            '<tool_call>{"arguments": {"n": 1}, "name": "f"}',
            Read(calls=[("f", {"n": 1})]),
        ),
        (
            "hermes",
            '<tool_call>{"name": "f", "arguments": {"a": "\n"}}',
            Read(calls=[("f", {"a": "\n"})]),
        ),
        (
            "hermes",
            'A <tool_call> is <tool_call>{"name": "g"}',
            Read("", "A <tool_call> is", [("g", {})]),
        ),
        (
            "lfm",
            "<|tool_call_start|>[g(from='''a'b''', x-y=(1, true,), z='\\x41\\u00e9\\d',)]",
            Read(calls=[("g", {"from": "a'b", "x-y": [1, True], "z": "Aé\\d"})]),
        ),
        (
            "gemma4",
            '<|tool_call>call:a.b-c{s:<|"|>x<tool_call|>y<|"|>z<|"|>}<tool_call|>',
            Read(calls=[("a.b-c", {"s": 'x<tool_call|>y<|"|>z'})]),
        ),
    ],
)
def test_other_spellings_that_models_use(name, text, reply):
    assert found(name, text) == reply


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hermes", '<tool_call>{"name": "f", "argumets": {"n": 1}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"n": 1}, "a": "x"}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "f"}, "arguments": {"n": 1}}</tool_call>'),
        ("mistral-args", '[TOOL_CALLS]f[ARGS]{"n": 1}, "a": "x"}'),
        ("lfm", "<|tool_call_start|>[f(1, a='x')]<|tool_call_end|>"),
        ("lfm", "<|tool_call_start|>[f(n=1 + 2)]<|tool_call_end|>"),
        ("lfm", "<|tool_call_start|>[f(a=" + "[" * 999 + "]" * 999 + ")]<|tool_call_end|>"),
        ("gemma4", '<|tool_call>call:f{a:<|"|>x,b:<|"|>y<|"|>}<tool_call|>'),
    ],
    ids=lambda text: text[:60],
)
def test_a_call_that_would_lose_or_change_an_argument_is_content_and_is_counted(name, text):
    assert found(name, text) == Read(content=text)
    parser = ReplyParser(own_family(name).reply_spec(TOOLS))
    parser.finish(text)
    assert parser.sections.num_damaged_calls == 1


@pytest.mark.parametrize(
    ("name", "start", "token"),
    [
        ("qwen-xml", "<tool_call><function=f>", "<parameter=a>"),
        ("qwen-xml", "<tool_call><function=f><parameter=a>", "</parameter>"),
        ("qwen-xml", "<tool_call>", "\n\n"),
        ("qwen-xml", "<think>", "<tool_call>"),
        ("hermes", "", '<tool_call>{"name": '),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": "', "</tool_call>"),
    ],
)
def test_reading_a_degenerate_reply_takes_steps_in_proportion(name, start, token):
    def count_steps(num_tokens):
        """Each call of a function is one, and so is each character that waits to be read again."""
        parser, calls, num_waiting = ReplyParser(spec), itertools.count(), 0
        scanner = parser._scanner
        sys.setprofile(lambda *event: next(calls))
        try:
            for piece in [start, *[token] * num_tokens]:
                parser.feed(piece)
                num_waiting += len(scanner._text) - scanner._at
            parser.finish()
        finally:
            sys.setprofile(None)
        return next(calls) + num_waiting

    spec = own_family(name).reply_spec(TOOLS)
    assert count_steps(800) < 4.5 * count_steps(200)


def continuing(tokenizer, start, tools=TOOLS):
    messages = [{"role": "user", "content": "<think>"}, {"role": "assistant", "content": start}]
    return reply_spec(tokenizer, conversation(messages, tools, continue_final_message=True))


@pytest.mark.parametrize(
    ("start", "text", "reply"),
    [
        ("<think>So", " far.</think>Yes.", Read(" far.", "Yes.")),
        ("<think>Hm.</think>It", " is <think>", Read("", " is <think>")),
        ("It", " is.", Read("", " is.")),
        ('<tool_call>{"name": "f", "arguments": {"n":', " 1}}", Read(calls=[("f", {"n": 1})])),
        ('<tool_call>{"name": "f", "arguments": {"n":', " oh", Read("", " oh")),
        ('<tool_call>{"name": "g"}</tool_call>', "Done.", Read("", "Done.")),
    ],
)
def test_a_prompt_may_end_inside_a_section(start, text, reply):
    assert read_any_way(continuing(own_family("hermes").tokenizer, start), text) == reply


def test_a_template_may_begin_the_thought_itself():
    source = WRITINGS["hermes"].template.replace("assistant: ", "assistant: <think>First,")
    spec = Family(source, {"<|im_start|>": True}).reply_spec()
    assert read_any_way(spec, " this.</think>Yes.") == Read(" this.", "Yes.")


class TestAResponseTemplate:
    def test_calls_are_sent_as_each_ends(self, load):
        spec = reply_spec(load("own"), conversation(tools=TOOLS), "")
        parser = ReplyParser(replace(spec, allows_parallel_calls=False))
        section, arguments = parser.feed('<|run|>f {"n": 1}<|over|><|run|>g')
        assert (section.name, arguments) == ("f", '{"n": 1}') and parser.sections.is_closed

    def test_the_prompt_may_hold_the_start_of_a_section(self, load):
        spec = reply_spec(load("own"), conversation(), "<|im_start|>assistant\n<|muse|>So")
        assert read_any_way(spec, " far.<|over|>Yes.") == Read(" far.", "Yes.")

    @pytest.fixture
    def tagged(self):
        calls = {
            "open_pattern": r"<run (?P<name>\w+)>",
            "close": "<|im_end|>",
            "content": "xml-inline",
            "content_args": {"tag_pattern": r"<(?P<key>\w+)>(?P<value>.*?)</\w+>"},
            "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
        }
        spec = {"start_anchor": "assistant", "fields": {"content": {}, "tool_calls": calls}}
        config = {"eos_token": "<|im_end|>", "response_template": spec}
        family = Family(CHAT_MODELS["own"].template, {}, config)
        return family.reply_spec([tool("f", n={"enum": [1, 2]})])

    def test_an_end_token_may_close_a_call(self, tagged):
        text = "<run f><n>2</n>"
        assert read_any_way(tagged, text, end_token="<|im_end|>") == Read(calls=[("f", {"n": 2})])
        assert read_any_way(tagged, text, is_cut=True) == Read(content=text)
