"""Finds where a template cuts what a client sends: at certain words, or at a certain length."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from tokenwire_router.conversation import Tool
from tokenwire_router.text.probe.places import sample
from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.prompt.messages import Messages, template_tools
from tokenwire_router.text.prompt.quirks import Loss
from tokenwire_router.text.prompt.shield import CALLS, TOOLS
from tokenwire_router.typedefs import Json

# Gives the prompt of tools and messages, or None if the template refuses them.
_Render = Callable[[list[Json], Messages], str | None]

_LONGEST_WORD = 40
_LONGEST_TEXT, _MOST_QUESTIONS = 1 << 17, 64  # no limit beyond these is looked for
# For each role, the conversations whose marked message is tried.
_SAMPLES = {
    "system": "Su uaSu",
    "developer": "Du",
    "user": "U Uau",
    "assistant": "uAu uWr uWrau",
    "tool": "ucR ucRau",
}


def find_cut_words(
    render: _Render, tools: list[Json], candidates: Iterable[str]
) -> dict[str, tuple[str, ...]]:
    """For each place, the candidates that come through whole only if they are escaped."""
    words = [word for word in dict.fromkeys(candidates) if 1 < len(word.strip()) <= _LONGEST_WORD]

    def search(keeps: Callable[[str], bool], suspects: list[str]) -> list[str]:
        if not suspects or keeps(" x ".join(suspects)):
            return []
        if len(suspects) == 1:
            return suspects if keeps(Escaper(suspects).escape(suspects[0])) else []
        half = len(suspects) // 2
        return search(keeps, suspects[:half]) + search(keeps, suspects[half:])

    places = list(_message_places(render, []))
    if tools:
        places += [*_message_places(render, tools), *_tool_places(render, tools)]
    found: dict[str, set[str]] = {}
    for place, keeps in places:
        found.setdefault(place, set()).update(search(keeps, words) if keeps("x") else ())
    return {place: tuple(sorted(cut)) for place, cut in found.items() if cut}


def find_limits(render: _Render, tools: list[Json]) -> tuple[Loss, ...]:
    """The lengths past which the template drops part of a message, or of a conversation."""
    limits = []
    for role, keeps in _message_places(render, tools):
        if most := _most(partial(_keeps_length, keeps), _LONGEST_TEXT):
            name = f"part of a {role} message of more than {most + len(_framed(''))} characters"
            limits.append(Loss(name, partial(_has_longer_text, role, most + len(_framed("")))))

    def keeps_questions(count: int) -> bool:
        messages = sample("UA" * (count - 1) + "U")
        prompt = render(tools, messages)  # a refusal loses nothing
        return prompt is None or all(message["content"] in prompt for message in messages)

    if (most := _most(keeps_questions, _MOST_QUESTIONS)) and most > 1:
        name = f"part of a conversation of more than {2 * most - 1} messages"
        limits.append(Loss(name, partial(_has_more_messages, 2 * most - 1)))
    return tuple(limits)


def _most(holds: Callable[[int], bool], highest: int) -> int:
    """The highest count that `holds`. It is 0 if not even 1 does, and if `highest` does."""
    if holds(highest) or not holds(1):
        return 0
    return bisect_left(range(1, highest), True, key=lambda count: not holds(count))


def _keeps_length(keeps: Callable[[str], bool], length: int) -> bool:
    return keeps("x" * length)


def _has_longer_text(role: str, length: int, messages: Messages) -> bool:
    return any(m["role"] == role and len(m["content"]) > length for m in messages)


def _has_more_messages(count: int, messages: Messages) -> bool:
    return sum(message["role"] not in ("system", "developer") for message in messages) > count


def _message_places(
    render: _Render, tools: list[Json]
) -> Iterator[tuple[str, Callable[[str], bool]]]:
    """Yields roles, each with a test of whether a text gets through in such a message."""

    def show(shape: str, text: str) -> str | None:
        messages = [
            m | {"content": text} if m["content"].startswith("probe-X") else m
            for m in sample(shape)
        ]
        return render(tools, messages)

    for role, shapes in _SAMPLES.items():
        yield from ((role, partial(_keeps, partial(show, shape))) for shape in shapes.split())


def _tool_places(render: _Render, tools: list[Json]) -> Iterator[tuple[str, Callable[[str], bool]]]:
    """The same for a tool's description, an argument's description and a call's argument."""

    def as_description(text: str) -> str | None:
        return render(template_tools([Tool("probe", text)]), sample("u"))

    def in_schema(text: str) -> str | None:
        schema = {"type": "object", "properties": {"a": {"type": "string", "description": text}}}
        return render(template_tools([Tool("probe", "Try.", schema)]), sample("u"))

    def as_argument(text: str) -> str | None:
        messages = sample("ucr")
        messages[1]["tool_calls"][0]["function"]["arguments"] = {"text": text}
        return render(tools, messages)

    for place, show in (TOOLS, as_description), (TOOLS, in_schema), (CALLS, as_argument):
        yield place, partial(_keeps, show)


def _keeps(show: Callable[[str], str | None], text: str) -> bool:
    prompt = show(text := _framed(text)) or ""
    return text in prompt or json.dumps(text, ensure_ascii=False)[1:-1] in prompt


def _framed(text: str) -> str:
    return f"probe-A {text} probe-Z"
