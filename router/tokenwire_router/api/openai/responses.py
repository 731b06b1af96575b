"""`POST /v1/responses`, without stored state."""

from functools import cached_property
from itertools import chain
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from tokenwire_router.api.http.body import read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.reply import send_streamed, send_whole
from tokenwire_router.api.openai.chat import ChatOptions
from tokenwire_router.api.openai.fields import Count, Unsupported
from tokenwire_router.api.openai.messages import Content, FunctionCall, Message, ToolCall, text_of
from tokenwire_router.api.openai.response_events import ResponseRendering
from tokenwire_router.api.openai.response_tools import (
    FlatTool,
    OfferedTool,
    Toolbox,
    custom_arguments,
)
from tokenwire_router.api.openai.tools import NamedSchema, ResponseFormat, ToolMode
from tokenwire_router.core.requests import Chat, TextRequest
from tokenwire_router.core.text import admit_text
from tokenwire_router.errors import bad_request, quoted, renaming_params, unsupported
from tokenwire_router.runtime.limits import MAX_MESSAGES, MAX_TOOLS
from tokenwire_router.typedefs import Json

_PARAM_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
}


class InputItem(msgspec.Struct):
    """Its type says which of the other fields count."""

    type: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content = None
    summary: Content = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | Json | None = None
    input: str | None = None
    output: Content = None
    tools: list[OfferedTool] | None = None

    def as_call(self, toolbox: Toolbox) -> ToolCall:
        if not self.name:
            raise bad_request(f"A {self.type} item needs a name.", "input")
        arguments = self.arguments
        if self.type == "custom_tool_call":
            arguments = custom_arguments(self.input)
        name = toolbox.flat_name(self.namespace, self.name)
        return ToolCall(self.call_id, FunctionCall(name, arguments))


class TextFormat(msgspec.Struct, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    schema: Json | None = None


class TextOptions(msgspec.Struct):
    format: TextFormat | None = None


class ReasoningOptions(msgspec.Struct):
    effort: str | None = None


class ResponsesRequest(ChatOptions, kw_only=True, dict=True):
    input: str | Annotated[list[InputItem], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: Annotated[list[OfferedTool], msgspec.Meta(max_length=MAX_TOOLS)] = []
    tool_choice: ToolMode | FlatTool = "auto"
    text: TextOptions = msgspec.field(default_factory=TextOptions)
    reasoning: ReasoningOptions = msgspec.field(default_factory=ReasoningOptions)
    metadata: dict[str, str] = {}
    include: list[str] = []
    top_logprobs: Count = 0
    truncation: str = "disabled"

    previous_response_id: Unsupported = None
    conversation: Unsupported = None
    background: Unsupported = None
    prompt: Unsupported = None

    @property
    def text_format(self) -> TextFormat:
        return self.text.format or TextFormat("text")

    @cached_property
    def toolbox(self) -> Toolbox:
        items = () if isinstance(self.input, str) else self.input
        added = (item.tools or () for item in items if item.type == "additional_tools")
        return Toolbox([*self.tools, *chain.from_iterable(added)])

    def chat(self) -> Chat:
        wanted = self.text_format
        return self.build_chat(
            self._messages(),
            self.toolbox.functions,
            self.toolbox.choice(self.tool_choice),
            ResponseFormat(wanted.type, NamedSchema(wanted.schema)),
            self.reasoning.effort,
        )

    def for_core(self, num_bytes: int) -> TextRequest:
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            param = "top_logprobs" if self.top_logprobs else "include"
            raise unsupported(param, "Asking for logprobs")
        if self.truncation != "disabled":
            raise unsupported("truncation")
        if self.n != 1:
            raise unsupported("n")
        if self.max_output_tokens is not None:
            self.max_tokens = self.max_output_tokens
        return self.text_request(self.chat(), num_bytes)

    def settings(self) -> Json:
        """What a response repeats of its request."""
        choice = self.tool_choice
        named = {"type": choice.type, "name": choice.name} if isinstance(choice, FlatTool) else None
        return {
            "instructions": self.instructions,
            "max_output_tokens": self.max_output_tokens,
            "metadata": self.metadata,
            "parallel_tool_calls": self.parallel_tool_calls,
            "temperature": self.temperature,
            "text": {"format": self.text_format},
            "tool_choice": named or choice,
            "tools": [tool.repeated() for tool in self.tools if not tool.is_hosted],
            "top_p": self.top_p,
        }

    def _messages(self) -> list[Message]:
        messages = [Message("developer", self.instructions)] if self.instructions else []
        if isinstance(self.input, str):
            return [*messages, Message("user", self.input)]
        for item in self.input:
            if item.type != "additional_tools":
                _add_item(messages, item, self.toolbox)
        if not messages:
            raise bad_request("The input has only tools.", "input")
        return messages


async def create_response(request: web.Request) -> web.StreamResponse:
    with renaming_params(**_PARAM_NAMES):
        fields, text = await read_request(request, ResponsesRequest, ResponsesRequest.for_core)
        text.streams_calls = fields.streams_calls(request.app[ROUTER].settings)
        async with admit_text(request.app[ROUTER].catalog, request[CONTEXT], text) as reply:
            rendering = ResponseRendering(reply.model_name, fields.settings(), fields.toolbox)
            send = send_streamed if fields.stream else send_whole
            return await send(request, rendering, reply.run)


def _add_item(messages: list[Message], item: InputItem, toolbox: Toolbox) -> None:
    """One turn of the model is several items here, and one message in a chat."""
    kind = item.type or "message"
    turn = messages[-1] if messages and messages[-1].role == "assistant" else None
    if kind in ("function_call_output", "custom_tool_call_output"):
        messages.append(Message("tool", item.output, tool_call_id=item.call_id))
    elif kind == "reasoning":
        messages.append(Message("assistant", reasoning=text_of(item.content or item.summary)))
    elif kind in ("function_call", "custom_tool_call"):
        if not turn:
            messages.append(turn := Message("assistant"))
        turn.tool_calls = turn.tool_calls or []
        turn.tool_calls.append(item.as_call(toolbox))
    elif kind != "message":
        raise unsupported("input", f"An item of the type {quoted(kind)}")
    elif not item.role:
        raise bad_request("A message item needs a role.", "input")
    elif item.role == "assistant" and turn and turn.content is None:
        turn.content = item.content
    else:
        messages.append(Message(item.role, item.content))
