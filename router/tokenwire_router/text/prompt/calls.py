"""The ways to reshape earlier calls and their results, for a template that would lose them.

No function here changes the messages that it is given.
"""

import json
import re
from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.typedefs import Json

_PLACEHOLDER = re.compile(r"NAME|ARGUMENTS|INDEX|NINE|TEN|MAYBE_ID|KEY|VALUE|JSON\w*|IS_STRING")
_JSON_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}


@dataclass(frozen=True)
class CallFormat:
    """How the model writes calls. Words in capitals stand for what varies, as in a `Syntax`."""

    call: str = '{"name": "NAME", "arguments": ARGUMENTS}'
    opener: str = ""
    separator: str = "\n"
    closer: str = ""
    argument: str = ""  # empty where the arguments are one JSON object
    comma: str = ""

    def write(self, functions: list[Json]) -> str:
        """Spells out calls, each of which has a name and arguments."""
        calls = (
            _fill(
                self.call,
                NAME=function["name"],
                ARGUMENTS=self._arguments(function["arguments"]),
                INDEX=str(n),
                NINE=f"call{n:05}",
                TEN=f"call{n:06}",
                MAYBE_ID="",
            )
            for n, function in enumerate(functions)
        )
        return self.opener + self.separator.join(calls) + self.closer

    def _arguments(self, arguments: Json) -> str:
        def one(key: str, value: Any) -> str:
            return _fill(
                self.argument,
                KEY=key,
                VALUE=value if isinstance(value, str) else as_json(value),
                JSON=as_json(value),
                JSON_TYPE=_JSON_TYPES.get(type(value), "number"),
                IS_STRING=as_json(isinstance(value, str)),
            )

        if not self.argument:
            return as_json(arguments)
        return self.comma.join(one(key, value) for key, value in arguments.items())


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def calls_as_text(call_format: CallFormat, messages: Messages) -> Messages:
    """Writes calls into their turn's content, as the model itself would."""

    def written(message: Json) -> Json:
        text = call_format.write([call["function"] for call in message["tool_calls"]])
        rest = {key: value for key, value in message.items() if key != "tool_calls"}
        return rest | {"content": f"{message['content']}\n{text}" if message["content"] else text}

    return [written(message) if "tool_calls" in message else message for message in messages]


def with_distinct_ids(messages: Messages) -> Messages:
    """Numbers the calls that have an earlier call's ID, and their results likewise."""
    counts: Counter[str] = Counter()

    def distinct(call_id: str) -> str:
        counts[call_id] += 1
        return call_id if counts[call_id] == 1 else f"{call_id}_{counts[call_id]}"

    changed = []
    awaited: deque[Json] = deque()  # results come in the order of their calls
    for message in messages:
        if message["role"] != "tool":
            awaited = deque(c | {"id": distinct(c["id"])} for c in message.get("tool_calls", ()))
            message = message | {"tool_calls": list(awaited)} if awaited else message
        elif awaited:
            message = message | {"tool_call_id": awaited.popleft()["id"]}
        else:
            message = message | {"tool_call_id": distinct(message.get("tool_call_id", ""))}
        changed.append(message)
    return changed


def results_as_user(messages: Messages) -> Messages:
    return [_as_user(message) if message["role"] == "tool" else message for message in messages]


def stray_results_as_user(messages: Messages) -> Messages:
    """Makes each result that answers no call a message of the user's."""
    changed, num_awaited = [], 0
    for message in messages:
        is_result = message["role"] == "tool"
        num_awaited = num_awaited - 1 if is_result else len(message.get("tool_calls", ()))
        changed.append(_as_user(message) if num_awaited < 0 else message)
    return changed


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


def _as_user(result: Json) -> Json:
    heading = f"[Result of {result.get('name', 'a tool')}]"
    return {"role": "user", "content": f"{heading}\n{result['content']}"}


def _fill(literal: str, **values: str) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), literal)
