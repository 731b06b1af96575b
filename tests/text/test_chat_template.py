import json

import pytest

from tests.support.chat_models import TOOLS
from tests.support.conversations import conversation, parse, reply_spec
from tests.support.text import metaspace_tokenizer, write_model
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.errors import Failure
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_worker.checkpoint import Checkpoint


def render(tokenizer, messages, **fields):
    return tokenizer.render_chat(
        parse(ChatRequest, messages=messages, **fields).to_request(0).prompt
    )


def history(arguments, text="x"):
    call = {"id": f"call_{text}", "function": {"name": text, "arguments": arguments}}
    return [
        {"role": "user", "content": [{"type": "text", "text": text}], "name": text},
        {"role": "assistant", "content": None, "reasoning_content": text, "tool_calls": [call]},
        {"role": "tool", "content": text, "tool_call_id": call["id"]},
    ]


def with_template(folder, template):
    write_model(folder, metaspace_tokenizer(), template)
    return ModelTokenizer(Checkpoint(str(folder)).tokenizer_files)


@pytest.mark.parametrize("name", ["hermes", "mistral"])
def test_no_field_can_smuggle_in_a_control_token(load, name):
    tokenizer = load(name)

    def control_tokens(text):
        arguments = json.dumps({text: [text]}).replace("<", "\\u003c")
        function = {"name": "f", "description": text, "parameters": {text: {"enum": [text]}}}
        fields = {"tools": [{"function": function}], "chat_template_kwargs": {"note": text}}
        token_ids = tokenizer.encode(render(tokenizer, history(arguments, text), **fields))
        assert tokenizer.decode(token_ids).count(text) >= 12
        return [n for n in token_ids if n in tokenizer.added_token_ids.values()]

    assert control_tokens("".join(tokenizer.added_token_ids)) == control_tokens("harmless")


@pytest.mark.parametrize(
    "name", ["chat_template", "tools", "messages", "conversations", "tokenize", "eos_token", "self"]
)
def test_template_variables_cannot_replace_what_the_router_passes(load, name):
    with pytest.raises(Failure, match=name) as refusal:
        render(load("hermes"), history("{}"), chat_template_kwargs={name: "{{ 7 * 7 }}"})
    assert refusal.value.param == "chat_template_kwargs"


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ('{"city":"Tromsø"}', '{"city": "Tromsø"}'),
        ({"city": "Oslo"}, '{"city": "Oslo"}'),
        *((nothing, "{}") for nothing in ["", "null", None]),
        *((raw, json.dumps({"raw_arguments": raw})) for raw in ['{"city": "Os', "[1]", "[" * 9999]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_arguments_of_earlier_calls_reach_the_template_as_an_object(load, arguments, shown):
    assert f'"arguments": {shown}}}</tool_call>' in render(load("hermes"), history(arguments))


def test_ids_are_shortened_alike_for_a_template_that_insists(load):
    prompt = render(load("mistral"), history("{}"))
    call_id = prompt.partition('"id": "')[2][:9]
    assert call_id.isalnum() and f"tool x #{call_id}\n" in prompt


def test_developer_is_system_unless_the_template_knows_it(tmp_path):
    messages = [{"role": role, "content": role[0]} for role in ("system", "developer", "user")]
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
    assert render(with_template(tmp_path, template), messages) == "system:s\n\nd;user:u;"
    knowing = with_template(tmp_path, template + "{% if role == 'developer' %}{% endif %}")
    assert render(knowing, messages) == "system:s;developer:d;user:u;"


def test_a_template_that_only_talks_of_tools_refuses_them(tmp_path):
    tokenizer = with_template(tmp_path, "You have no tools. {{ messages[0].content }}")
    with pytest.raises(Failure, match="does not support tools"):
        render(tokenizer, history("{}")[:1], tools=TOOLS)
    with pytest.raises(Failure, match="tool calls or their results"):
        render(tokenizer, history("{}"))
    assert render(tokenizer, history("{}")[:1], tools=TOOLS, tool_choice="none").endswith("x")


def test_an_unknown_format_of_calls_names_the_flag(tmp_path):
    with pytest.raises(Failure, match="--tool-format"):
        tokenizer = with_template(tmp_path, "{{ tools }}{{ messages }}")
        reply_spec(tokenizer, conversation(tools=TOOLS))


def test_the_last_message_can_be_continued(load):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Once upon"}]
    assert render(load("hermes"), messages, continue_final_message=True).endswith("\nOnce upon")
