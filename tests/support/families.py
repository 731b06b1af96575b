"""A small model for each dialect, written apart from the table, and the published templates."""

import json
import os
import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import jinja2
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support.conversations import conversation, reply_spec
from tokenwire_router.text.tokenizer import ModelTokenizer

ASK = [{"role": "user", "content": "Hi"}]
END_TOKEN = "<|im_end|>"

_MACROS = """
{%- macro bare(v) %}{{ v if v is string else v | tojson }}{% endmacro %}
{%- macro python(v) %}{{ "%r" | format(v) }}{% endmacro %}
{%- macro gemma(v) %}
  {%- if v is string %}<|"|>{{ v }}<|"|>
  {%- elif v is mapping %}{{ "{" }}
    {%- for k, item in v | dictsort(true) %}{{ k }}:{{ gemma(item) }}{{ "," * (not loop.last) }}
    {%- endfor %}}
  {%- elif v is iterable %}[
    {%- for item in v %}{{ gemma(item) }}{{ "," * (not loop.last) }}{% endfor %}]
  {%- else %}{{ v | tojson }}{% endif %}
{%- endmacro %}
{%- macro json_type(v) %}
  {{- "string" if v is string else "object" if v is mapping else "array" if v is iterable
      else "null" if v is none else "boolean" if v is boolean else "number" }}
{%- endmacro %}
{%- macro nested(v, p) %}
  {%- if v is string or v is not iterable %}{{ bare(v) }}
  {%- else %}{% for x in v %}{% set tag = x if v is mapping else "item" %}
    {{- p }}<{{ tag }}>{{ nested(v[x] if v is mapping else x, p) }}{{ p }}</{{ tag }}>
  {%- endfor %}{% endif %}
{%- endmacro %}"""
_JINJA = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
_JINJA.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
_MARK = re.compile(
    r"<[|｜][^<>\s=]*[|｜]>|</?(?:\w+:)?(?:think|tool_call)>|</?arg_\w+>|\[[A-Z_/]+\]"
    r"|</?\w+:opensource>"
)


def _each(argument, between=""):
    return (
        "{% for k, v in a | items %}"
        + argument
        + f"{{{{ {between!r} * (not loop.last) }}}}{{% endfor %}}"
    )


@dataclass(frozen=True, eq=False)
class Writing:
    """Jinja for one call, which knows its name `n`, its arguments `a` and its place `i`."""

    call: str
    before: str = ""
    between: str | None = ""  # None: there is one call at most
    after: str = ""
    thought: tuple = ("<think>", "</think>")
    answer: tuple = ("", "")
    marks: tuple = ()
    hint: str = ""  # for a template whose calls do not tell the dialect

    @cached_property
    def jinja(self):
        calls = (
            "{% for c in calls %}"
            "{% set n, a, i = c.function.name, c.function.arguments, loop.index0 %}"
            f"{self.call}{{{{ {self.between or ''!r} * (not loop.last) }}}}{{% endfor %}}"
        )
        # Jinja drops a line break after a tag, so each is spelt out.
        return (self.before + calls + self.after).replace("\n", "{{ '\\n' }}")

    @cached_property
    def _compiled(self):
        return _JINJA.from_string(_MACROS + self.jinja)

    def write(self, *calls):
        functions = [{"function": {"name": name, "arguments": args}} for name, args in calls]
        return self._compiled.render(calls=functions)

    @property
    def template(self):
        return (
            _MACROS + f"{{# {self.hint} {' '.join(self.thought + self.answer)} #}}"
            "{% if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}"
            "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}"
            "{% if m.tool_calls %}{% set calls = m.tool_calls %}" + self.jinja + "{% endif %}"
            "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}"
        )

    @property
    def all_marks(self):
        spelt = self.jinja + "".join(self.thought + self.answer)
        return list(dict.fromkeys([*self.marks, *_MARK.findall(spelt)]))


_JSON = "{{ a | tojson }}"
_OBJECT = '{"name": "{{ n }}", "arguments": ' + _JSON + "}"
_PYTHON = "{{ n }}(" + _each("{{ k }}={{ python(v) }}", ", ") + ")"
_DSML = (
    '<｜DSML｜invoke name="{{ n }}">\n'
    + _each(
        '<｜DSML｜parameter name="{{ k }}" string="{{ (v is string) | tojson }}">'
        "{{ bare(v) }}</｜DSML｜parameter>\n"
    )
    + "</｜DSML｜invoke>"
)
_M3 = "]<]minimax[>["
_MISTRAL_THOUGHT = ("[THINK]", "[/THINK]")

WRITINGS = {
    "hermes": Writing(f"<tool_call>\n{_OBJECT}\n</tool_call>", between="\n"),
    "llama3": Writing(_OBJECT.replace("arguments", "parameters"), between=None),
    "llama4": Writing(_PYTHON, "[", ", ", "]", hint="<|python_start|>"),
    "lfm": Writing(_PYTHON, "<|tool_call_start|>[", ", ", "]<|tool_call_end|>"),
    "mistral": Writing(
        _OBJECT[:-1] + ', "id": "abcdefgh{{ i }}"}', "[TOOL_CALLS][", ", ", "]", _MISTRAL_THOUGHT
    ),
    "mistral-id": Writing(
        "[TOOL_CALLS]{{ n }}[CALL_ID]abcdefgh{{ i }}[ARGS]" + _JSON, thought=_MISTRAL_THOUGHT
    ),
    "mistral-args": Writing("[TOOL_CALLS]{{ n }}[ARGS]" + _JSON, thought=_MISTRAL_THOUGHT),
    "qwen-xml": Writing(
        "<tool_call>\n<function={{ n }}>\n"
        + _each("<parameter={{ k }}>\n{{ bare(v) }}\n</parameter>\n")
        + "</function>\n</tool_call>",
        between="\n",
    ),
    "seed": Writing(
        "<seed:tool_call>\n<function={{ n }}>\n"
        + _each("<parameter={{ k }}>{{ bare(v) }}</parameter>\n")
        + "</function>\n</seed:tool_call>",
        between="\n",
        thought=("<seed:think>", "</seed:think>"),
    ),
    "glm-4.5": Writing(
        "<tool_call>{{ n }}\n"
        + _each("<arg_key>{{ k }}</arg_key>\n<arg_value>{{ bare(v) }}</arg_value>\n")
        + "</tool_call>",
        between="\n",
        thought=("\n<think>", "</think>\n"),
    ),
    "glm-4.7": Writing(
        "<tool_call>{{ n }}"
        + _each("<arg_key>{{ k }}</arg_key><arg_value>{{ bare(v) }}</arg_value>")
        + "</tool_call>"
    ),
    "minimax": Writing(
        '<invoke name="{{ n }}">\n'
        + _each('<parameter name="{{ k }}">{{ bare(v) }}</parameter>\n')
        + "</invoke>",
        "<minimax:tool_call>\n",
        "\n",
        "\n</minimax:tool_call>",
    ),
    "deepseek-r1": Writing(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ n }}\n```json\n"
        + _JSON
        + "\n```<｜tool▁call▁end｜>",
        "<｜tool▁calls▁begin｜>",
        "\n",
        "<｜tool▁calls▁end｜>",
    ),
    "deepseek-v3.1": Writing(
        "<｜tool▁call▁begin｜>{{ n }}<｜tool▁sep｜>" + _JSON + "<｜tool▁call▁end｜>",
        "<｜tool▁calls▁begin｜>",
        after="<｜tool▁calls▁end｜>",
    ),
    "deepseek-v3.2": Writing(
        _DSML,
        "<｜DSML｜function_calls>\n",
        "\n",
        "\n</｜DSML｜function_calls>",
        marks=("｜DSML｜",),
    ),
    "deepseek-v4": Writing(
        _DSML, "<｜DSML｜tool_calls>\n", "\n", "\n</｜DSML｜tool_calls>", marks=("｜DSML｜",)
    ),
    "kimi": Writing(
        "<|tool_call_begin|>functions.{{ n }}:{{ i }}<|tool_call_argument_begin|>"
        + _JSON
        + "<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        after="<|tool_calls_section_end|>",
    ),
    "gpt-oss": Writing(
        "<|channel|>commentary to=functions.{{ n }} <|constrain|>json<|message|>" + _JSON,
        between=None,
        after="<|call|>",
        thought=("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        answer=("<|channel|>final<|message|>", ""),
    ),
    "gemma4": Writing(
        "<|tool_call>call:{{ n }}{{ gemma(a) }}<tool_call|>",
        thought=("<|channel>thought\n", "<channel|>"),
        marks=("<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>", '<|"|>'),
    ),
    "command-r": Writing(
        '{"tool_call_id": "{{ i }}", "tool_name": "{{ n }}", "parameters": ' + _JSON + "}",
        "<|START_ACTION|>[\n    ",
        ",\n    ",
        "\n]<|END_ACTION|>",
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ),
    "granite-3": Writing(_OBJECT, "<|tool_call|>[", ", ", "]"),
    "nemotron-v2": Writing(_OBJECT, "<TOOLCALL>[", ", ", "]</TOOLCALL>"),
    "apertus": Writing(
        '{"{{ n }}": ' + _JSON + "}",
        "<|tools_prefix|>[",
        ", ",
        "]<|tools_suffix|>",
        ("<|inner_prefix|>", "<|inner_suffix|>"),
    ),
    "kimi-k3": Writing(
        '<|open|>call tool="{{ n }}" index="{{ i + 1 }}"<|sep|>'
        + _each(
            '<|open|>argument key="{{ k }}" type="{{ json_type(v) }}"<|sep|>'
            "{{ bare(v) }}<|close|>argument<|sep|>"
        )
        + "<|close|>call<|sep|>",
        "<|open|>tools<|sep|>",
        after="<|close|>tools<|sep|>",
        thought=("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        answer=("<|open|>response<|sep|>", "<|close|>response<|sep|><|close|>message<|sep|>"),
    ),
    "minimax-m3": Writing(
        _M3 + '<invoke name="{{ n }}">{{ nested(a, "' + _M3 + '") }}' + _M3 + "</invoke>",
        _M3 + "<tool_call>\n",
        "\n",
        f"\n{_M3}</tool_call>",
        ("<mm:think>", "</mm:think>"),
        marks=(_M3,),
    ),
    "hy3": Writing(
        "<tool_call:opensource>{{ n }}<tool_sep:opensource>\n"
        + _each(
            "<arg_key:opensource>{{ k }}</arg_key:opensource>\n"
            "<arg_value:opensource>{{ bare(v) }}</arg_value:opensource>\n"
        )
        + "</tool_call:opensource>",
        "<tool_calls:opensource>\n",
        "\n",
        "\n</tool_calls:opensource>",
        ("<think:opensource>", "</think:opensource>"),
    ),
    "solar": Writing(
        "<|tool_call:begin|>abcdefghi{{ i }}<|tool_call:name|>{{ n }}<|tool_call:args|>"
        + _JSON
        + "<|tool_call:end|>",
        "<|tool_calls|>",
        after="<|calls|>",
        thought=("<|think|>", "<|end|><|begin|>assistant"),
        answer=("<|content|>", ""),
    ),
}


@cache
def _small_vocabulary():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=450, initial_alphabet=alphabet, show_progress=False)
    written = [w.write(("get_weather", {"city": "Oslo", "days": [1]})) for w in WRITINGS.values()]
    tokenizer.train_from_iterator(written, trainer)
    return tokenizer.to_str()


@dataclass(frozen=True, eq=False)
class Family:
    """A template, and a small vocabulary with its marks."""

    template: str
    marks: dict  # whether each is special
    config: dict = field(default_factory=lambda: {"eos_token": END_TOKEN})
    variables: dict = field(default_factory=dict)  # with which it reasons
    tool_format: str = "auto"
    other_ends: tuple = ()

    @cached_property
    def files(self):
        tokenizer = Tokenizer.from_str(_small_vocabulary())
        for mark, is_special in ({self.config["eos_token"]: True} | self.marks).items():
            tokenizer.add_tokens([AddedToken(mark, special=is_special, normalized=False)])
        return {
            "tokenizer.json": tokenizer.to_str().encode(),
            "tokenizer_config.json": json.dumps(self.config).encode(),
            "chat_template.jinja": self.template.encode(),
        }

    @cached_property
    def tokenizer(self):
        return ModelTokenizer(self.files, self.tool_format)

    def render(self, messages=ASK, tools=(), **variables):
        return self.tokenizer.render_chat(conversation(messages, tools, self.variables | variables))

    def reply_spec(self, tools=(), allows_parallel_calls=True, **options):
        asked = conversation(ASK, tools, self.variables, parallel_tool_calls=allows_parallel_calls)
        return reply_spec(self.tokenizer, asked, **options)


@cache
def own_family(dialect, are_marks_special=False):
    writing = WRITINGS[dialect]
    marks = dict.fromkeys(writing.all_marks, are_marks_special)
    return Family(writing.template, {"<|im_start|>": True} | marks)


_REFERENCE = Path(os.environ.get("TOKENWIRE_REFERENCE_DATA", "/nonexistent"))
_FOLDERS = {
    path.parent.name: path.parent
    for group in ("families", "more-families")
    for path in sorted(_REFERENCE.glob(f"{group}/*/marks.json"))
}
PUBLISHED_NAMES = list(_FOLDERS)  # empty without the reference data
_NO_REFERENCE = pytest.mark.skip(reason="TOKENWIRE_REFERENCE_DATA names no folder of templates")


def each_published(names=PUBLISHED_NAMES):
    marks = () if _FOLDERS else _NO_REFERENCE
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks) for name in names])


@cache
def published_marks(name):
    return json.loads((_FOLDERS[name] / "marks.json").read_text())


@cache
def published_family(name):
    marks = published_marks(name)
    return Family(
        (_FOLDERS[name] / "chat_template.jinja").read_text(),
        {token["content"]: token["special"] for token in marks["added_tokens"]},
        {key: marks[key] for key in ("bos_token", "eos_token") if marks.get(key)},
        marks["chat_template_kwargs"],
        other_ends=tuple(marks["extra_end_tokens"]),
    )
