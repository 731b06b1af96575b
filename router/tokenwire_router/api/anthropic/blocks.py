"""Anthropic's messages of content blocks, and how they are added to a conversation."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from tokenwire_router.api.anthropic.tools import ChangedTool, ToolChange
from tokenwire_router.conversation import Attachment, Image, Part, ToolResult
from tokenwire_router.core.builder import Arguments, ConversationBuilder
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.typedefs import Json

# Claude Code opens its system prompt with this line. It varies, so no prefix would be cached.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")

_CHANGES = ("tool_addition", "tool_removal")
# Anthropic's servers ran these tools. A history that began there holds their calls and results.
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
_HOSTED_RESULTS = (
    "advisor_tool_result",
    "bash_code_execution_tool_result",
    "code_execution_tool_result",
    "mcp_tool_result",
    "text_editor_code_execution_tool_result",
    "tool_search_tool_result",
    "web_fetch_tool_result",
    "web_search_tool_result",
)
_CONTENT = {"text", "image", "document", "search_result", "container_upload", "compaction"}
_CONTENT |= {*_HOSTED_CALLS, *_HOSTED_RESULTS}
_IN_ANY_TURN = {*_CONTENT, *_CHANGES, "fallback", "mcp_tool_listing"}
_BLOCK_TYPES = {
    "system": {"text", *_CHANGES},
    "user": {*_IN_ANY_TURN, "tool_result"},
    "assistant": {*_IN_ANY_TURN, "thinking", "redacted_thinking", "tool_use"},
}


class Source(msgspec.Struct):
    """Where the content of a document or an image is."""

    type: str | None = None
    data: str | None = None
    content: "str | list[Block] | None" = None
    url: str | None = None
    file_id: str | None = None

    def to_image(self) -> Image:
        if self.type == "url":
            return Image("image", self.url or "")
        if self.type == "file":
            return Image("image", self.file_id or "", "file_id")
        return Image("image", self.data or "", "base64")


class Transformations(msgspec.Struct):
    """What may be done to an image. A model's processor scales it as it sees fit."""

    oversized_image: Literal["downsize", "error"] | None = None

    def __post_init__(self) -> None:
        if self.oversized_image == "error":
            raise unsupported("messages", "An image's oversized_image of 'error'")


class Block(msgspec.Struct):
    """A content block of any type, which says which of the other fields count."""

    type: str
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Arguments = None
    tool_use_id: str | None = None
    content: "str | list[Block] | Json | None" = None
    is_error: bool | None = None
    status: Literal["running", "completed", "failed"] | None = None
    source: str | Source | None = None
    transformations: Transformations | None = None
    title: str | None = None
    context: str | None = None
    url: str | None = None
    page_age: str | None = None
    tool_name: str | None = None  # of a tool that the client's own search found
    tool: ChangedTool | None = None
    tool_changes: "list[Block] | None" = None

    def to_parts(self) -> list[Part]:
        """What the model is shown of a block of content. Some of the parts may be empty."""
        match self.type:
            case "text" | "tool_reference":
                return [self.text or self.tool_name or ""]
            case "image":
                source = self.source
                return [
                    source.to_image()
                    if isinstance(source, Source)
                    else Image("image", source or "")
                ]
            case "document":
                return [self.title or "", self.context or "", *self._document_parts()]
            case "search_result" | "web_search_result":
                address = self.source if isinstance(self.source, str) else self.url
                return [
                    self.title or "",
                    address or "",
                    self.page_age or "",
                    *_to_parts(self.content),
                ]
            case "compaction":
                return _to_parts(self.content)
            case kind if kind in _HOSTED_CALLS:
                return [f"[Used {self.name} with {_to_text(self.input)}]"]
            case kind if kind in _HOSTED_RESULTS:
                return ["[It failed:]" if self.is_error else "[It gave:]", *_to_parts(self.content)]
        return [Attachment(self.type)]

    def to_result(self) -> ToolResult:
        if isinstance(self.content, dict):
            raise bad_request("A tool_result holds a string or a list of blocks.", "messages")
        parts = _to_parts(self.content)
        if self.status == "running":
            parts.append("[The call was still running.]")
        is_error = self.is_error or self.status == "failed"
        return ToolResult(parts, self.tool_use_id or "", is_error=is_error)

    def _document_parts(self) -> list[Part]:
        if isinstance(source := self.source, Source) and source.type in ("text", "content"):
            return _to_parts(source.data or source.content)
        return [Attachment(self.type)]


Blocks = str | list[Block]


class TurnConfig(msgspec.Struct):
    """A system message's `output_config`, which holds from there on."""

    effort: str | None = None


class Message(msgspec.Struct):
    """An entry of `messages`. Only a system message may lack content, or has the later fields."""

    role: Literal["system", "user", "assistant"]
    content: Blocks | None = None
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: TurnConfig | None = None

    @property
    def blocks(self) -> list[Block]:
        content = self.content
        if content is None and self.role != "system":
            raise bad_request(f"A message with the role {self.role!r} needs content.", "messages")
        return [Block("text", content)] if isinstance(content, str) else content or []

    @property
    def is_empty(self) -> bool:
        return not any(block.text or block.type != "text" for block in self.blocks)

    def tool_changes(self) -> Iterator[ToolChange]:
        for block in self.content if isinstance(self.content, list) else ():
            for change in block.tool_changes or (block,):
                if change.tool and change.type in _CHANGES:
                    yield change.type == "tool_addition", change.tool

    def add_to(self, builder: ConversationBuilder) -> None:
        blocks, parts = self.blocks, []
        for block in blocks:
            if block.type not in _BLOCK_TYPES[self.role]:
                what = f"A block of the type {quoted(block.type)} ({self.role})"
                raise unsupported("messages", what)
            if block.type in _CONTENT:
                parts += block.to_parts()
        if self.role == "assistant":
            builder.add_output(parts, [block.thinking for block in blocks if block.thinking])
            for call in (block for block in blocks if block.type == "tool_use"):
                if not call.name:
                    raise bad_request("A tool_use block needs a name.", "messages")
                builder.add_call(call.id or "", call.name, call.input)
        elif self.role == "user":
            results = [block.to_result() for block in blocks if block.type == "tool_result"]
            for result in results:
                builder.add_result(result)
            if any(parts) or not results:
                builder.add_message("user", parts)
        elif any(texts := [_BILLING_LINE.sub("", block.text or "") for block in blocks]):
            builder.add_message("system", texts)


def _to_parts(content: str | list[Block] | Json | None) -> list[Part]:
    if isinstance(content, list):
        return [part for block in content for part in block.to_parts()]
    return [_to_text(content)] if content else []


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(_readable(value)).decode()


def _readable(value: Any) -> Any:
    """A hosted tool's result, without what is encrypted or in base64."""
    if not isinstance(value, dict):
        return value
    opaque = ("encrypted_", "data") if value.get("type") == "base64" else "encrypted_"
    return {key: _readable(item) for key, item in value.items() if not key.startswith(opaque)}
