"""Builds a conversation's turns from a protocol's messages or items, by the same rules for all."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tokenwire_router.conversation import (
    Attachment,
    Conversation,
    Part,
    Role,
    ToolCall,
    ToolResult,
    Turn,
)
from tokenwire_router.errors import Failure, bad_request, quoted, unsupported
from tokenwire_router.runtime.bounded_json import check_num_values, decode_object
from tokenwire_router.typedefs import Json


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

    def add_message(
        self, role: Role, parts: Iterable[Part], reasoning: str = "", name: str = ""
    ) -> None:
        """Begins a turn. Calls that are added next belong to it, if it is the assistant's."""
        turn = Turn(role, _only_text(parts), [reasoning] if reasoning else [], name=name)
        self._turns.append(turn)
        self._open_turn = turn if role == "assistant" else None

    def add_output(self, parts: Iterable[Part] = (), reasoning: Iterable[str] = ()) -> None:
        """Adds a piece of the assistant's turn, for protocols that send one turn as several.

        It begins a new turn only after an answer, that is after text with no call.
        """
        parts, reasoning = _only_text(parts), list(filter(None, reasoning))
        if (turn := self._open_turn) and turn.parts and not turn.calls and (parts or reasoning):
            self._open_turn = None
        turn = self._assistant_turn()
        turn.parts += parts
        turn.reasoning += reasoning

    def add_call(self, call_id: str, name: str, arguments: str | Json | None) -> None:
        """Adds a call to the assistant's turn. Its arguments are an object, or that as JSON."""
        turn, call = self._assistant_turn(), ToolCall(call_id, name)
        if isinstance(arguments, str):
            self._unparsed.append((call, arguments))
        elif arguments:
            call.arguments = arguments
        if not turn.calls:
            self._last_calls = defaultdict(deque)
        turn.calls.append(call)
        self._last_calls["name", name].append(call)
        if call_id:
            self._last_calls["id", call_id].append(call)
            self._calls_by_id[call_id] = call

    def add_result(self, result: ToolResult) -> None:
        """Gives a result to its call, however late it comes. With no ID, its tool's name counts."""
        self._open_turn = None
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

    def build(self, **settings: Any) -> Conversation:
        """Returns the conversation. `settings` are its fields other than the turns."""
        if not self._turns:
            raise bad_request("There is no message to answer.", "messages")
        check_num_values([arguments for _, arguments in self._unparsed])
        for call, arguments in self._unparsed:
            # Broken arguments count as none: the client sends them again with every later turn.
            with suppress(Failure):
                call.arguments, _ = decode_object(arguments.encode())
        conversation = Conversation(turns=self._turns, **settings)
        _check_tool_choice(conversation)
        return conversation

    def _assistant_turn(self) -> Turn:
        if not self._open_turn:
            self._open_turn = Turn("assistant")
            self._turns.append(self._open_turn)
        return self._open_turn


def _check_tool_choice(conversation: Conversation) -> None:
    if conversation.forces_call and not conversation.tools:
        raise bad_request("tool_choice asks for a call, but there are no tools.", "tool_choice")
    if (name := conversation.tool_choice.name) and not conversation.callable_tools:
        raise bad_request(
            f"tool_choice names {quoted(name)}, which is not in tools.", "tool_choice"
        )


def _only_text(parts: Iterable[Part]) -> list[Part]:
    """Drops empty parts, and refuses those that no model here can read."""
    kept = [part for part in parts if part]
    for part in kept:
        if isinstance(part, Attachment):
            raise unsupported("messages", f"Content of the type {quoted(part.type)}")
    return kept
