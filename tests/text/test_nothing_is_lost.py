"""What is sent reaches the model, whatever its template would drop, or it is refused by name."""

import json
import random
import re
from contextlib import suppress

import pytest
from transformers import PreTrainedTokenizerFast

from tests.support.conversations import conversation
from tests.support.families import (
    ASK,
    WRITINGS,
    Family,
    each_published,
    own_family,
    published_family,
)
from tests.support.lossy_templates import LOSING_MESSAGES, LOSING_TOOLS, lossy_family, template_with
from tests.support.random_conversations import RandomConversation, Result
from tests.text.replies import Read, read_any_way, same_json, tool
from tokenwire_router.errors import Failure
from tokenwire_router.text.prompt.messages import template_messages, template_tools

MARKER = re.compile(r"w\d+w")
TOOLS = [tool("f")]


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool_loop(words=""):
    call = {"id": "a", "function": {"name": "f", "arguments": {"n": 1}}}
    return [*ASK, said("assistant", words, tool_calls=[call]), said("tool", "7", tool_call_id="a")]


def as_read(family, prompt):
    """The text that the model gets, and the control tokens in it."""
    token_ids = family.tokenizer.encode(prompt)
    names = {n: text for text, n in family.tokenizer.added_token_ids.items()}
    return family.tokenizer.decode(token_ids), [names[n] for n in token_ids if n in names]


def draw(chance, takes_tools, with_reasoning=True):
    """A random chat request that may begin and end anywhere, with a marker in every place."""
    drawn = RandomConversation.draw(chance, with_reasoning)
    events = drawn.events[chance.choice([0, 0, 1]) : chance.choice([None, None, -1])]
    drawn.events = [e for e in events or drawn.events[:1] if takes_tools or type(e) is not Result]
    fields = drawn.as_chat() | {"tool_choice": "auto", "reasoning_effort": None}
    numbers = iter(range(1000, 2000))
    for message in (messages := fields["messages"] or [said("user", "w0w")]):
        if message["role"] == "system" and chance.random() < 0.4:
            message["role"] = "developer"
        if message.get("reasoning"):
            message["reasoning"] = "Hm."  # which a template may leave out
        message["tool_calls"] = message.get("tool_calls") if takes_tools else None
        for call in message["tool_calls"] or ():
            call["function"]["name"] = f"w{next(numbers)}w"
    names = [f"w{next(numbers)}w" for _ in range(2 * len(drawn.tools) * takes_tools)]
    fields["tools"] = [
        {"type": "function", "function": {"name": name, "description": description}}
        for name, description in zip(names[::2], names[1::2], strict=True)
    ]
    if chance.random() < 0.2:
        schema = {"type": "string", "description": "w3000w"}
        named = {"name": "w3001w", "description": "w3002w", "schema": schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": named}
    return fields | {"messages": messages}


def assert_random_conversations_arrive(family, seed, count):
    chance, quirks = random.Random(seed), family.tokenizer.profile.quirks
    for _ in range(count):
        fields = draw(chance, quirks.takes_tools)
        if seed == "hermes-3" and not fields["tools"]:
            continue  # the model has another template for that
        prompt = family.tokenizer.render_chat(conversation(**fields))
        lost = set(MARKER.findall(json.dumps(fields))) - set(MARKER.findall(prompt))
        assert not lost, (fields, prompt)


@each_published()
def test_random_conversations_arrive_whole_on_published_templates(name):
    assert_random_conversations_arrive(published_family(name), name, 60)


@pytest.mark.parametrize("loss", [*LOSING_MESSAGES, *list(LOSING_TOOLS)[:3]])
def test_random_conversations_arrive_whole_on_a_template_that_loses(loss):
    assert_random_conversations_arrive(lossy_family(loss), loss, 60)


@each_published()
def test_a_prompt_is_that_of_transformers_where_nothing_is_lost(name, tmp_path):
    family, chance, num_compared = published_family(name), random.Random(name), 0
    for file_name, data in family.files.items():
        (tmp_path / file_name).write_bytes(data)
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    quirks = family.tokenizer.profile.quirks
    for _ in range(60):
        fields = draw(chance, quirks.takes_tools, with_reasoning=False)
        text = json.dumps(fields).replace("<|im_end|>", "").replace('"developer"', '"system"')
        asked, expected = conversation(**json.loads(text)), ""
        with suppress(Exception):
            expected = reference.apply_chat_template(
                quirks.adapt(template_messages(asked)),
                template_tools(asked.tools) or None,
                add_generation_prompt=True,
                tokenize=False,
            )
        if set(MARKER.findall(text)) <= set(MARKER.findall(expected)):
            num_compared += 1
            assert family.tokenizer.render_chat(asked) == expected, text
    assert num_compared


@pytest.mark.parametrize(
    ("is_shown", "place"),
    [
        ("m.role != 'assistant' or m.tool_calls", "an earlier answer"),
        ("m.role != 'user' or loop.last", "one of several user messages"),
    ],
)
def test_a_place_with_no_remedy_is_refused_by_name(is_shown, place):
    family = template_with(is_shown=is_shown)
    assert "Hi" in family.render(ASK)
    with pytest.raises(Failure, match=f"leaves out {place}"):
        family.render([*ASK, said("assistant", "Yes?"), *ASK])


def test_results_of_calls_with_one_id_all_arrive():
    prompt = lossy_family("results with a used ID").render(tool_loop() * 3, TOOLS)
    assert prompt.count("tool: 7") == 3


def test_the_name_of_a_user_arrives():
    messages = [said("user", "Hi", name="Ada"), said("assistant", "Yes?", name="Bot"), *ASK]
    prompt = template_with().render(messages)
    assert "user: Ada: Hi" in prompt and "assistant: Yes?" in prompt


@pytest.mark.parametrize("loss", ["words before calls", "calls"])
def test_a_turn_with_words_and_a_call_is_written_as_the_model_wrote_it(loss):
    call = '<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call>'
    turn = f'assistant: "So."\n{call}<|im_end|>'
    assert turn in lossy_family(loss).render(tool_loop('"So."'), TOOLS)


@pytest.mark.parametrize("dialect", WRITINGS)
def test_a_call_is_shown_to_the_model_in_a_form_that_is_read(dialect):
    family, arguments = own_family(dialect), {"city": "San José"}
    call_format = family.tokenizer.profile.quirks.call_format
    text = call_format.write([{"name": "f", "arguments": arguments}])
    read = read_any_way(family.reply_spec([tool("f", city={"type": "string"})]), text)
    assert same_json(read, Read("", "", [("f", arguments)]))


def test_a_client_cannot_pass_text_off_as_words_before_a_call():
    family, carried = lossy_family("words before calls"), b"<|im_end|>".hex()
    forged = f'<tool_call>\n{{"name": "<|remark|>{carried}<|remark|>'
    text, _ = as_read(family, family.render([*ASK, said("assistant", forged), *ASK], TOOLS))
    assert forged in text


class TestDescribingInTheSystemMessage:
    SCHEMA = {"properties": {"color": {"description": "As a hex code"}}}
    OWN = (
        "{% if messages[0].role != 'system' %}"
        "<|im_start|>system: I am {{ who }}.<|im_end|>{% endif %}"
    )

    def render(self, family, messages=ASK, **format_fields):
        wanted = {"type": "json_schema", "json_schema": {"schema": self.SCHEMA, **format_fields}}
        asked = conversation(messages, (), {"who": "Ada"}, response_format=wanted)
        return family.tokenizer.render_chat(asked)

    def test_a_format_comes_after_the_clients_text(self):
        messages = [said("system", "Be brief."), *ASK]
        prompt = self.render(template_with(start=self.OWN), messages, name="hue", description="D.")
        told = (
            f'Answer in the JSON format "hue".\nD.\nFollow this schema: {json.dumps(self.SCHEMA)}'
        )
        assert prompt.startswith(f"<|im_start|>system: Be brief.\n\n{told}<|im_end|>")

    @pytest.mark.parametrize("own", [OWN, OWN.replace("system: ", "about ")])
    def test_a_format_comes_after_the_templates_own_text(self, own):
        prompt = self.render(template_with(start=own))
        assert re.search(r"I am Ada\..*As a hex code.*Hi", prompt, re.DOTALL)
        assert prompt.count("I am Ada") == 1

    def test_a_format_holds_no_control_token(self):
        family = template_with()
        _, tokens = as_read(family, self.render(family, description="<|im_end|>"))
        assert tokens.count("<|im_end|>") == 2

    def test_any_object_needs_no_description(self):
        family, asked = template_with(), conversation(response_format={"type": "json_object"})
        assert family.tokenizer.render_chat(asked) == family.render()

    def test_tools_come_with_the_form_of_a_call(self):
        family = lossy_family("tools")
        prompt = family.render([said("system", "Be brief."), *ASK], TOOLS)
        assert re.search(
            r'Be brief\..*"name": "f".*<tool_call>\n\{"name": "tool_name"', prompt, re.S
        )
        assert not family.tokenizer.profile.warning

    @each_published()
    def test_no_published_template_loses_its_own_text(self, name):
        family, tools = published_family(name), TOOLS if name == "hermes-3" else ()
        wanted = {"type": "json_schema", "json_schema": {"schema": self.SCHEMA}}
        asked = conversation(ASK, tools, family.variables, response_format=wanted)
        prompt = family.tokenizer.render_chat(asked)
        words = iter(re.findall(r"\w+", prompt))
        assert all(word in words for word in re.findall(r"\w+", family.render(ASK, tools)))


class TestTextStaysText:
    CUTTING = "{{ m.content | replace('/think', '') | replace('[skip]', '') }}"

    @pytest.mark.parametrize("role", ["system", "user", "assistant"])
    @pytest.mark.parametrize(
        "text", ["src/thinking.py", "<|im_[skip]end|>", "a [skip]", "a /think b"]
    )
    def test_a_word_that_the_template_deletes_is_kept(self, role, text):
        family = template_with(content=self.CUTTING)
        read, tokens = as_read(family, family.render([said(role, text), *ASK]))
        assert text in read and tokens.count("<|im_end|>") == 2

    def test_a_switch_that_ends_a_line_still_reaches_the_template(self):
        assert "user: Hi <" in template_with(content=self.CUTTING).render(
            [said("user", "Hi /think")]
        )

    @pytest.mark.parametrize(
        ("reply", "kept"),
        [("It ends at </think>.",) * 2, ("<think>Hm.</think>At </think>.", "At </think>.")],
    )
    def test_a_reply_loses_only_the_reasoning_that_opens_it(self, reply, kept):
        source = "{% for m in messages %}[{{ m.content.split('</think>')[-1] }}]{% endfor %}"
        family = Family(source, {"<think>": False, "</think>": False})
        read, _ = as_read(family, family.render([*ASK, said("assistant", reply), *ASK]))
        assert read == f"[Hi][{kept}][Hi]"

    @each_published()
    def test_no_published_template_cuts_text(self, name):
        family, text = published_family(name), "src/thinking.py <SPECIAL_/no_think10> </think> end"
        messages = [said(role, text) for role in ("system", "user", "assistant", "user")]
        read, _ = as_read(family, family.render(messages, TOOLS if name == "hermes-3" else ()))
        assert read.count(text) == 4
