"""The ways to reshape a template's messages, for a template that is stricter than OpenAI.

No function here changes the messages that it is given.
"""

import hashlib
import json
from collections.abc import Callable
from itertools import groupby
from typing import Any

from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.typedefs import Json

Remedy = Callable[[Messages], Messages]

_INSTRUCTING = ("system", "developer")
_OTHER_SIDE = {"user": "assistant", "assistant": "user"}
_SILENCE = " "  # a turn that is only there to alternate; some templates refuse an empty one


def with_call_ids(messages: Messages, style: str) -> Messages:
    """Gives calls and their results IDs of the kind that the model writes."""
    if style == "any":
        return messages
    new_ids: dict[str, str] = {}
    num_calls = 0

    def short(call_id: str) -> str:
        length = 10 if style == "ten characters" else 9
        return hashlib.sha256(call_id.encode()).hexdigest()[:length]

    def renamed(call: Json) -> Json:
        nonlocal num_calls
        numbered = f"functions.{call['function']['name']}:{num_calls}"
        num_calls += 1
        new_ids[call["id"]] = numbered if style == "name and index" else short(call["id"])
        return call | {"id": new_ids[call["id"]]}

    changed = []
    for message in messages:
        if calls := message.get("tool_calls"):
            message = message | {"tool_calls": [renamed(call) for call in calls]}
        if (old := message.get("tool_call_id")) is not None:
            message = message | {"tool_call_id": new_ids.get(old) or short(old)}
        changed.append(message)
    return changed


def with_text_arguments(messages: Messages) -> Messages:
    def as_text(call: Json) -> Json:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    return [
        m | {"tool_calls": [as_text(call) for call in m["tool_calls"]]} if "tool_calls" in m else m
        for m in messages
    ]


def with_reasoning_as(form: str, messages: Messages) -> Messages:
    """Puts earlier reasoning where a template looks: under the key `form`, or in a "part"."""

    def moved(message: Json) -> Json:
        thought = message["reasoning_content"]
        if form != "part":
            return message | {form: thought}
        parts = [{"type": "thinking", "thinking": thought}]
        return message | {"content": [*parts, {"type": "text", "text": message["content"]}]}

    return [moved(m) if "reasoning_content" in m else m for m in messages]


def developer_as_system(messages: Messages) -> Messages:
    if all(message["role"] != "developer" for message in messages):
        return messages
    renamed = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
    return join_first_instructions(renamed)


def join_first_instructions(messages: Messages) -> Messages:
    count = _num_first_instructions(messages)
    return [_joined(messages[:count]), *messages[count:]] if count > 1 else messages


def first_instructions_as_user(messages: Messages) -> Messages:
    count = _num_first_instructions(messages)
    return [message | {"role": "user"} for message in messages[:count]] + messages[count:]


def late_instructions_as_user(role: str, messages: Messages) -> Messages:
    """Makes later instructions the user's. They keep their place, which keeps the prefix cached."""
    count = _num_first_instructions(messages)
    later = (m | {"role": "user"} if m["role"] == role else m for m in messages[count:])
    return [*messages[:count], *later]


def begin_with_user(messages: Messages) -> Messages:
    count = _num_first_instructions(messages)
    if count < len(messages) and messages[count]["role"] == "user":
        return messages
    return [*messages[:count], {"role": "user", "content": _SILENCE}, *messages[count:]]


def add_missing_user(messages: Messages) -> Messages:
    return messages if any(m["role"] == "user" for m in messages) else begin_with_user(messages)


def join_repeated(role: str, messages: Messages) -> Messages:
    joined: Messages = []
    for repeats, run in groupby(messages, lambda m: m["role"] == role and "tool_calls" not in m):
        turns = list(run)
        joined += [_joined(turns)] if repeats else turns
    return joined


def fill_empty_answers(messages: Messages) -> Messages:
    def is_empty(message: Json) -> bool:
        return message["role"] == "assistant" and not (
            message["content"] or "tool_calls" in message
        )

    return [m | {"content": _SILENCE} if is_empty(m) else m for m in messages]


def alternate_around_calls(messages: Messages) -> Messages:
    """Adds blank turns, for templates that insist on alternation and count no call as a turn."""
    alternating: Messages = []
    last_role = None
    for message in messages:
        if (role := message["role"]) in _OTHER_SIDE and "tool_calls" not in message:
            if role == last_role:
                alternating.append({"role": _OTHER_SIDE[role], "content": _SILENCE})
            last_role = role
        alternating.append(message)
    return alternating


def remarks_into_reasoning(messages: Messages) -> Messages:
    """Moves the words before a call into its reasoning, for templates that have one place."""

    def moved(message: Json) -> Json:
        thought = f"{message['reasoning_content']}\n\n{message['content']}"
        return message | {"reasoning_content": thought, "content": ""}

    def has_both(message: Json) -> bool:
        return all(message.get(key) for key in ("tool_calls", "reasoning_content", "content"))

    return [moved(message) if has_both(message) else message for message in messages]


def one_call_a_turn(messages: Messages) -> Messages:
    """Gives each call a turn of its own, followed by its result."""
    turns: list[Messages] = []
    turn_of_call: dict[str | None, Messages] = {}
    for message in messages:
        calls = message.get("tool_calls", ())
        if len(calls) > 1:
            further = {"role": "assistant", "content": ""}
            split = [
                [(further if n else message) | {"tool_calls": [c]}] for n, c in enumerate(calls)
            ]
            turn_of_call = {call["id"]: turn for call, turn in zip(calls, split, strict=True)}
            turns += split
        elif message["role"] == "tool" and message.get("tool_call_id") in turn_of_call:
            turn_of_call[message["tool_call_id"]].append(message)
        else:
            turn_of_call = {}
            turns.append([message])
    return [message for turn in turns for message in turn]


def with_plain_schema(tool: Json) -> Json:
    """Adds the keywords that templates take for granted when they rewrite a tool's schema."""

    def plain(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return {}
        made = dict(schema)
        if isinstance(kinds := schema.get("type"), list):
            made["type"] = next((kind for kind in kinds if kind != "null"), "null")
        if made.get("type") == "object" and isinstance(known := made.get("properties", {}), dict):
            made["properties"] = {name: plain(part) for name, part in known.items()}
        if made.get("type") == "array":
            made["items"] = plain(made.get("items"))
        return made

    function = tool["function"]
    return tool | {"function": function | {"parameters": plain(function.get("parameters"))}}


def _num_first_instructions(messages: Messages) -> int:
    return next((n for n, m in enumerate(messages) if m["role"] not in _INSTRUCTING), len(messages))


def _joined(messages: Messages) -> Json:
    if len(messages) == 1:
        return messages[0]
    joined = {"role": messages[0]["role"]}
    for key in ("content", "reasoning_content"):
        if parts := [message[key] for message in messages if key in message]:
            joined[key] = "\n\n".join(parts)
    return joined
