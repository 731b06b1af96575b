"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.api.anthropic.events import MessageRendering
from tokenwire_router.api.anthropic.history import Blocks, Turn, template_messages
from tokenwire_router.api.http.body import json_response, read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.reply import send_streamed, send_whole
from tokenwire_router.api.openai.fields import Count, as_key
from tokenwire_router.api.openai.tokenize import encode_past_context
from tokenwire_router.api.openai.tools import Function, Tool, ToolName
from tokenwire_router.core.requests import Chat, TextRequest
from tokenwire_router.core.text import admit_text
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import (
    MAX_MESSAGES,
    MAX_STOP_CHARS,
    MAX_STOP_STRINGS,
    MAX_TOOLS,
)
from tokenwire_router.runtime.offload import offload
from tokenwire_router.text.conversation import Conversation
from tokenwire_router.typedefs import Json

StopString = Annotated[str, msgspec.Meta(max_length=MAX_STOP_CHARS)]


class OfferedTool(msgspec.Struct):
    """Any type but `custom` is one of Anthropic's own tools, which only its models know."""

    type: str | None = None
    name: ToolName | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None

    @property
    def is_hosted(self) -> bool:
        return self.type not in (None, "custom")

    def for_template(self) -> Json:
        if not self.name:
            raise bad_request("An entry of tools has no name.", "tools")
        function = Function(self.name, self.description, self.input_schema, self.strict)
        return Tool(function=function).for_template()


class ToolChoice(msgspec.Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(msgspec.Struct):
    type: str | None = None
    budget_tokens: Count | None = None


class OutputFormat(msgspec.Struct):
    type: Literal["json_schema"]
    schema: Json


class OutputConfig(msgspec.Struct):
    effort: str | None = None
    format: OutputFormat | None = None


class Metadata(msgspec.Struct):
    user_id: str | None = None


class MessagesRequest(msgspec.Struct, kw_only=True):
    """Fields that are not declared are ignored. The last few are vLLM's additions."""

    model: str
    messages: Annotated[list[Turn], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    system: Blocks = ""
    tools: Annotated[list[OfferedTool], msgspec.Meta(max_length=MAX_TOOLS)] = []
    tool_choice: ToolChoice = msgspec.field(default_factory=ToolChoice)
    thinking: Thinking = msgspec.field(default_factory=Thinking)
    output_config: OutputConfig = msgspec.field(default_factory=OutputConfig)
    output_format: OutputFormat | None = None  # the older place of `output_config.format`
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    stream: bool = False
    max_tokens: Count | None = None
    stop_sequences: Annotated[list[StopString], msgspec.Meta(max_length=MAX_STOP_STRINGS)] = []
    temperature: float | None = None
    top_p: float | None = None
    top_k: Count | None = None
    seed: int | None = None
    cache_salt: str = ""
    chat_template_kwargs: dict[str, Any] = {}

    def chat(self) -> Chat:
        choice, wanted = self.tool_choice, self.output_config.format or self.output_format
        return Chat(
            self._conversation(),
            forces_call=choice.type in ("any", "tool"),
            forced_tool=self._forced_tool(),
            allows_parallel_calls=not choice.disable_parallel_tool_use,
            schema=wanted.schema if wanted else None,
        )

    def for_core(self, num_bytes: int) -> TextRequest:
        sampling = pb.Sampling(temperature=self.temperature, top_p=self.top_p, top_k=self.top_k)
        if self.top_p == 0:
            sampling.top_p, sampling.top_k = 1, 1
        return TextRequest(
            model=self.model,
            prompt=self.chat(),
            num_bytes=num_bytes,
            sampling=sampling,
            seed=self.seed,
            max_tokens=self.max_tokens,
            stop_strings=[stop for stop in self.stop_sequences if stop],
            thinking_budget=self.thinking.budget_tokens,
            session_key=self.metadata.user_id or "",
            cache_salt=as_key(self.cache_salt),
            streams_calls=True,
            includes_reasoning=self.thinking.type != "disabled",
        )

    def _conversation(self) -> Conversation:
        messages = template_messages(self.system, self.messages)
        if not messages:
            raise bad_request("The messages are all empty.", "messages")
        offered = [] if self.tool_choice.type == "none" else self.tools
        last = messages[-1]
        is_prefilled = last["role"] == "assistant" and "tool_calls" not in last
        if is_prefilled and not last["content"] and len(messages) > 1:
            is_prefilled = False
            messages.pop()
        return Conversation(
            messages,
            [tool.for_template() for tool in offered if not tool.is_hosted],
            self._thinking_variables() | self.chat_template_kwargs,
            add_generation_prompt=not is_prefilled,
            continue_final_message=is_prefilled,
        )

    def _thinking_variables(self) -> Json:
        if self.thinking.type == "disabled":
            return {"enable_thinking": False}
        variables: Json = {"enable_thinking": True} if self.thinking.type else {}
        if effort := self.output_config.effort:
            variables["reasoning_effort"] = effort
        return variables

    def _forced_tool(self) -> str | None:
        choice = self.tool_choice
        if choice.type not in ("any", "tool"):
            return None
        if choice.type == "tool" and not choice.name:
            raise bad_request("A tool_choice of the type 'tool' needs a name.", "tool_choice")
        name = choice.name if choice.type == "tool" else None
        candidates = [tool for tool in self.tools if name in (None, tool.name)]
        if candidates and all(tool.is_hosted for tool in candidates):
            raise unsupported("tool_choice", f"The tool {quoted(candidates[0].type or '')}")
        return name


async def create_message(request: web.Request) -> web.StreamResponse:
    fields, text = await read_request(request, MessagesRequest, MessagesRequest.for_core)
    async with admit_text(request.app[ROUTER].catalog, request[CONTEXT], text) as reply:
        send = send_streamed if fields.stream else send_whole
        return await send(request, MessageRendering(reply), reply.run)


async def count_tokens(request: web.Request) -> web.Response:
    """Also counts a prompt that is too long for the model, which is when a client needs to know."""
    fields, num_bytes = await read_request(request, MessagesRequest, lambda _, size: size)
    version = request.app[ROUTER].catalog.find_text(fields.model)

    def count() -> int:
        prompt = version.tokenizer.render_chat(fields.chat().conversation, version.model)
        return len(encode_past_context(version.tokenizer, prompt, "messages"))

    return json_response({"input_tokens": await offload(num_bytes, count)})
