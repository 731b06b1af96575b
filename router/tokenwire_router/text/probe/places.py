"""Finds the places of a conversation that a template loses, and a remedy that holds for each.

A trial has a marker in one place of its sample conversations, and looks for it in their prompts.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from tokenwire_router.text.probe.samples import answer, calling, message, result, user
from tokenwire_router.text.prompt import calls, remarks, reshape
from tokenwire_router.text.prompt.calls import CallFormat
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.text.prompt.quirks import Loss, Remedies
from tokenwire_router.text.prompt.reshape import Remedy
from tokenwire_router.typedefs import Json

Outcome = Literal["whole", "refused", "lost"]
_Choice = dict[int, tuple[Remedy, bool]]  # for a trial: its remedy, and whether that is a usual one

_MARKER = re.compile(r"probe.X\d+")
_ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant"}


class Trial(NamedTuple):
    """A place in a conversation, and what may get it through a template that loses it."""

    name: str  # for the refusal
    samples: str  # as `sample` reads them, with spaces between
    remedies: Sequence[Remedy] = ()  # the least change first
    is_used: Callable[[Messages], bool] | None = None  # by default, if the first remedy applies

    @property
    def loss(self) -> Loss:
        return Loss(self.name, self.is_used or partial(_changes, self.remedies[0]))


def sample(shape: str) -> Messages:
    """Makes a conversation with a message for each letter, and a marker in each capital's.

    The letters are the roles' initials, and: n for a user with a name, b for an answer with one,
    e for an empty answer, c for a call, p for a pair of calls, i for a call with a used ID, w for
    words and a call, t for that with reasoning too, and r for a result.
    """
    messages: Messages = []
    awaited: list[str] = []
    for n, letter in enumerate(shape):
        kind, label = letter.lower(), f"X{n}" if letter.isupper() else f"x{n}"
        if kind in _ROLES:
            messages.append(message(_ROLES[kind], label))
        elif kind in "nb":
            messages.append((user if kind == "n" else answer)(f"x{n}") | {"name": f"probe-{label}"})
        elif kind == "e":
            messages.append(answer(label) | {"content": ""})
        elif kind == "r":
            call_id = awaited.pop(0) if awaited else "0"
            messages.append(result(call_id) | {"content": f"probe-{label}"})
        else:
            awaited = ["1"] if kind == "i" else [str(n), f"{n}b"][: 1 + (kind == "p")]
            messages.append(_calling(awaited, kind, label))
    return messages


def _calling(call_ids: list[str], kind: str, label: str) -> Json:
    turn = calling(*call_ids)
    if kind in "wt":
        turn["content"] = f"probe-{label}"
    if kind == "t":
        turn["reasoning_content"] = "probe-T"
    for n, call in enumerate(turn["tool_calls"]):
        name, key, text, inner = (f"probe_{label}{n}{part}" for part in range(4))
        call["function"] = {"name": name, "arguments": {key: text, "more": [{"inner": inner}]}}
    return turn


def _trials(call_format: CallFormat) -> list[Trial]:
    """The trials, in the order in which their remedies apply."""
    as_text = partial(calls.calls_as_text, call_format)
    as_user, join = reshape.first_instructions_as_user, reshape.join_repeated
    late_system, late_developer = (
        partial(reshape.late_instructions_as_user, role) for role in ("system", "developer")
    )
    before_result, before_answer = (
        partial(reshape.instructions_into_last_user, role) for role in ("tool", "assistant")
    )
    keep_remarks: list[Remedy] = [
        partial(remarks.remarks_into_own_turn, scope="after a call"),
        partial(remarks.remarks_into_own_turn, scope="before an answer"),
        remarks.remarks_into_reasoning,
        # Where no mark opens a call, the model must not learn to write words before one.
        *([remarks.remarks_into_names] if call_format.opener.strip("[") else []),
        remarks.remarks_into_own_turn,
        as_text,
    ]
    has_remark = partial(_changes, remarks.remarks_into_own_turn)
    return [
        Trial("the name of a message's author", "N Nau", [reshape.names_into_text]),
        Trial("the names of several assistants", "uBuBu", [reshape.name_assistants]),
        Trial("several system messages", "SSu", [reshape.join_first_instructions]),
        Trial("a developer message", "Du SDu DSu Duau", [reshape.developer_as_system]),
        Trial("a system message", "SU Suau", [as_user]),
        Trial("a later system message", "uaSu SuaSu uS uSau ucrS", [late_system]),
        Trial("a later developer message", "uaDu SuaDu uD uaDuau ucrD", [late_developer]),
        Trial("an ID that several calls have", "ucRiR ucRauIR", [calls.with_distinct_ids]),
        Trial("a result that answers no call", "uR uaR uRau ucrR R", [calls.stray_results_as_user]),
        Trial("words before a call", "uWr uWrau ucrWr uTrau", keep_remarks, has_remark),
        Trial("both words and reasoning before a call", "uTr", [remarks.join_remarks_to_reasoning]),
        Trial("several calls in one turn", "uPRR uPRRau", [calls.one_call_a_turn]),
        Trial("an earlier call", "uCr uCrau uCrCr", [as_text]),
        Trial("a tool's result", "ucR ucRau ucRcR", [calls.results_as_user]),
        Trial("a call before any user message", "Cru sCr", [reshape.user_before_first_call]),
        Trial("a call that ends the conversation", "uC ucrC", [reshape.user_after_last_call]),
        Trial("a conversation with no user message", "S SA", [reshape.add_missing_user]),
        Trial("an answer before any user message", "Au sAu", [reshape.begin_with_user]),
        Trial("several user messages in a row", "UU UUau", [partial(join, "user")]),
        Trial("several answers in a row", "uAAu", [partial(join, "assistant")]),
        Trial("an empty answer", "UeU", [reshape.fill_empty_answers]),
        Trial("a turn after a result", "ucrU ucrAU", [reshape.alternate_around_calls]),
        Trial("a system message before a last result", "Sucr", [before_result, as_user]),
        Trial("a system message before a last answer", "Sua", [before_answer, as_user]),
        Trial("an earlier answer", "uAu uAuAu", (), partial(_has_turns, "assistant", 1)),
        Trial("one of several user messages", "UaU sUaUaU", (), partial(_has_turns, "user", 2)),
        Trial("a user message", "U", (), partial(_has_turns, "user", 1)),
    ]


def find_remedies(
    render: Callable[[Messages], str | None], call_format: CallFormat, takes_calls: bool
) -> Remedies:
    """Tries every place. `render` gives a conversation's prompt, or None if that is refused."""
    trials = _trials(call_format)
    samples = [
        [sample(s) for s in trial.samples.split() if takes_calls or not {*s} & {*"cCrR"}]
        for trial in trials
    ]

    def outcome(n: int, choice: _Choice) -> Outcome:
        outcomes = {_try(messages, _remedies(choice), render) for messages in samples[n]}
        return "lost" if "lost" in outcomes else "refused" if "refused" in outcomes else "whole"

    def all_outcomes(choice: _Choice) -> list[Outcome]:
        return [outcome(n, choice) for n in range(len(trials))]

    chosen = {
        n: (trials[n].remedies[0], found == "lost")
        for n, found in enumerate(all_outcomes({}))
        if found != "whole" and trials[n].remedies
    }
    # A remedy counts only if it holds beside all the others, which may undo it or hide a loss.
    for n, trial in enumerate(trials):
        if (found := outcome(n, chosen)) != "whole":
            is_usual = found == "lost" or (n in chosen and chosen[n][1])
            options = [chosen | {n: (remedy, is_usual)} for remedy in trial.remedies]
            options.append(_without(n, chosen))  # its own remedy may be what loses it
            chosen = next((option for option in options if outcome(n, option) == "whole"), chosen)
    # One loss fails several trials, and most of their remedies would change a prompt for nothing.
    outcomes = all_outcomes(chosen)
    for n in [n for n in sorted(chosen) if chosen[n][1]]:
        fewer = _without(n, chosen)
        if outcome(n, fewer) == outcomes[n] and all_outcomes(fewer) == outcomes:
            chosen = fewer
    losses = [trial.loss for trial, found in zip(trials, outcomes, strict=True) if found == "lost"]
    return replace(_remedies(chosen), losses=tuple(reversed(losses)))  # the plainest cause first


def _without(n: int, choice: _Choice) -> _Choice:
    return {other: chosen for other, chosen in choice.items() if other != n}


def _remedies(choice: _Choice) -> Remedies:
    ordered = [choice[n] for n in sorted(choice)]
    usual = tuple(remedy for remedy, is_usual in ordered if is_usual)
    return Remedies(usual, tuple(remedy for remedy, _ in ordered))


def _try(
    messages: Messages, remedies: Remedies, render: Callable[[Messages], str | None]
) -> Outcome:
    for variant in remedies.variants(messages):
        if (prompt := render(variant)) is not None:
            is_whole = all(marker in prompt for marker in _MARKER.findall(json.dumps(messages)))
            return "whole" if is_whole and remarks.REMARK_MARK not in prompt else "lost"
    return "refused"


def _changes(remedy: Remedy, messages: Messages) -> bool:
    return remedy(messages) != messages


def _has_turns(role: str, count: int, messages: Messages) -> bool:
    return sum(m["role"] == role and bool(m["content"]) for m in messages) >= count
