"""The ways to keep a remark, which is the words before a call, where a template would lose it."""

import re
from typing import Literal

from tokenwire_router.text.prompt.calls import CallFormat
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.typedefs import Json

# Stands on both sides of a remark that a call's name carries. It is escaped like a control token.
REMARK_MARK = "<|remark|>"


def remarks_into_reasoning(messages: Messages) -> Messages:
    """Moves each remark into its turn's reasoning."""
    return [_remark_into_reasoning(m) if _has_remark(m) else m for m in messages]


def join_remarks_to_reasoning(messages: Messages) -> Messages:
    """Moves a remark only into reasoning that is there, for templates with one place for both."""
    return [
        _remark_into_reasoning(m) if "reasoning_content" in m and _has_remark(m) else m
        for m in messages
    ]


def remarks_into_names(messages: Messages) -> Messages:
    """Has each remark pass the template inside its call's name, for `place_remarks` to find.

    So it stays in the call's turn. In a turn of its own it would teach the model to stop there.
    """

    def carried(message: Json) -> Json:
        first, *others = message["tool_calls"]
        name = REMARK_MARK + message["content"].encode().hex() + REMARK_MARK
        function = first["function"] | {"name": name + first["function"]["name"]}
        return message | {"content": "", "tool_calls": [first | {"function": function}, *others]}

    return [carried(m) if _has_remark(m) and m["content"].strip() else m for m in messages]


def place_remarks(prompt: str, calls: CallFormat) -> str:
    """Moves each remark out of a call's name in `prompt`, to where the model wrote it."""
    lead = calls.opener + calls.call.partition("NAME")[0]
    gap, mark = "\n" * calls.opener.endswith("\n"), re.escape(REMARK_MARK)
    carried = f"{re.escape(lead)}{mark}([0-9a-f]+){mark}"
    return re.sub(carried, lambda found: bytes.fromhex(found[1]).decode() + gap + lead, prompt)


def remarks_into_own_turn(
    messages: Messages, scope: Literal["all", "after a call", "before an answer"] = "all"
) -> Messages:
    """Gives each remark in `scope` an assistant's turn of its own."""
    replies = [(n, "tool_calls" in m) for n, m in enumerate(messages) if m["role"] == "assistant"]
    start, end = -1, len(messages)
    if scope == "after a call":
        start = next((n for n, has_calls in replies if has_calls), end)
    elif scope == "before an answer":
        end = max((n for n, has_calls in replies if not has_calls), default=0)
    changed: Messages = []
    for n, message in enumerate(messages):
        if start < n < end and _has_remark(message) and message["content"].strip():
            changed.append({"role": "assistant", "content": message["content"]})
            message = message | {"content": ""}
        changed.append(message)
    return changed


def _has_remark(message: Json) -> bool:
    return "tool_calls" in message and bool(message["content"])


def _remark_into_reasoning(message: Json) -> Json:
    texts = filter(None, (message.get("reasoning_content"), message["content"]))
    return message | {"reasoning_content": "\n\n".join(texts), "content": ""}
