from types import SimpleNamespace

import pytest
from jinja2 import Template
from transformers import PreTrainedTokenizerFast

from tests.support.chat_models import CHAT_MODELS
from tests.support.text import byte_fallback_tokenizer
from tokenwire_router.text.probe.samples import TOOLS
from tokenwire_router.text.prompt import jinja
from tokenwire_router.text.prompt.jinja import TemplateRunner

_FUNCTION = {"name": "get_weather", "arguments": {"city": "Tromsø", "days": None}}
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": _FUNCTION}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Is it cold?"},
    {
        "role": "assistant",
        "content": "",
        "reasoning_content": "I will look.",
        "tool_calls": [_CALL],
    },
    {"role": "tool", "content": "7", "tool_call_id": _CALL["id"], "name": "get_weather"},
]


def outcome(render, *arguments, **options):
    try:
        return render(*arguments, **options)
    except Exception as error:
        return type(error)


def assert_renders_as_the_library_does(template, is_proven=True):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=byte_fallback_tokenizer(), bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = template
    runner = TemplateRunner(tokenizer)
    # Some templates would print the present time.
    variables = {"add_generation_prompt": True, "enable_thinking": True, "date_string": "today"}
    prompts = []
    for messages, tools in (MESSAGES[1:2], []), (MESSAGES[:2], TOOLS), (MESSAGES, TOOLS):
        runner.run_trial(messages, tools, variables)
        prompts.append(outcome(runner.run, messages, tools, variables))
        # Only the later releases of the library repeat reasoning under this name by themselves.
        both = [m | {"thinking": "I will look."} if "tool_calls" in m else m for m in messages]
        render = tokenizer.apply_chat_template
        assert prompts[-1] == outcome(render, both, tools or None, tokenize=False, **variables)
    assert any("Is it cold?" in str(prompt) for prompt in prompts)
    assert runner.is_proven == {template: is_proven}


@pytest.mark.parametrize("name", CHAT_MODELS)
def test_our_templates(name):
    assert_renders_as_the_library_does(CHAT_MODELS[name].template)


@pytest.mark.parametrize(
    "private", [{}, {"_compile_jinja_template": Template}], ids=["gone", "changed"]
)
def test_the_library_renders_if_its_private_function_fails_the_trial(monkeypatch, private):
    monkeypatch.setattr(jinja, "chat_template_utils", SimpleNamespace(**private))
    assert_renders_as_the_library_does(CHAT_MODELS["hermes"].template, is_proven=False)


def test_one_trial_that_differs_turns_the_compiled_template_off(monkeypatch):
    def miscompile(source, environment):
        return environment.from_string(source.replace("tools | tojson", "tools"))

    monkeypatch.setattr(jinja, "compile_template", miscompile)
    assert_renders_as_the_library_does(CHAT_MODELS["hermes"].template, is_proven=False)


def test_a_field_is_found_as_jinja_finds_it():
    fields = (
        "{{ m.role }} {{ m.absent is defined }} {{ m.items is callable }} {{ m.pop is defined }}"
    )
    assert_renders_as_the_library_does(
        "{{ messages[-1].content }}{{ messages[0].content }}{% for m in "
        "[{'role': 1, 'items': 2, 'pop': 3}] %}" + fields + "{% endfor %}"
    )


def test_published_templates(reference_data):
    paths = list(reference_data.glob("families/*/chat_template.jinja"))
    assert paths
    for path in paths:
        assert_renders_as_the_library_does(path.read_text())
