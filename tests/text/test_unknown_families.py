"""A family that has no row is read by the marks that its template shows, or its chat is refused."""

import re
from dataclasses import replace

import pytest

from tests.support.conversations import conversation, reply_spec
from tests.support.families import (
    ASK,
    PUBLISHED_NAMES,
    WRITINGS,
    Family,
    each_published,
    published_family,
    published_marks,
)
from tests.text.replies import Read, read_any_way
from tests.text.test_forced_calls import allows
from tokenwire_router.errors import Failure
from tokenwire_router.text.probe import dialect
from tokenwire_router.text.reply.decoder import TextDecoder
from tokenwire_router.text.reply.marks import find_reasoning_state

THOUGHT, ANSWER = "Is 1 < 2? [Yes]", 'Answer: all is "well",\n</answer> and <b>so</b> on.'
_TOKEN = re.compile(r"<\|\w+\|>|</?mull>")


def invented(turn, start="<|bot|>", are_marks_special=True, **config):
    """`turn` is Jinja for an assistant's turn, which knows its thought `t` and its answer `a`."""
    template = (
        "{% for m in messages %}{% set t, a = m.reasoning_content, m.content %}"
        "{% if m.role == 'assistant' %}" + turn + "{% else %}<|ask|>{{ a }}<|im_end|>{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}" + start + "{% endif %}"
    ).replace("\n", "{{ '\\n' }}")
    marks = dict.fromkeys(_TOKEN.findall(template), are_marks_special)
    return Family(template, marks, {"eos_token": "<|im_end|>"} | config)


def read_tokens(family, text, **fields):
    tokenizer = family.tokenizer
    spec = reply_spec(tokenizer, conversation(ASK, (), family.variables, **fields))
    token_texts = tokenizer.tables(spec).token_texts
    decoder = TextDecoder(tokenizer.vocabulary.detokenizer(), token_texts=token_texts)
    return read_any_way(spec, "".join(map(decoder.feed, tokenizer.encode(text))))


def thinking(before, after):
    return "{% if t %}" + before + "{{ t }}" + after + "{% endif %}"


_MULL = thinking("<mull>\n", "\n</mull>\n\n")
# The template's turn and generation prompt, and replies with T and A for the two texts.
LAYOUTS = {
    "tags": (f"<|bot|>{_MULL}{{{{ a }}}}<|im_end|>", "<|bot|>", ["<mull>T</mull>A", "A"]),
    "opened": (f"<|bot|>{_MULL}{{{{ a }}}}<|im_end|>", "<|bot|><mull>\n", ["T</mull>\nA"]),
    "always shown": (
        "<|bot|><mull>{{ t }}</mull>{{ a }}<|im_end|>",
        "<|bot|><mull>",
        ["T</mull>A"],
    ),
    "never shown": ("<|bot|>{{ a }}<|im_end|>{# </mull> #}", "<|bot|><mull>", ["T</mull>A"]),
    "cut from history": (
        "<|bot|>{{ a.split('</mull>')[-1] }}<|im_end|>",
        "<|bot|>",
        ["<mull>T</mull>A", "A"],
    ),
    "words, cut from history": (
        "<|bot|>{{ a.split('[REPLY]')[-1] }}<|im_end|>",
        "<|bot|>My steps:\n",
        ["T\n[REPLY]\nA"],
    ),
    "continued": (
        "<|bot|>{{ '<mull>' * loop.last }}{{ a }}<|im_end|>{# </mull> #}",
        "<|bot|><mull>",
        ["T</mull>A"],
    ),
    "behind a switch": (
        "<|bot|>{% if depth == 'deep' %}" + _MULL + "{% endif %}{{ a }}<|im_end|>",
        "<|bot|>{{ '<mull>' if depth == 'deep' }}",
        ["<mull>T</mull>A", "A"],
    ),
    "another field": (
        '<|bot|>{% if m.analysis %}<part is="thinking">{{ m.analysis }}</part>{% endif %}{{ a }}',
        "<|bot|>",
        ['<part is="thinking">T</part>A', "A"],
    ),
    "words": (
        "<|bot|>" + thinking("My steps:\n", "\n[FINAL ANSWER]\n") + "{{ a }}<|im_end|>",
        "<|bot|>My steps:\n",
        ["T\n[FINAL ANSWER]\nA"],
    ),
    "messages": (
        thinking("<|bot|> to=self<|say|>", "<|over|>") + "<|bot|> to=you<|say|>{{ a }}<|im_end|>",
        "<|bot|>",
        [" to=self<|say|>T<|over|><|bot|> to=you<|say|>A", " to=you<|say|>A"],
    ),
    "blocks": (
        thinking("<|bot|><|idea|>", "<|over|>") + "<|bot|><|text|>{{ a }}<|over|><|im_end|>",
        "<|bot|>",
        ["<|idea|>T<|over|><|bot|><|text|>A<|over|>", "<|text|>A<|over|>"],
    ),
    "known tags and a frame": (
        "<|bot|>" + thinking("<think>", "</think>") + "\n<answer>\n{{ a }}\n</answer><|im_end|>",
        "<|bot|>",
        ["<think>T</think><answer>A</answer>\n", "<answer>\nA\n</answer>"],
    ),
    "a frame alone": ("<|bot|><|text|>{{ a }}<|over|><|im_end|>", "<|bot|>", ["<|text|>A<|over|>"]),
    "a recipient": ("<|bot|>>>>all\n{{ a }}<|im_end|>", "<|bot|>>>>", ["all\nA"]),
    "a closed role": (
        "<assistant>\n" + thinking("<mull>", "") + "</mull>\n{{ a }}\n</assistant>\n",
        "<assistant>\n",
        ["<mull>T</mull>\nA\n</assistant>", "</mull>\nA\n</assistant>\n"],
    ),
}


@pytest.mark.parametrize("are_marks_special", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_reply_is_read_by_the_marks_that_the_template_shows(layout, are_marks_special):
    turn, start, replies = LAYOUTS[layout]
    family = invented(turn, start, are_marks_special)
    assert family.tokenizer.profile.warning is None
    for reply in replies:
        text = re.sub(r"\bT\b", THOUGHT, re.sub(r"\bA\b", ANSWER, reply))
        assert read_tokens(family, text) == Read(THOUGHT * (THOUGHT in text), ANSWER), reply


@pytest.mark.parametrize("layout", ["tags", "opened", "messages", "blocks"])
def test_such_a_model_may_reason_before_structured_output(layout):
    turn, start, replies = LAYOUTS[layout]
    text = replies[0].replace("<mull>", "<mull>\n").replace("A", '{"a": 1}')
    assert allows(invented(turn, start), text, [], {"type": "object"})


@pytest.mark.parametrize(
    ("turn", "start"),
    [
        ("<|bot|>{{ a }}" + thinking("<mull>", "</mull>") + "<|im_end|>", "<|bot|>"),
        ("<|bot|>" + thinking("", "\n\n") + "{{ a }}<|im_end|>", "<|bot|>"),
        ("<|bot|>" + thinking("", "<|over|>") + "{{ a }}<|im_end|>", "<|bot|>"),
        ("<|bot|>{{ {'answer': a} | tojson }}<|im_end|>", "<|bot|>"),
        ("<|bot|>{{ a }}<|im_end|>", "<|bot|><|idea|>"),
    ],
    ids=["thought last", "no closer", "no opener", "escaped", "opened and never shown"],
)
def test_chat_is_refused_by_name_if_the_template_does_not_read_back(turn, start):
    tokenizer = invented(turn, start).tokenizer
    assert tokenizer.profile.warning.startswith("Chat will be refused")
    with pytest.raises(Failure, match=r"'acme' cannot chat.*/v1/completions"):
        tokenizer.render_chat(conversation(), "acme")
    assert replace(invented(turn, start), tool_format="hermes").render()


@pytest.mark.parametrize("are_marks_special", [False, True])
@pytest.mark.parametrize(
    ("turn", "start"),
    [
        ("<|bot|>\n{{ a }}<|im_end|>\n", "<|bot|>\n"),
        ("<|bot|> {{ a }} <|over|>\n", "<|bot|>"),
        ("Bot: {{ a }}\n\n", "Bot:"),
        (" {{ a }}<|im_end|>", ""),
        ("<|bot|>{{ a }}<|im_end|>", "<|bot|>Let me see."),
        ("<|bot|>{{ a }}<|im_end|>", "<|ask|>Be brief.<|im_end|><|bot|>"),
        ("Bot: {{ a }}\n\n", "Bot:[SEP]"),
        ("<|bot|>{{ a }}<|im_end|>", "<|bot|><extra_id_2>quality:4\n"),
        ("<|bot|>{{ a }}<|im_end|>", "<|bot|><|tts_bos|>"),
    ],
)
def test_a_plain_models_reply_is_all_content(turn, start, are_marks_special):
    assert invented(turn, start, are_marks_special).reply_spec().is_plain


@pytest.mark.parametrize(
    "said", ["{{ m.role }}: {{ m.content }} ", "<|say|>{{ m.content }}<|over|>"]
)
def test_a_guard_that_quotes_the_conversation_is_a_plain_model(said):
    template = (
        "<|ask|><LOG>{% for m in messages %}" + said + "{% endfor %}</LOG> Is the last message of "
        "the {{ messages[-1].role }} safe? Say yes or no, and why.<|im_end|><|bot|>"
    )
    family = Family(template, dict.fromkeys(_TOKEN.findall(template), True))
    assert family.reply_spec().is_plain


def test_a_rows_calls_go_with_marks_that_only_the_template_shows():
    calls = "{% set calls = m.tool_calls %}" + WRITINGS["hermes"].jinja
    family = invented(f"<|bot|>{_MULL}{{{{ a }}}}{calls}<|im_end|>")
    assert family.tokenizer.profile.dialect_name == "hermes"
    assert read_tokens(family, "<mull>Hm.</mull>Yes.") == Read("Hm.", "Yes.")


def test_a_response_template_is_the_last_resort():
    fields = {"thinking": {"open": "<|idea|>", "close": "<|over|>"}, "content": {}}
    own = {"response_template": {"start_anchor": "<|bot|>", "fields": fields}}
    unreadable = invented("<|bot|>{{ a }}<|im_end|>{# <|over|> #}", "<|bot|><|idea|>", **own)
    assert read_any_way(unreadable.reply_spec(), "Hm.<|over|>Yes.") == Read("Hm.", "Yes.")
    readable = invented(*LAYOUTS["tags"][:2], **own)
    assert read_tokens(readable, "<mull>Hm.</mull>Yes.") == Read("Hm.", "Yes.")


@pytest.mark.parametrize(
    "start",
    [
        "{{ '<mull>' }}{{ '</mull>' if pace == 'quick' }}",
        "{{ '<mull></mull>' if skip_it }}",
        "{{ '<mull>' if ponder is defined and ponder }}",
        "{{ '<mull></mull>' if reasoning_effort in ['zero'] else '<mull>' }}",
    ],
)
def test_a_thinking_switch_is_found_whatever_its_name(start):
    tokenizer = invented(LAYOUTS["tags"][0], "<|bot|>" + start).tokenizer

    def state(effort):
        prompt = tokenizer.render_chat(conversation(reasoning_effort=effort))
        return find_reasoning_state(tokenizer.profile.marks.turn_marks, prompt, 0)

    assert state("none") == ("possible" if "ponder" in start else "off")
    assert state("high") == ("possible" if "skip_it" in start else "opened")


@each_published(["hy3", "kimi-k3", "minimax-m3", "solar-open"])
def test_the_effort_none_closes_the_reasoning(name):
    ends = {
        "hy3": "</think:opensource>",
        "kimi-k3": "<|open|>response<|sep|>",
        "minimax-m3": "</mm:think>",
        "solar-open": "<|think|><|end|><|begin|>assistant",
    }
    render = published_family(name).tokenizer.render_chat
    for asked in ({"reasoning_effort": "none"}, {"variables": {"enable_thinking": False}}):
        assert render(conversation(**asked)).endswith(ends[name])
    assert not render(conversation(reasoning_effort="medium")).endswith(ends[name])
    if name == "kimi-k3":
        assert "thinking_effort=low" in render(conversation(reasoning_effort="minimal"))


@each_published([name for name in PUBLISHED_NAMES if name != "hermes-3"])  # which needs tools
@pytest.mark.slow
def test_a_published_family_is_read_without_its_row(name, monkeypatch):
    monkeypatch.setattr(dialect, "DIALECTS", {})
    marks = published_marks(name)
    if name not in ("granite-3.3", "qwen3-coder"):  # whose templates only speak of their tags
        monkeypatch.setattr(dialect, "THINK_TAGS", ())
    rowless = {"harmony": "gpt-oss", "cohere": "command-r"}.get(marks["call_syntax"], "hermes")
    answer = "Yes.".join(marks.get("answer_marks") or WRITINGS[rowless].answer)
    thought = "Hm.".join(marks["reasoning"] or ())
    found = read_tokens(replace(published_family(name)), thought + answer)
    assert found == Read("Hm." if thought else "", "Yes.")
