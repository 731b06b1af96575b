"""Says how much to think in the words that a model's template knows."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenwire_router.text.conversation import Messages, Render
from tokenwire_router.text.probe.quirks import user

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

# A variable, with its values for off and on.
_SWITCHES: tuple[tuple[str, Any, Any], ...] = (
    ("enable_thinking", False, True),
    ("thinking", False, True),
    ("thinking_budget", 0, -1),
)
_SPOKEN_SWITCH = "/no_think"


class ThinkingControls:
    """Clients set `enable_thinking` and `reasoning_effort`, whatever the model."""

    def __init__(self, render: Render, source: str, known_efforts: Sequence[str]) -> None:
        def prompt(**variables: Any) -> str | None:
            return render([user("Q")], (), variables)

        working = (s for s in _SWITCHES if prompt(**{s[0]: s[1]}) != prompt(**{s[0]: s[2]}))
        self._switch = next(working, None)
        self._is_told_in_words = not self._switch and _SPOKEN_SWITCH in source
        self._efforts = known_efforts or [
            level
            for level in _EFFORTS
            if prompt(reasoning_effort=level, enable_thinking=level != "none") is not None
        ]

    def variables(self, given: Mapping[str, Any]) -> dict[str, Any]:
        variables = dict(given)
        if self._switch and isinstance(thinks := given.get("enable_thinking"), bool):
            name, off, on = self._switch
            variables.setdefault(name, on if thinks else off)
        if (effort := given.get("reasoning_effort")) in _EFFORTS and effort not in self._efforts:
            variables["reasoning_effort"] = self._nearest(effort)
        return variables

    def messages(self, messages: Messages, given: Mapping[str, Any]) -> Messages:
        if not (self._is_told_in_words and given.get("enable_thinking") is False):
            return messages
        if messages and (first := messages[0])["role"] == "system":
            return [first | {"content": f"{first['content']} {_SPOKEN_SWITCH}"}, *messages[1:]]
        return [{"role": "system", "content": _SPOKEN_SWITCH}, *messages]

    def _nearest(self, effort: str) -> str:
        """Of two that are as near, the higher. Who asks for some thought never gets none."""
        levels = [level for level in reversed(self._efforts) if level != "none"]
        wanted = _EFFORTS.index(effort)
        return min(levels, key=lambda level: abs(_EFFORTS.index(level) - wanted), default=effort)
