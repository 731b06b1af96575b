"""Finds the variables by which a template is told whether to reason, and how much."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tokenwire_router.text.probe.samples import Render, user
from tokenwire_router.text.prompt.jinja import RESERVED_VARIABLES
from tokenwire_router.text.prompt.thinking import EFFORTS, NO_THINK, Switch, ThinkingControls
from tokenwire_router.text.reply.dialects.syntax import Dialect, TurnMarks
from tokenwire_router.typedefs import Json

_USUAL_SWITCHES = (
    Switch("enable_thinking", False, True),
    Switch("thinking", False, True),
    Switch("thinking_budget", 0, -1),
)
_OFF_AND_ON = ((False, True), ("disabled", "enabled"), ("off", "on"), ("no_think", "think"))
_OF_THINKING = re.compile("think|thought|reason|effort", re.IGNORECASE)
_NEGATED = re.compile("(^|_)(no|disable|skip)", re.IGNORECASE)

_CODE = re.compile(r"\{[%{].*?[%}]\}", re.DOTALL)
_STRING = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_VARIABLE = re.compile(r"(?<![\w.|])[A-Za-z_]\w*(?![\w(.\[])")
_COMPARED = re.compile(r"""(?:[=!]=|\bin)\s*[\[(]?((?:\s*['"][\w-]+['"],?)+)""")
_ROLES = {"system", "developer", "user", "assistant", "tool"}
_MOST_NAMES, _MOST_WORDS = 64, 32


class SwitchProbe:
    """Gives each variable in a template's code the values that the code compares anything with."""

    def __init__(self, render: Render, source: str) -> None:
        self._render = render
        self._source = source
        code = " ".join(_CODE.findall(source))
        names = set(_VARIABLE.findall(_STRING.sub("", code))) - RESERVED_VARIABLES
        self._names = sorted(names, key=lambda n: (not _OF_THINKING.search(n), n))[:_MOST_NAMES]
        words = re.findall(r"[\w-]+", " ".join(_COMPARED.findall(code)))
        self._words = [word for word in dict.fromkeys(words) if word not in _ROLES][:_MOST_WORDS]

    @cached_property
    def _prompts(self) -> dict[str, dict[Any, str]]:
        """For each variable that changes the generation prompt, the prompt of each value."""
        usual, bare = self._prompt(), self._prompt(add_generation_prompt=False)
        found = {}
        for name in self._names:
            is_effort = "effort" in name
            values = ("high", *self._words, *EFFORTS) if is_effort else (False, True, *self._words)
            prompts = {value: self._prompt(**{name: value}) for value in values}
            if set(prompts.values()) - {None, usual} and (is_effort or not self._is_printed(name)):
                found[name] = {v: p for v, p in prompts.items() if p and (p != bare or p == usual)}
        return found

    def settings(self) -> Iterator[Json]:
        """The settings under which the template may show reasoning: none at first, then each."""
        yield {}
        for name, prompts in self._prompts.items():
            yield from ({name: value} for value in {p: v for v, p in prompts.items()}.values())
        yield from ({name: True} for name in self._names if _OF_THINKING.search(name))

    def find_controls(self, marks: TurnMarks | None, dialect: Dialect | None) -> ThinkingControls:
        working = (s for s in _USUAL_SWITCHES if self._differ(s.name, s.off, s.on))
        switch = next(working, None)
        if not switch and marks and marks.opener:
            switch = self._find_by_effect(marks) or self._find_by_name()
        names = ("reasoning_effort", *(name for name in self._names if "effort" in name))
        name = next((name for name in names if self._differ(name, "low", "high")), names[0])
        efforts = (dialect and dialect.efforts) or tuple(
            level
            for level in EFFORTS
            if self._prompt(**{name: level}, enable_thinking=level != "none") is not None
        )
        return ThinkingControls(switch, not switch and NO_THINK in self._source, efforts, name)

    def _find_by_effect(self, marks: TurnMarks) -> Switch | None:
        """The variable that has the generation prompt open the reasoning, or close it."""
        for name, prompts in self._prompts.items():
            openness = {value: _openness(marks, prompt) for value, prompt in prompts.items()}
            if len(set(openness.values())) > 1:
                off, on = (pick(openness, key=openness.__getitem__) for pick in (min, max))
                return Switch(name, off, on)
        return None

    def _find_by_name(self) -> Switch | None:
        """A variable that is named for thinking, and changes only the prompt's words."""
        for name, prompts in self._prompts.items():
            for pair in _OFF_AND_ON if _OF_THINKING.search(name) and "effort" not in name else ():
                off, on = reversed(pair) if _NEGATED.search(name) else pair
                if {off, on} & prompts.keys() and self._differ(name, off, on):
                    return Switch(name, off, on)
        return None

    def _differ(self, name: str, first: Any, second: Any) -> bool:
        prompts = {self._prompt(**{name: value}) for value in (first, second)}
        return len(prompts - {None}) == 2

    def _is_printed(self, name: str) -> bool:
        return "probe-V" in (self._prompt(**{name: "probe-V"}) or "")

    def _prompt(self, **variables: Any) -> str | None:
        return self._render([user("Q")], (), variables)


def _openness(marks: TurnMarks, prompt: str) -> int:
    """1 if a prompt opens the reasoning, -1 if it has gone past it, and otherwise 0."""
    end = prompt.rpartition("probe-Q")[2].rstrip()
    opened_at, closed_at = end.rfind(marks.opener.strip()), end.rfind(marks.closer)
    if opened_at > closed_at:
        return 1
    return -(opened_at >= 0 or end.endswith((marks.closer, marks.answer_opener or marks.closer)))
