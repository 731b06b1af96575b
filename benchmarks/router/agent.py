"""What a coding agent brings: a model with tools, a long history, and long calls."""

import json
import random
from dataclasses import replace
from functools import cache
from pydoc_data.topics import topics

from benchmarks.router.passages import Passage, passage
from tests.support.chat_models import ChatModel
from tests.support.text import encode

_TEMPLATE = """\
{%- if tools %}{{- '<|im_start|>system\\nCall these inside <tool_call></tool_call> tags.' }}
{%- for tool in tools %}{{- '\\n' }}{{- tool | tojson }}{%- endfor %}{{- '<|im_end|>\\n' }}
{%- endif %}
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' }}
{%- if message.reasoning_content %}{{- '<think>' + message.reasoning_content + '</think>' }}
{%- endif %}{{- message.content or '' }}
{%- if message.tool_calls %}{%- for call in message.tool_calls %}
{{- '\\n<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{- '}\\n</tool_call>' }}
{%- endfor %}{%- endif %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\\n' }}{%- endif %}"""

MODEL = ChatModel(
    _TEMPLATE,
    '<tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>',
    plain_marks=("<tool_call>", "</tool_call>", "<think>", "</think>"),
)
_MANUAL = "".join(topics.values())
_RESULT_CHARS = 3600


def write_model(folder, template=None):
    """With the chat template in the file `template`, which must write calls as Qwen's does."""
    model = replace(MODEL, template=template.read_text()) if template else MODEL
    config = model.write(folder) / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 2**21})
    )
    return folder


@cache
def tools(count):
    def tool(number):
        text = {"type": "string", "description": _MANUAL[100 * number : 100 * number + 80]}
        parameters = {"type": "object", "properties": {"path": text, "content": text}}
        description = _MANUAL[-300 * number - 300 :][:300]
        function = {"name": f"tool_{number}", "description": description, "parameters": parameters}
        return {"type": "function", "function": function}

    return [tool(number) for number in range(count)]


def exchange(choices):
    """A call and its result, which no cache has seen: part of Python's reference manual."""
    name, start = f"{choices.getrandbits(48):x}", choices.randrange(len(_MANUAL) - _RESULT_CHARS)
    function = {"name": "tool_0", "arguments": json.dumps({"path": f"docs/{name}.txt"})}
    call = {"id": name, "type": "function", "function": function}
    result = f"{name}\n{_MANUAL[start : start + _RESULT_CHARS]}"
    return [
        {"role": "assistant", "content": "I will read on.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": result},
    ]


def turns(seed, num_tokens, count):
    """The messages of `count` turns in a row, of which the first has about `num_tokens`."""
    choices, histories = random.Random(seed), []
    messages = [{"role": "user", "content": f"Work on task {seed}."}]
    num_tokens -= len(encode(json.dumps(tools(20))))
    while num_tokens > 0:
        messages += exchange(choices)
        num_tokens -= len(encode(messages[-1]["content"])) + 50
    for _ in range(count):
        histories.append(messages)
        messages = messages + exchange(choices)
    return histories


def long_call(seed, num_tokens):
    arguments = json.dumps(passage(seed, num_tokens).texts, ensure_ascii=False)
    call = MODEL.call.replace("NAME", "tool_0").replace("ARGUMENTS", arguments)
    return Passage(MODEL.encode(call), {"arguments": arguments})


def reasoned(seed, num_tokens):
    """A reply of which four fifths are reasoning."""
    thought, answer = passage(seed, num_tokens * 4 // 5 - 4), passage(~seed, num_tokens // 5)
    token_ids = MODEL.encode("<think>\n") + thought.token_ids + MODEL.encode("</think>\n")
    return Passage(
        token_ids + answer.token_ids, {"reasoning": thought.texts["content"], **answer.texts}
    )
