"""Finds the words at which a template cuts a message's text."""

import json
from collections.abc import Callable, Iterable

from tokenwire_router.text.probe.places import sample
from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.prompt.messages import Messages

_LONGEST_WORD = 40
# For each role, the conversations whose marked message is tried.
_SAMPLES = {
    "system": "Su uaSu",
    "developer": "Du",
    "user": "U Uau",
    "assistant": "uAu uWr uWrau",
    "tool": "ucR ucRau",
}


def find_cut_words(
    render: Callable[[Messages], str | None], candidates: Iterable[str]
) -> dict[str, tuple[str, ...]]:
    """For each role, the candidates that come through whole only if they are escaped."""
    words = [word for word in dict.fromkeys(candidates) if 1 < len(word.strip()) <= _LONGEST_WORD]

    def keeps(shape: str, text: str) -> bool:
        text = f"probe-A {text} probe-Z"
        messages = [
            m | {"content": text} if m["content"].startswith("probe-X") else m
            for m in sample(shape)
        ]
        prompt = render(messages) or ""
        return text in prompt or json.dumps(text, ensure_ascii=False)[1:-1] in prompt

    def search(shape: str, suspects: list[str]) -> list[str]:
        if not suspects or keeps(shape, " x ".join(suspects)):
            return []
        if len(suspects) == 1:
            return suspects if keeps(shape, Escaper(suspects).escape(suspects[0])) else []
        half = len(suspects) // 2
        return search(shape, suspects[:half]) + search(shape, suspects[half:])

    found: dict[str, set[str]] = {role: set() for role in _SAMPLES}
    for role, shapes in _SAMPLES.items():
        for shape in shapes.split():
            found[role].update(search(shape, words) if keeps(shape, "x") else ())
    return {role: tuple(sorted(cut)) for role, cut in found.items() if cut}
