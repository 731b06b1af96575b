"""Lays a conversation out as the dicts that chat templates take, which are OpenAI's."""

import secrets
from collections.abc import Sequence

from tokenwire_router.conversation import (
    Conversation,
    KnownImage,
    Part,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
)
from tokenwire_router.typedefs import Json

Messages = list[Json]

# Stands for an image in a text, before its digest and a semicolon. No client can know it.
IMAGE_MARK = "\ufdd1" + secrets.token_hex(16)

_NO_RESULT = ToolResult(["[This call has no result yet.]"])


def template_messages(conversation: Conversation) -> Messages:
    """Each turn, and after it the results of its calls, in the order of those calls.

    Many templates show no IDs, so only its place tells the model which call a result answers.
    """
    messages = []
    for turn in conversation.turns:
        if isinstance(turn, ToolResult):
            messages.append(_result(turn, turn.call_id, turn.name))
            continue
        messages.append(_message(turn))
        num_answered = len(turn.calls)
        while num_answered and not turn.calls[num_answered - 1].result:
            num_answered -= 1
        for call in turn.calls[:num_answered]:
            result = call.result or _NO_RESULT
            messages.append(_result(result, call.id, result.name or call.name))
    return messages


def template_tools(tools: Sequence[Tool]) -> list[Json]:
    return [{"type": "function", "function": _function(tool)} for tool in tools]


def join_parts(parts: Sequence[Part]) -> str:
    """The text of a message. What the model cannot be shown becomes a note that tells it so."""
    pieces, follows_text = [], False
    for part in parts:
        if isinstance(part, KnownImage):
            pieces.append(f"{IMAGE_MARK}{part.digest.hex()};")
        else:
            pieces += "\n" * follows_text, part if isinstance(part, str) else _note(part.type)
        follows_text = not isinstance(part, KnownImage)
    return "".join(pieces)


def _message(turn: Turn) -> Json:
    """Leaves out each key that would be empty, since templates ask whether a key is there."""
    message: Json = {"role": turn.role, "content": join_parts(turn.parts)}
    if turn.name:
        message["name"] = turn.name
    if turn.reasoning:
        message["reasoning_content"] = "\n".join(turn.reasoning)
    if turn.calls:
        message["tool_calls"] = [_call(call) for call in turn.calls]
    return message


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _result(result: ToolResult, call_id: str, name: str) -> Json:
    # No template has a place for the flag, and without it a failure can read as a success.
    prefix = "Error: " if result.is_error else ""
    message = {"role": "tool", "content": prefix + join_parts(result.parts)}
    if name:
        message["name"] = name
    if call_id:
        message["tool_call_id"] = call_id
    return message


def _function(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return function | {"strict": True} if tool.is_strict else function


def _note(attachment_type: str) -> str:
    what = "An image" if "image" in attachment_type else "An attachment"
    return f"[{what} was left out: this model reads only text.]"
