"""A compiled template writes what Jinja's own sandbox writes, and fails where that fails."""

import inspect
import json
import random
import re
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from transformers.utils import chat_template_utils

from tests.support.families import each_published
from tests.support.image_requests import chat_part
from tests.text.test_images import PLACEHOLDERS, add_images, published, write
from tests.text.test_nothing_is_lost import draw
from tokenwire_router.errors import Failure
from tokenwire_router.text.prompt.compiler import compile_template
from tokenwire_router.text.prompt.jinja import TemplateRunner

compile_by_library = inspect.unwrap(chat_template_utils._compile_jinja_template)

DATA = {
    "d": {"a": 1, "b": [{"a": 0}, "x"], "items": 2, "split": 3, "index0": 4, "é": None},
    "xs": [{"a": "{0}", "b": 0}, "p q", {}, [1.5, 1e20], None, {"a": [0, 1], "first": 1}],
    "s": " One <two> ",
}
FIELDS = [*"aaabb", "z", "items", "split", "index0", "first", "last", "previtem", "pop", "format"]
FIELDS += ["_hidden", "__class__", "__dict__"]
METHODS = ["get('a')", "get('z', 7)", "items()", "strip()", "split(' ')", "format(1)", "pop()"]
ADDRESS = re.compile(r" at 0x\w+")


class Programs:
    """Draws templates from the syntax that the compiler treats in its own way."""

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def expression(self, depth=2):
        pick = self.pick
        if not depth:
            return pick(["d", "d", "xs", "s", "x", "x", "ns", "loop.index0", "ns.a", "0", "index"])
        inner = self.expression(depth - 1)
        return pick(
            [
                lambda: inner,
                lambda: f"({inner}).{pick(FIELDS)}",
                lambda: f"{pick(['d', 'x', 'ns', 'loop'])}.{pick(FIELDS)}",
                lambda: f"({inner})[{pick([*FIELDS, 0, -1])!r}]",
                lambda: f"{pick(['d', 'x', 's'])}.{pick(METHODS)}",
                lambda: f"({inner} {pick(['and', 'or', '==', '~'])} {self.expression(depth - 1)})",
                lambda: f"(not {inner})",
                lambda: f"({inner} is {pick(['defined', 'none', 'mapping'])})",
                lambda: f"({inner} | {pick(['tojson', 'tojson(indent=1)', 'default(9)'])})",
                lambda: f"show({inner})",
            ]
        )()

    def block(self, depth, is_in_loop=False):
        return "".join(self.statement(depth, is_in_loop) for _ in range(self.pick([0, 1, 1, 2])))

    def statement(self, depth, is_in_loop):
        pick, value = self.pick, self.expression()
        simple = [
            f"{{{{ {value} }}}};",
            "{{ loop.index0 }};" * is_in_loop,
            f"{{% set {pick(['x', 'index', 'ns.a', 'ns.b', 'ns.items'])} = {value} %}}",
            "{% set ns.a = not ns.a %}",
            "{% set ns.b %}{{ x }}{% endset %}",
        ]
        kind = pick(["simple", "if", "for", "for"]) if depth else "simple"
        if kind == "simple":
            return pick(simple)
        if kind == "if":
            return self.choice(value, depth, is_in_loop)
        items = pick(["xs", "xs", "range(4)", "range(4)", "d", "d.z", f"xs if {value}"])
        flag = pick(["ns.a", "not ns.a", "x.a", "loop.first"])
        body = pick([self.block(depth - 1, True), self.choice(flag, depth, True)])
        return f"{{% for x in {items} %}}{body}{pick(['', '', '{% else %}none'])}{{% endfor %}}"

    def choice(self, condition, depth, is_in_loop):
        branches = self.pick([[], [], ["else"], [f"elif {self.expression()}"]])
        parts = (
            f"{{% {head} %}}{self.block(depth - 1, is_in_loop)}"
            for head in [f"if {condition}", *branches]
        )
        return "".join(parts) + "{% endif %}"

    def template(self):
        return (
            "{% macro show(v, w=d.a) %}<{{ v }}{{ w }}>{% endmacro %}"
            f"{{% set ns = namespace(a={self.pick([0, 1])}) %}}{{% set x = d %}}"
            f"{{% for x in xs[:{self.pick([1, 2])}] %}}{self.block(2, True)}{{% endfor %}}"
            f"{self.statement(2, False)}{{{{ ns }}}}"
        )


def outcome(template):
    try:
        return ADDRESS.sub("", template.render(json.loads(json.dumps(DATA))))
    except Exception:
        return None


def assert_same(source):
    expected = outcome(compile_by_library(source))
    assert outcome(compile_template(source, compile_by_library("").environment)) == expected, source
    return expected


def test_random_templates():
    programs = Programs(0)
    assert sum(assert_same(programs.template()) is not None for _ in range(400)) > 150


@pytest.mark.parametrize(
    "source",
    [
        "{{ d.copy().a }}{{ xs[0]['items']() | list }}{{ d['items'] }}",
        "{% for n in range(3) %}{% if d.z %}a{% elif n %}{{ n }}{% endif %}{% endfor %}",
        "{% for n in range(3) %}{% if n.real %}{{ n }}{% endif %}{% endfor %}",
        "{% for k, w in d | items %}{% set index = 7 %}{{ loop.index0 }}{{ k }}{% endfor %}",
    ],
)
def test_what_only_resembles_a_shortcut(source):
    assert assert_same(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ s.__class__.__name__ }}",
        "{{ d['__class__'].__name__ }}",
        "{{ d.update(a=2) }}",
        "{{ xs.append(1) }}",
        "{{ '{0.__class__.__name__}'.format(s) }}",
        "{% set d.a = 2 %}",
        "{% set ns = namespace() %}{% set ns.a = 1 %}{{ ns.__dict__.a }}",
        "{% set ns = namespace() %}{% set ns.__class__ = 1 %}{{ ns.__class__.real }}",
        "{% macro m() %}{% endmacro %}{% set m.name %}x{% endset %}",
        "{% for x in xs %}{{ loop._iterable[0] }}{% endfor %}",
    ],
)
def test_the_sandbox_still_refuses(source):
    assert assert_same(source) is None


def change(chance, fields, tools):
    """One more turn, as an agent may send it: with anything of the last one changed."""
    messages = fields["messages"]
    messages += draw(chance, bool(tools))["messages"][: chance.randint(1, 4)]
    edited = chance.choice(messages)
    match chance.randrange(6):
        case 0:
            edited["content"] = [chat_part("Was <b>edited</b>. " * chance.randrange(90))]
        case 1 if len(messages) > 1:
            messages.remove(edited)
        case 2:
            fields["tools"] = chance.sample(tools, min(len(tools), chance.randrange(4)))
        case 3:
            fields["reasoning_effort"] = chance.choice([None, "none", "low", "high"])
        case 4:
            name = chance.choice(["enable_thinking", "preserve_thinking", "clear_thinking"])
            fields["variables"] = {name: chance.random() < 0.5}


@each_published()
def test_each_turn_gets_the_ids_of_transformers_for_the_whole_prompt(
    name, reference_data, monkeypatch
):
    tokenizer, chance, now = published(name), random.Random(name), datetime(2030, 1, 1)
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: now))
    listed = json.loads((reference_data / "schemas" / "github.json").read_text())
    functions = [{"name": entry["name"], "parameters": entry["schema"]} for entry in listed]
    tools = [{"function": f} for f in functions if tokenizer.profile.quirks.takes_tools]
    by_library, num_written = TemplateRunner._render_by_library, 0

    def token_ids(fields, encode, **replaced):
        with monkeypatch.context() as patch:
            for method, replacement in replaced.items():
                patch.setattr(TemplateRunner, method, replacement)
            try:
                return list(encode(write(tokenizer, **fields).text))
            except Failure as failure:
                return str(failure)

    def encode_in_pieces(text):
        return tokenizer.encode_prompt(text, False).prompt_ids

    for _ in range(4):
        fields = draw(chance, bool(tools))
        if name in PLACEHOLDERS:
            add_images(chance, fields["messages"], PLACEHOLDERS[name])
        for _ in range(6):
            change(chance, fields, tools)
            now += timedelta(hours=chance.randrange(20))
            got = token_ids(fields, encode_in_pieces, _render_by_library=None)
            assert got == token_ids(fields, tokenizer.encode, _render_compiled=by_library), fields
            num_written += isinstance(got, list)
    assert num_written > 12
