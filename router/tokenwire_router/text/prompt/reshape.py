"""The ways to reshape a template's messages, for a template that is stricter than OpenAI.

No function here changes the messages that it is given.
"""

import hashlib
import json
from collections.abc import Callable
from itertools import groupby

from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.typedefs import Json

Remedy = Callable[[Messages], Messages]

_INSTRUCTING = ("system", "developer")
_MODELS_SIDE = ("assistant", "tool")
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


def with_reasoning_key(messages: Messages) -> Messages:
    return [{"reasoning_content": ""} | m if m["role"] == "assistant" else m for m in messages]


def developer_as_system(messages: Messages) -> Messages:
    if all(message["role"] != "developer" for message in messages):
        return messages
    renamed = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
    return join_first_instructions(renamed)


def join_first_instructions(messages: Messages) -> Messages:
    count = num_first_instructions(messages)
    return [_joined(messages[:count]), *messages[count:]] if count > 1 else messages


def first_instructions_as_user(messages: Messages) -> Messages:
    count = num_first_instructions(messages)
    return [message | {"role": "user"} for message in messages[:count]] + messages[count:]


def late_instructions_as_user(role: str, messages: Messages) -> Messages:
    """Makes later instructions the user's. They keep their place, which keeps the prefix cached."""
    count = num_first_instructions(messages)
    later = (m | {"role": "user"} if m["role"] == role else m for m in messages[count:])
    return [*messages[:count], *later]


def instructions_into_last_user(last_role: str, messages: Messages) -> Messages:
    """Moves the first instructions into the user's last message, if `last_role` spoke last."""
    count = num_first_instructions(messages)
    users = [n for n, message in enumerate(messages) if message["role"] == "user"]
    if not (count and users and messages[-1]["role"] == last_role):
        return messages
    last = users[-1]
    joined = _joined([*messages[:count], messages[last]]) | {"role": "user"}
    return [*messages[count:last], joined, *messages[last + 1 :]]


def names_into_text(messages: Messages) -> Messages:
    """Begins a message with its author's name, but not the model's own, which it would imitate."""
    return [_named(m) if "name" in m and m["role"] not in _MODELS_SIDE else m for m in messages]


def name_assistants(messages: Messages) -> Messages:
    """Begins the assistants' texts with their names, if there are several to tell apart."""
    names = {m["name"] for m in messages if "name" in m and m["role"] == "assistant"}
    if len(names) < 2:
        return messages
    return [
        _named(m) if "name" in m and m["role"] == "assistant" and m["content"] else m
        for m in messages
    ]


def begin_with_user(messages: Messages) -> Messages:
    count = num_first_instructions(messages)
    if count < len(messages) and messages[count]["role"] == "user":
        return messages
    return [*messages[:count], {"role": "user", "content": _SILENCE}, *messages[count:]]


def add_missing_user(messages: Messages) -> Messages:
    return messages if any(m["role"] == "user" for m in messages) else begin_with_user(messages)


def user_before_first_call(messages: Messages) -> Messages:
    count = num_first_instructions(messages)
    begins_with_call = count < len(messages) and "tool_calls" in messages[count]
    return begin_with_user(messages) if begins_with_call else messages


def user_after_last_call(messages: Messages) -> Messages:
    ends_with_call = "tool_calls" in messages[-1]
    return [*messages, {"role": "user", "content": _SILENCE}] if ends_with_call else messages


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


def num_first_instructions(messages: Messages) -> int:
    """How many system and developer messages open the conversation."""
    return next((n for n, m in enumerate(messages) if m["role"] not in _INSTRUCTING), len(messages))


def _named(message: Json) -> Json:
    named = message | {"content": f"{message['name']}: {message['content']}"}
    del named["name"]
    return named


def _joined(messages: Messages) -> Json:
    if len(messages) == 1:
        return messages[0]
    messages = names_into_text(messages)
    joined = {"role": messages[0]["role"]}
    for key in ("content", "reasoning_content"):
        if parts := [message[key] for message in messages if key in message]:
            joined[key] = "\n\n".join(parts)
    return joined
