"""A forced call of a custom tool that has a grammar.

That grammar is of the bare input, which most models would escape inside a call. So the model is
asked for the input alone, as an answer under the grammar, and the client gets that as the call.
"""

import time

import msgspec

from tokenwire_router.conversation import Tool
from tokenwire_router.core.writer import Finish, Relay, ReplyWriter
from tokenwire_router.text.reply.sections import CONTENT, Section, new_call


def ask_for_input(tool: Tool) -> str:
    """The instruction that takes the place of the tools."""
    return f"Answer with nothing but the input for the tool {tool.name}.\n\n{tool.description}"


class InputAsCall(Relay):
    """Passes a reply on to a writer, with its content made into one call at the end."""

    def __init__(self, writer: ReplyWriter, tool_name: str) -> None:
        super().__init__(writer)
        self._tool_name = tool_name
        self._is_input = False
        self._input: list[str] = []

    def begin_section(self, section: Section) -> None:
        self._is_input = section is CONTENT
        if not self._is_input:
            self._writer.begin_section(section)

    def write(self, texts: list[str], now: float) -> None:
        if self._is_input:
            self._input += texts
        else:
            self._writer.write(texts, now)

    def end_section(self, is_whole: bool) -> None:
        if not self._is_input:
            self._writer.end_section(is_whole)

    def finish(self, finish: Finish) -> None:
        is_whole = finish == Finish("stop")
        if is_whole or self._is_input:
            arguments = msgspec.json.encode({"input": "".join(self._input)}).decode()
            self._writer.begin_section(new_call(self._tool_name))
            self._writer.write([arguments], time.monotonic())
            self._writer.end_section(is_whole)
        self._writer.finish(Finish("tool_calls" if is_whole else "length"))

    def discard(self) -> bool:
        if can_start_over := self._writer.discard():
            self._input.clear()
        return can_start_over

    def rename_model(self, name: str) -> bool:
        return self._writer.rename_model(name)
