"""Anthropic's messages of content blocks, and how they are added to a conversation."""

import re
from typing import Any, Literal

import msgspec

from tokenwire_router.conversation import Attachment, Part, ToolResult
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.typedefs import Json

# Claude Code opens its system prompt with this line. It varies, so no prefix would be cached.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")

_BLOCK_TYPES = {
    "system": ("text",),
    "user": ("text", "tool_result"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use"),
}


class ResultBlock(msgspec.Struct):
    """A block inside a `tool_result`."""

    type: str
    text: str | None = None
    tool_name: str | None = None  # of a tool that the client's own search found

    def to_part(self) -> Part:
        if self.type in ("text", "tool_reference"):
            return self.text or self.tool_name or ""
        return Attachment(self.type)


class Block(msgspec.Struct):
    """A content block of any type, which says which of the other fields count."""

    type: str
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Json | None = None
    tool_use_id: str | None = None
    content: str | list[ResultBlock] | dict[str, Any] | None = None
    is_error: bool | None = None

    def to_result(self) -> ToolResult:
        if isinstance(content := self.content, dict):
            raise bad_request("A tool_result holds a string or a list of blocks.", "messages")
        blocks = content if isinstance(content, list) else [ResultBlock("text", content)]
        return ToolResult(
            [block.to_part() for block in blocks],
            self.tool_use_id or "",
            is_error=bool(self.is_error),
        )


Blocks = str | list[Block]


class Message(msgspec.Struct):
    """An entry of `messages`."""

    role: Literal["system", "user", "assistant"]
    content: Blocks

    @property
    def blocks(self) -> list[Block]:
        return [Block("text", self.content)] if isinstance(self.content, str) else self.content

    @property
    def is_empty(self) -> bool:
        return not any(block.text or block.type != "text" for block in self.blocks)

    def add_to(self, builder: ConversationBuilder) -> None:
        blocks = self.blocks
        for block in blocks:
            if block.type not in _BLOCK_TYPES[self.role]:
                what = f"A block of the type {quoted(block.type)} ({self.role})"
                raise unsupported("messages", what)
        texts = [block.text for block in blocks if block.text]
        if self.role == "assistant":
            builder.add_output(texts, [block.thinking for block in blocks if block.thinking])
            for call in (block for block in blocks if block.type == "tool_use"):
                if not call.name:
                    raise bad_request("A tool_use block needs a name.", "messages")
                builder.add_call(call.id or "", call.name, call.input)
        elif self.role == "user":
            results = [block.to_result() for block in blocks if block.type == "tool_result"]
            for result in results:
                builder.add_result(result)
            if texts or not results:
                builder.add_message("user", texts)
        elif any(texts := [_BILLING_LINE.sub("", text) for text in texts]):
            builder.add_message("system", texts)
