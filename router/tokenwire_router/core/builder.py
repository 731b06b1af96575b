"""Builds a conversation's turns from a protocol's messages or items, by the same rules for all."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from tokenwire_router.conversation import (
    Attachment,
    Conversation,
    Image,
    Part,
    Role,
    ToolCall,
    ToolResult,
    Turn,
)
from tokenwire_router.errors import Failure, bad_request, quoted, unsupported_because
from tokenwire_router.runtime.bounded_json import check_num_values, decode_object
from tokenwire_router.typedefs import Json

# An earlier call's arguments: an object, that as JSON, or whatever else a model made of them.
Arguments = str | Json | list[Any] | None

_RAW_ARGUMENTS = "raw_arguments"
# Agents offer these hosted tools unasked. Beside functions, they are left out.
_OPTIONAL_HOSTED_TOOLS = ("web_search", "tool_search")


class ConversationBuilder:
    """Takes a history in the order in which it was sent, and pairs each result with its call.

    Adding is cheap. `build` parses the calls' arguments, so it may be worth a thread.
    """

    def __init__(self) -> None:
        self._turns: list[Turn | ToolResult] = []
        self._open_turn: Turn | None = None  # the assistant's, until someone else speaks
        self._calls_by_id: dict[str, ToolCall] = {}  # the latest, as clients use IDs again
        # The calls of the last turn that had any, under their IDs and under their tools' names.
        self._last_calls: dict[tuple[str, str], deque[ToolCall]] = {}
        self._unparsed: list[tuple[ToolCall, str]] = []
        self._last_parts: Sequence[Part] = ()  # of the last message, unless that was a tool's

    def add_message(
        self, role: Role, parts: Iterable[Part], reasoning: str = "", name: str = ""
    ) -> None:
        """Begins a turn. Calls that are added next belong to it, if it is the assistant's."""
        turn = Turn(role, list(filter(None, parts)), [reasoning] if reasoning else [], name=name)
        self._turns.append(turn)
        self._last_parts = turn.parts
        self._open_turn = turn if role == "assistant" else None

    def add_output(self, parts: Iterable[Part] = (), reasoning: Iterable[str] = ()) -> None:
        """Adds a piece of the assistant's turn, for protocols that send one turn as several.

        It begins a new turn only after an answer, that is after text with no call.
        """
        parts, reasoning = list(filter(None, parts)), list(filter(None, reasoning))
        if (turn := self._open_turn) and turn.parts and not turn.calls and (parts or reasoning):
            self._open_turn = None
        turn = self._assistant_turn()
        turn.parts += parts
        turn.reasoning += reasoning
        self._last_parts = turn.parts

    def add_call(self, call_id: str, name: str, arguments: Arguments) -> None:
        """Adds a call to the assistant's turn."""
        turn, call = self._assistant_turn(), ToolCall(call_id, name)
        if isinstance(arguments, str):
            self._unparsed.append((call, arguments))
        elif isinstance(arguments, list):
            self._unparsed.append((call, json.dumps(arguments, ensure_ascii=False)))
        elif arguments:
            call.arguments = arguments
        if not turn.calls:
            self._last_calls = defaultdict(deque)
        if not call_id or ("id", call_id) in self._last_calls:
            # Templates, and the remedies for them, find a result's call by its ID.
            call.id = f"call_{len(self._turns)}_{len(turn.calls)}"
        turn.calls.append(call)
        self._last_parts = turn.parts
        for known_as in {name, ""}:
            self._last_calls["name", known_as].append(call)
        if call_id:
            self._last_calls["id", call_id].append(call)
            self._calls_by_id[call_id] = call

    def add_result(self, result: ToolResult) -> None:
        """Gives a result to its call, however late it comes.

        With no ID, its tool's name counts. With neither, it answers the first call that waits.
        """
        self._open_turn, self._last_parts = None, ()
        result.parts = list(filter(None, result.parts))
        key = ("id", result.call_id) if result.call_id else ("name", result.name)
        candidates = self._last_calls.get(key)
        while candidates and candidates[0].result:
            candidates.popleft()
        call = candidates[0] if candidates else self._calls_by_id.get(result.call_id)
        if not call:
            self._turns.append(result)
        elif call.result:  # as a message of its own, it would pass for the next call's
            call.result.parts += result.parts
            call.result.is_error |= result.is_error
        else:
            call.result = result

    def build(self, hosted_tools: Sequence[str] = (), **settings: Any) -> Conversation:
        """Returns the conversation. `settings` are its fields other than the turns.

        `hosted_tools` are the types of the offered tools that only the protocol's owner can run.
        """
        if not self._turns:
            raise bad_request("There is no message to answer.", "messages")
        texts = [_unquoted(arguments) for _, arguments in self._unparsed]
        check_num_values(texts)
        for (call, _), text in zip(self._unparsed, texts, strict=True):
            call.arguments = _read_arguments(text)
        conversation = Conversation(turns=self._turns, **settings)
        _check_hosted_tools(conversation, hosted_tools)
        _check_tool_choice(conversation)
        conversation.images = [part for part in conversation.parts() if type(part) is Image]
        if not conversation.offered_tools:
            for part in self._last_parts:
                if isinstance(part, Attachment):
                    raise unreadable(part)
                if isinstance(part, Image):
                    conversation.asked_image = part
        return conversation

    def _assistant_turn(self) -> Turn:
        if not self._open_turn:
            self._open_turn = Turn("assistant")
            self._turns.append(self._open_turn)
        return self._open_turn


def _unquoted(arguments: str) -> str:
    """Undoes the second encoding of arguments that were encoded twice."""
    if arguments.startswith('"'):
        with suppress(ValueError):
            inner: str = json.loads(arguments, strict=False)
            return inner.encode().decode()  # which raises for half a surrogate pair
    return arguments


def _read_arguments(text: str) -> Json:
    """Reads an earlier call's arguments. What is not an object is kept as text, under one key.

    None are refused, since the client sends them again with every later turn.
    """
    with suppress(Failure):
        return decode_object(text.encode())[0]
    with suppress(Failure, ValueError, RecursionError):
        value = json.loads(text, strict=False)  # models put raw line breaks in strings
        return decode_object(json.dumps(value).encode())[0]
    return {} if text.strip() in ("", "null") else {_RAW_ARGUMENTS: text}


def _check_hosted_tools(conversation: Conversation, hosted_types: Sequence[str]) -> None:
    """Refuses hosted tools, or the model's guess would pass for what such a tool had found."""
    for kind in hosted_types if conversation.tool_choice.mode != "none" else ():
        if not (conversation.tools and kind.startswith(_OPTIONAL_HOSTED_TOOLS)):
            message = f"The tool {quoted(kind)} is not supported: this server runs no tools itself."
            is_forced = conversation.forces_call and not conversation.tools
            raise unsupported_because(message, "tool_choice" if is_forced else "tools")


def _check_tool_choice(conversation: Conversation) -> None:
    if conversation.forces_call and not conversation.tools:
        raise bad_request("tool_choice asks for a call, but there are no tools.", "tool_choice")
    if (name := conversation.tool_choice.name) and not conversation.callable_tools:
        raise bad_request(
            f"tool_choice names {quoted(name)}, which is not in tools.", "tool_choice"
        )


def unreadable(part: Attachment | Image) -> Failure:
    """The refusal of a plain question about what the model cannot read.

    Any other attachment becomes a note to the model. An agent keeps it in its history, so to
    refuse it would end the whole session.
    """
    why = ": this model reads only text" if isinstance(part, Image) else ""
    message = f"Content of the type {quoted(part.type)} is not supported{why}."
    return unsupported_because(message, "messages")
