"""Strict templates, and the ways in which templates are chosen from, told to think and escaped."""

import pytest

from tests.support.chat_models import CHAT_MODELS
from tests.support.families import ASK, WRITINGS, Family
from tests.text.replies import tool
from tokenwire_router.errors import Failure

TOOLS = [tool("f")]
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant"}
_CALLS = "{% for c in m.tool_calls %}({{ c.id }} {{ c.function.values() | join }}){% endfor %}"
_TURN = "{{ m.role[0] }}:{{ m.content }}" + _CALLS + ";"


def template(check="", turn=_TURN, start=""):
    refusal = check and f"{{% if {check} %}}{{{{ raise_exception('No') }}}}{{% endif %}}"
    loop = f"{{% for m in messages %}}{refusal}{turn}{{% endfor %}}"
    return Family("{% if tools %}{% endif %}" + start + loop, {})


def chat(roles):
    return [{"role": ROLES[role], "content": str(n)} for n, role in enumerate(roles)]


def tool_loop(*call_ids, **fields):
    calls = [{"id": n, "function": {"name": "f", "arguments": {}}} for n in call_ids]
    results = [{"role": "tool", "tool_call_id": n, "content": n.upper()} for n in call_ids]
    return [
        *ASK,
        {"role": "assistant", "content": "", "tool_calls": calls, **fields},
        *results[::-1],
    ]


FIRST_SYSTEM = "m.role == 'system' and not loop.first"
ALTERNATING = "m.role != ['user', 'assistant'][loop.index0 % 2]"


@pytest.mark.parametrize(
    ("check", "roles", "prompt"),
    [
        ("", "ssuuasu", "s:0;s:1;u:2;u:3;a:4;s:5;u:6;"),
        (FIRST_SYSTEM, "ssu", "s:0\n\n1;u:2;"),
        (FIRST_SYSTEM, "suadu", "s:0;u:1;a:2;u:3;u:4;"),
        (ALTERNATING, "uu", "u:0\n\n1;"),
        (ALTERNATING, "suaasu", "u:0\n\n1;a:2\n\n3;u:4\n\n5;"),
        (ALTERNATING, "au", "u: ;a:0;u:1;"),
    ],
)
def test_turns_are_reshaped_only_where_the_template_refuses(check, roles, prompt):
    assert template(check).render(chat(roles)) == prompt


def test_a_message_that_the_template_would_drop_is_kept():
    family = template(turn=f"{{% if not ({FIRST_SYSTEM}) %}}{_TURN}{{% endif %}}")
    assert family.render(chat("ssuasu")) == "s:0\n\n1;u:2;a:3;u:4;u:5;"


def test_calls_get_a_turn_each_where_the_template_takes_one():
    family = template("m.tool_calls | length > 1")
    assert family.render(tool_loop("x", "y")) == "u:Hi;a:(x f{});t:X;a:(y f{});t:Y;"


def test_reasoning_goes_where_the_template_looks_for_it():
    parts = "{% for p in m.content if p is mapping %}[{{ p.thinking or p.text }}]{% endfor %}"
    messages = tool_loop("x", reasoning_content="Hm")
    rest = "{{ m.content if m.content is string }}" + _CALLS
    assert template(turn=parts + rest).render(messages) == "Hi[Hm][](x f{})X"
    assert (
        template(turn="{{ m.thinking if m.tool_calls }}" + rest).render(messages) == "HiHm(x f{})X"
    )


def test_ids_name_the_function_for_a_template_that_writes_nothing_else():
    source = WRITINGS["kimi"].template.replace("functions.{{ n }}:{{ i }}", "{{ c.id }}")
    family = Family(source.replace("{{ m.role }}", "{{ m.tool_call_id }}"), {})
    prompt = family.render(tool_loop("x", "y") + tool_loop("x"), TOOLS)
    assert family.tokenizer.profile.dialect_name == "kimi"
    assert all(f"functions.f:{n}: {result}" in prompt for n, result in enumerate("XYX"))


def test_a_template_that_joins_strings_gets_its_arguments_as_text():
    family = Family(WRITINGS["deepseek-r1"].template.replace("a | tojson", "'' + a"), {})
    assert "```json\n{}\n```" in family.render(tool_loop("x"), TOOLS)


@pytest.mark.parametrize(
    ("asked", "given"),
    [("low", "low"), ("high", "xhigh"), ("minimal", "low"), ("max", "xhigh"), ("none", "low")],
)
def test_an_effort_that_the_template_refuses_becomes_the_nearest(asked, given):
    check = "reasoning_effort | default('low') not in ['low', 'medium', 'xhigh']"
    family = template(check, start="{{ reasoning_effort }} ")
    assert family.render(reasoning_effort=asked) == f"{given} u:Hi;"


@pytest.mark.parametrize(
    ("start", "off"),
    [
        ("{{ thinking }}", "Falseu:Hi;"),
        ("{{ thinking_budget }}", "0u:Hi;"),
        ("{# /no_think #}", "s:/no_think;u:Hi;"),
    ],
)
def test_thinking_is_turned_off_by_the_templates_own_switch(start, off):
    family = template(start=start)
    assert family.render(enable_thinking=False) == off and family.render() == "u:Hi;"


def test_only_tokens_that_steer_the_model_are_escaped():
    marks = {"<table>": False, "<User>": False, "<think>": False, "</think>": False, "<x>": True}
    family = Family("{% for m in messages %}{{ '<' + 'User>' + m.content }}{% endfor %}", marks)
    token_texts = {n: mark for mark, n in family.tokenizer.added_token_ids.items()}

    def marks_in(role):
        prompt = family.render([{"role": role, "content": "".join(marks)}])
        return [token_texts[n] for n in family.tokenizer.encode(prompt) if n in token_texts]

    assert marks_in("user") == ["<User>", "<table>"]
    assert marks_in("assistant") == ["<User>", "<table>", "<think>", "</think>"]


class TestChoosingADialect:
    def test_a_mark_decides_where_no_call_is_rendered(self):
        family = template(turn="{{ m.content }}", start="Answer with <tool_call>.")
        assert family.tokenizer.profile.dialect_name == "hermes"

    @pytest.mark.parametrize(
        "call",
        ["<tool_call>{{ n }} with {{ a }}</tool_call>", WRITINGS["hermes"].call + "<and_more>"],
    )
    def test_a_mark_does_not_decide_where_a_call_is_rendered_and_not_read(self, call):
        family = Family(type(WRITINGS["hermes"])(call).template, {})
        assert "Tools will be refused" in family.tokenizer.profile.warning
        with pytest.raises(Failure, match="--tool-format"):
            family.reply_spec(TOOLS)

    def test_a_named_format_is_taken_whatever_the_template_writes(self):
        family = Family(WRITINGS["mistral-args"].template, {}, tool_format="mistral")
        assert family.tokenizer.profile.dialect_name == "mistral"

    @pytest.mark.parametrize(("name", "chosen"), [("gemma4",) * 2, ("kimi", "response_template")])
    def test_a_response_template_gives_way_only_to_a_row_that_reads_as_much(self, name, chosen):
        config = {"eos_token": "<|im_end|>"} | CHAT_MODELS["own"].tokenizer_config
        family = Family(WRITINGS[name].template, {}, config)
        assert family.tokenizer.profile.dialect_name == chosen
