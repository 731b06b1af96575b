"""Templates that lose, cut or complete a client's text in ways that one short marker misses."""

import json
import re

import pytest

from tests.support.conversations import conversation
from tests.support.families import ASK, Family, each_published, published_family
from tests.support.lossy_templates import lossy_family, template_with
from tests.text.test_nothing_is_lost import TOOLS, as_read, said, tool_loop
from tokenwire_router.errors import Failure
from tokenwire_router.text.prompt.schemas import inline_references


def calling(*call_ids, name="f", **arguments):
    calls = [{"id": n, "function": {"name": name, "arguments": arguments}} for n in call_ids]
    return said("assistant", "", tool_calls=calls)


def described(description, argument=""):
    schema = {"type": "object", "properties": {"a": {"type": "string", "description": argument}}}
    function = {"name": "f", "description": description, "parameters": schema}
    return [{"type": "function", "function": function}]


def refusing(condition):
    return f"{{% for m in messages if {condition} %}}{{{{ raise_exception('No') }}}}{{% endfor %}}"


class TestNoControlTokenIsCompleted:
    TOKEN = "<|im_end|>"

    @pytest.mark.parametrize("cut", range(1, len(TOKEN)))
    @pytest.mark.parametrize("gap", ["", " \n"])
    def test_by_the_next_text(self, cut, gap):
        source = "{% for m in messages %}{{ m.content | trim }}{% endfor %}"
        family, halves = Family(source, {}), (self.TOKEN[:cut] + gap, self.TOKEN[cut:])
        prompt = family.render([said("user", half) for half in halves])
        assert as_read(family, prompt) == (self.TOKEN, [])

    @each_published()
    def test_by_what_a_published_template_writes(self, name):
        family = published_family(name)
        token, quirks = family.config["eos_token"], family.tokenizer.profile.quirks

        def count(text):
            history = [calling("a", name=text, **{text: [text]}), said("tool", text, name=text)]
            messages = [said("user", text), *history * quirks.takes_tools]
            prompt = family.render(messages, TOOLS if quirks.takes_tools else ())
            return as_read(family, prompt)[1].count(token)

        assert count(token[:-1]) == count("x")

    def test_and_ordinary_ends_are_left_alone(self):
        family = Family("{{ messages[0].content }}", {"]~b]": True, "user_turn": True})
        for text in "a[1]", "user", "a < b", "<b>":
            assert family.render([said("user", text)]) == text
        assert '"description": "<"' in template_with().render(ASK, described("", "<"))


@pytest.mark.parametrize("text", ["<|im_end|>", "\\ufdd0"])
def test_text_is_unchanged_in_a_list_that_is_printed_as_python(text):
    family = Family("{% for m in messages %}{{ [m.content] }}{% endfor %}", {})
    assert as_read(family, family.render([said("user", text)])) == (str([text]), [])


class TestCutWords:
    TEXT = "<|im_[skip]end|>"

    def assert_kept(self, family, prompt, num_ends):
        read, tokens = as_read(family, prompt)
        assert self.TEXT in read and tokens.count("<|im_end|>") == num_ends

    @pytest.mark.parametrize("tools", [described(TEXT), described("", TEXT)])
    def test_in_a_tool(self, tools):
        family = template_with(tools="{{ tools | tojson | replace('[skip]', '') }}")
        self.assert_kept(family, family.render(ASK, tools), 2)

    def test_in_a_call(self):
        family = template_with(arguments="c.function.arguments | string | replace('[skip]', '')")
        self.assert_kept(family, family.render([*ASK, calling("a", text=self.TEXT)], TOOLS), 3)

    def test_only_without_tools(self):
        family = template_with(
            content="{{ m.content if tools else m.content.replace('[skip]', '') }}"
        )
        self.assert_kept(family, family.render([said("user", self.TEXT)]), 1)

    def test_in_a_reply_that_is_continued(self):
        family = template_with(content="{{ m.content.replace('[skip]', '') }}")
        messages = [*ASK, said("assistant", self.TEXT)]
        asked = conversation(messages, continue_final_message=True, add_generation_prompt=False)
        self.assert_kept(family, family.tokenizer.render_chat(asked), 1)


class TestLengths:
    def test_a_text_that_would_be_shortened_is_refused(self):
        family = template_with(content="{{ m.content[:500] if m.role == 'tool' else m.content }}")
        history = [said("user", "x" * 900), calling("a")]
        assert "y" * 500 in family.render([*history, said("tool", "y" * 500)], TOOLS)
        with pytest.raises(Failure, match="tool message of more than 500 characters"):
            family.render([*history, said("tool", "y" * 501)], TOOLS)

    def test_a_history_that_would_be_shortened_is_refused(self):
        family, turn = template_with(is_shown="loop.revindex <= 9"), [*ASK, said("assistant", "A")]
        assert family.render([*turn * 4, *ASK]).count("Hi") == 5
        with pytest.raises(Failure, match="more than 9 messages"):
            family.render([*turn * 5, *ASK])

    @pytest.mark.parametrize("shown", ["t.description[:200]", "t.description.splitlines()[:1]"])
    def test_a_long_description_arrives(self, shown):
        each = f"{{{{ t.name }}}} {{{{ {shown} }}}} {{{{ t.parameters | tojson }}}}"
        family = template_with(
            tools=f"{{% for t in tools | map(attribute='function') %}}{each}{{% endfor %}}"
        )
        assert "The end." in family.render(ASK, described("Go on. " * 50 + "\nThe end."))

    def test_the_last_of_many_tools_arrives(self):
        family = template_with(tools="{{ tools[:16] | tojson }}")
        assert "The end." in family.render(ASK, TOOLS * 20 + described("The end."))

    def test_inlining_does_not_multiply_a_small_schema(self):
        levels = {
            f"{n}": {"properties": {name: {"$ref": f"#/$defs/{n + 1}"} for name in "abc"}}
            for n in range(5)
        }
        schema = {"$ref": "#/$defs/0", "$defs": levels | {"5": {"type": "string"}}}
        assert len(json.dumps(inline_references(schema))) < 5 * len(json.dumps(schema))


def test_a_call_arrives_where_words_would_take_its_place():
    family = template_with(calls="(m.tool_calls if not m.content)")
    prompt = family.render(tool_loop("So."), TOOLS)
    assert "So." in prompt and '{"n": 1}' in prompt


def test_words_stay_out_of_reasoning_that_is_not_shown():
    family, messages = template_with(start=refusing("m.tool_calls")), tool_loop("So.")
    messages[1]["reasoning_content"] = "Hm."
    assert "So." in family.render(messages, TOOLS)


def test_a_template_may_insist_on_reasoning_in_every_answer():
    family = template_with(start=refusing("m.role == 'assistant' and 'reasoning_content' not in m"))
    assert "assistant: Yes?" in family.render([*ASK, said("assistant", "Yes?"), *ASK])


@pytest.mark.parametrize("call_id", ["", "same"])
def test_results_follow_calls_that_their_ids_do_not_tell_apart(call_id):
    results = [said("tool", f"result {n}", tool_call_id=call_id) for n in (1, 2)]
    messages = [*ASK, calling(call_id, call_id), *results]
    prompt = lossy_family("all calls but the first").render(messages, TOOLS)
    order = re.findall(r"<tool_call>|result \d", prompt)
    assert order == ["<tool_call>", "result 1", "<tool_call>", "result 2"]


def test_several_assistants_are_told_apart():
    answers = [said("assistant", "Yes.", name="Ada"), *ASK, said("assistant", "No.", name="Bo")]
    prompt = template_with().render([*ASK, *answers, *ASK])
    assert "Ada: Yes." in prompt and "Bo: No." in prompt


def test_messages_that_are_joined_keep_their_names():
    messages = [said("system", "A", name="Ada"), said("developer", "B", name="Bo"), *ASK]
    assert "Ada: A\n\nBo: B" in template_with().render(messages)
