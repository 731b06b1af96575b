"""The items of a Responses request's `input`, and the options that one of them may update."""

from typing import Any, Literal

import msgspec

from tokenwire_router.api.openai.messages import Content, ContentPart, to_parts
from tokenwire_router.api.openai.response_tools import OfferedTool, Toolbox
from tokenwire_router.api.structs import Unsupported, refuse_unsupported, to_struct
from tokenwire_router.conversation import Part, ToolResult
from tokenwire_router.core.builder import Arguments, ConversationBuilder
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.typedefs import Json


class TextFormat(msgspec.Struct, omit_defaults=True):
    """The `text.format` field, which may ask for JSON."""

    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    schema: Json | None = None
    strict: bool | None = None
    description: str | None = None


class TextOptions(msgspec.Struct):
    """The `text` field."""

    format: TextFormat | None = None


class ReasoningOptions(msgspec.Struct):
    """The `reasoning` field."""

    effort: str | None = None
    summary: str | None = None
    mode: Literal["standard"] | None = None
    experimental: Unsupported = None

    def __post_init__(self) -> None:
        refuse_unsupported(self, "reasoning.")


class Payload(msgspec.Struct):
    """An item's fields that are checked last, since items of refused types shape them otherwise."""

    output: Content = None
    tools: list[OfferedTool] = []


class InputItem(msgspec.Struct):
    """An entry of `input`. Its type says which of the other fields count."""

    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content = None
    summary: Content = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Arguments = None
    input: str | None = None
    output: Any = None
    tools: Any = None
    results: list[Any] | None = None
    reasoning: ReasoningOptions | None = None
    text: str | TextOptions | None = None

    @property
    def is_reference(self) -> bool:
        """Whether it stands for a stored item. An ID alone does."""
        return self.type == "item_reference" if self.type else bool(self.id and not self.role)

    def payload(self) -> Payload:
        if isinstance(self.output, str) and not self.tools:
            return Payload(self.output)
        return to_struct({"output": self.output, "tools": self.tools}, Payload)

    def add_to(self, builder: ConversationBuilder, toolbox: Toolbox) -> None:
        match kind := self.type or "message":
            case "message" if not self.role:
                raise bad_request("A message item needs a role.", "input")
            case "message" if self.role == "assistant":
                builder.add_output(to_parts(self.content))
            case "message" if self.role:
                builder.add_message(self.role, to_parts(self.content))
            case "reasoning":
                parts = to_parts(self.content or self.summary)
                builder.add_output(reasoning=[part for part in parts if isinstance(part, str)])
            case "function_call" | "custom_tool_call":
                if not self.name:
                    raise bad_request(f"A {kind} item needs a name.", "input")
                name = toolbox.flat_name(self.namespace, self.name)
                arguments = (
                    self.arguments if kind == "function_call" else {"input": self.input or ""}
                )
                builder.add_call(self.call_id or "", name, arguments)
            case "function_call_output" | "custom_tool_call_output":
                name = toolbox.flat_name(self.namespace, self.name) if self.name else ""
                parts = to_parts(self.payload().output, is_result=True)
                builder.add_result(ToolResult(parts, self.call_id or "", name))
            case "agent_message":
                builder.add_message("user", _agent_parts(self.content))
            case "web_search_call" | "file_search_call":
                if self.results:
                    found = msgspec.json.encode(self.results).decode()
                    builder.add_output([f"[A search found: {found}]"])
            case "configuration_update" if self.tools:
                raise unsupported("input", "A configuration_update that changes tools")
            case "configuration_update" | "additional_tools" | "tool_search_output":
                pass  # the request takes its options and tools from these
            case "tool_search_call":
                pass
            case _:
                raise unsupported("input", f"An item of the type {quoted(kind)}")


def _agent_parts(content: Content) -> list[Part]:
    """What one of Codex's agents wrote to another. Only OpenAI's servers encrypt any of it."""
    if isinstance(content, list):
        content = [
            ContentPart("text", part.encrypted_content)
            if part.type == "encrypted_content"
            else part
            for part in content
        ]
    return to_parts(content)
