"""Finds a chat template's quirks, by rendering conversations that strict templates stumble on."""

import re
from dataclasses import replace
from functools import partial

from tokenwire_router.text.probe.dialect import DialectProbe
from tokenwire_router.text.probe.samples import (
    TOOL,
    TOOLS,
    answer,
    calling,
    message,
    result,
    user,
)
from tokenwire_router.text.prompt import reshape
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.text.prompt.quirks import TemplateQuirks
from tokenwire_router.text.prompt.reshape import Remedy
from tokenwire_router.text.reply.marks import ReplyMarks
from tokenwire_router.text.reply.spec import ReplySpec

_ASK, _SYSTEM, _DEVELOPER = user("Q"), message("system", "S"), message("developer", "D")
_THOUGHT = {"reasoning_content": "probe-T"}
_TURN = [_ASK, answer("A")]

# Each shape of conversation with its remedy, in the order in which remedies apply.
_TRIALS: list[tuple[Messages, Remedy]] = [
    ([_SYSTEM, message("system", "S2"), _ASK], reshape.join_first_instructions),
    ([_SYSTEM, _DEVELOPER, _ASK], reshape.developer_as_system),
    ([_SYSTEM, _ASK], reshape.first_instructions_as_user),
    ([*_TURN, _SYSTEM, user("Q2")], partial(reshape.late_instructions_as_user, "system")),
    ([*_TURN, _DEVELOPER, user("Q2")], partial(reshape.late_instructions_as_user, "developer")),
    ([_SYSTEM], reshape.add_missing_user),
    ([answer("A"), _ASK], reshape.begin_with_user),
    ([_ASK, user("Q2")], partial(reshape.join_repeated, "user")),
    ([*_TURN, answer("A2"), user("Q2")], partial(reshape.join_repeated, "assistant")),
    ([_ASK, answer("A") | {"content": ""}, user("Q2")], reshape.fill_empty_answers),
    ([_ASK, calling("1"), result("1"), user("Q2")], reshape.alternate_around_calls),
]
_ONE_CALL = [_ASK, calling("1") | _THOUGHT, result("1")]
_TWO_CALLS = [_ASK, calling("1", "2"), result("1"), result("2")]
_REMARK = [_ASK, calling("1") | _THOUGHT | {"content": "Well."}, result("1")]
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "tool_plan", "part")
# In quotes, it would only be a part that the template has printed as it stands.
_SHOWN_THOUGHT = re.compile(r"""probe-T(?!['"])""")
_JINJA_CODE = re.compile(r"\{[%{].*?[%}]\}", re.DOTALL)


def find_quirks(probe: DialectProbe, marks: ReplyMarks) -> TemplateQuirks:
    """Learns what the template that `probe` renders needs of a conversation."""
    code, dialect = " ".join(_JINJA_CODE.findall(probe.source)), marks.dialect
    shows_tools = bool(re.search(r"\btools\b", code))
    quirks = TemplateQuirks(
        takes_tools=shows_tools or probe.confirms(dialect),
        shows_tools=shows_tools,
        knows_developer=bool(re.search(r"""["']developer["']""", code)),
        call_ids=dialect.call_ids if dialect else "any",
        needs_text_arguments=bool(dialect and probe.needs_text_arguments(dialect)),
        thinking=probe.switches.find_controls(marks.turn_marks, dialect),
    )
    written = [probe.source]  # all that the template is seen to write

    def render(messages: Messages) -> str | None:
        prompt = probe.render(quirks.adapt(messages), TOOLS if quirks.takes_tools else [], {})
        written.append(prompt or "")
        return prompt

    for field in _REASONING_FIELDS if quirks.takes_tools else ():
        if _SHOWN_THOUGHT.search(render(reshape.with_reasoning_as(field, _ONE_CALL)) or ""):
            quirks = replace(quirks, reasoning_field=field)
            break

    # For each remedy: the prompt of its trial, if there is one, and whether that lost nothing.
    outcomes: list[tuple[Remedy, str | None, bool]] = []
    for messages, remedy in _TRIALS:
        prompt = render(messages)
        outcomes.append((remedy, prompt, all(m["content"] in (prompt or "") for m in messages)))
    if quirks.takes_tools:
        two, one = render(_TWO_CALLS), render(_ONE_CALL) or ""
        loses_one = (two or "").count("two words") == one.count("two words") > 0
        outcomes.append((reshape.one_call_a_turn, two, not loses_one))
        outcomes.append((reshape.remarks_into_reasoning, render(_REMARK), True))
    quirks = replace(
        quirks,
        remedies=tuple(
            r for r, prompt, is_whole in outcomes if prompt is not None and not is_whole
        ),
        fallback_remedies=tuple(
            r for r, prompt, is_whole in outcomes if prompt is None or not is_whole
        ),
    )
    return _with_control_tokens(quirks, probe, marks, "\0".join(written))


def _with_control_tokens(
    quirks: TemplateQuirks, probe: DialectProbe, marks: ReplyMarks, written: str
) -> TemplateQuirks:
    """Sorts out the added tokens that a client's text must not be read as."""
    is_special, turn_marks = probe.added_tokens, marks.turn_marks
    widest = ReplySpec([TOOL], dialect=marks.dialect, turn_marks=turn_marks, reasoning="possible")
    in_replies = widest.mark_text + marks.declared_mark_text
    layout = "\0".join(turn_marks.layout if turn_marks else ())
    # Other added tokens, such as Gemma's <table>, are words that the model knows.
    control = [t for t in is_special if is_special[t] or t in written or t in in_replies]
    parting = [t for t in control if t in written and t not in in_replies]
    return replace(
        quirks,
        control_tokens=tuple(control),
        # Earlier replies hold the model's own marks, like </think>, which templates look for.
        reply_control_tokens=tuple(
            t for t in control if is_special[t] or t in layout or t not in in_replies
        ),
        turn_tokens=tuple(parting) if any(t in probe.start_of_turn for t in parting) else (),
    )
