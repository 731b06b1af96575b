"""Anthropic's tools, and the blocks that add and remove them in the course of a conversation."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from tokenwire_router.api.structs import ToolName, check_callers
from tokenwire_router.conversation import Tool
from tokenwire_router.errors import bad_request, quoted
from tokenwire_router.runtime.limits import MAX_TOOLS
from tokenwire_router.typedefs import Json


class OfferedTool(msgspec.Struct):
    """An entry of `tools`. Any type but `custom` is Anthropic's own, which only its models know."""

    type: str | None = None
    name: ToolName | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None
    eager_input_streaming: bool | None = None
    allowed_callers: list[str] | None = None

    @property
    def is_hosted(self) -> bool:
        return self.type not in (None, "custom")

    def to_tool(self, is_eager: bool) -> Tool:
        if not self.name:
            raise bad_request("An entry of tools has no name.", "tools")
        check_callers(self.allowed_callers)
        description = self.description or ""
        if self.input_examples:
            examples = msgspec.json.encode(self.input_examples).decode()
            description = f"{description}\n\nExamples of its input: {examples}".lstrip()
        if self.eager_input_streaming is not None:
            is_eager = self.eager_input_streaming
        schema, is_strict = self.input_schema or {}, bool(self.strict)
        return Tool(self.name, description, schema, is_strict, holds_calls=not is_eager)


class ChangedTool(msgspec.Struct):
    """The `tool` of a `tool_addition` or `tool_removal` block: a name, or a whole definition."""

    type: Literal["tool_reference", "tool_definition"]
    name: str | None = None
    definition: OfferedTool | None = None


# Whether the tool is added, and which.
ToolChange = tuple[bool, ChangedTool]


def apply_changes(declared: list[OfferedTool], changes: Sequence[ToolChange]) -> list[OfferedTool]:
    """The tools that are on offer at the end of a conversation."""
    if not changes:
        return declared
    known = {tool.name or tool.type: tool for tool in declared}
    is_offered = dict.fromkeys(known, True)
    for is_added, changed in changes:
        name = changed.name
        if tool := changed.definition:
            name = tool.name or tool.type
            known[name] = tool
        if is_added and name not in known:
            message = f"A tool_addition names {quoted(name or '')}, which is not in tools."
            raise bad_request(message, "messages")
        is_offered[name] = is_added
    offered = [tool for name, tool in known.items() if is_offered[name]]
    if len(offered) > MAX_TOOLS:
        raise bad_request(f"There are more tools than the limit of {MAX_TOOLS}.", "tools")
    return offered
