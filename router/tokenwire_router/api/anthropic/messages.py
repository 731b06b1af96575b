"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.api.anthropic.blocks import Blocks, Message
from tokenwire_router.api.anthropic.errors import error_json
from tokenwire_router.api.anthropic.reply import MessageWriter, new_head, whole_message
from tokenwire_router.api.http.body import json_response, read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.streamed import send_streamed
from tokenwire_router.api.http.whole import send_whole
from tokenwire_router.api.structs import CacheSalt, Count, ToolName, check_stop_strings
from tokenwire_router.conversation import Conversation, Thinking, Tool, ToolChoice, Turn
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.core.plan import tokenize_request
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.text import plan_reply
from tokenwire_router.core.version import Task
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import MAX_MESSAGES, MAX_TOOLS
from tokenwire_router.runtime.offload import offload
from tokenwire_router.typedefs import Json


class OfferedTool(msgspec.Struct):
    """An entry of `tools`. Any type but `custom` is Anthropic's own, which only its models know."""

    type: str | None = None
    name: ToolName | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None

    @property
    def is_hosted(self) -> bool:
        return self.type not in (None, "custom")

    def to_tool(self) -> Tool:
        if not self.name:
            raise bad_request("An entry of tools has no name.", "tools")
        return Tool(self.name, self.description or "", self.input_schema or {}, bool(self.strict))


class ToolChoiceOptions(msgspec.Struct):
    """The `tool_choice` field."""

    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class ThinkingOptions(msgspec.Struct):
    """The `thinking` field."""

    type: str | None = None
    budget_tokens: Count | None = None


class OutputFormat(msgspec.Struct):
    """Asks for a reply in JSON."""

    type: Literal["json_schema"]
    schema: Json


class OutputConfig(msgspec.Struct):
    """The `output_config` field."""

    effort: str | None = None
    format: OutputFormat | None = None


class Metadata(msgspec.Struct):
    """The `metadata` field, whose `user_id` names the session."""

    user_id: str = ""


class MessagesRequest(msgspec.Struct, kw_only=True):
    """The body of a Messages request. The last few fields are vLLM's additions."""

    model: str
    messages: Annotated[list[Message], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    system: Blocks = ""
    tools: Annotated[list[OfferedTool], msgspec.Meta(max_length=MAX_TOOLS)] = []
    tool_choice: ToolChoiceOptions = msgspec.field(default_factory=ToolChoiceOptions)
    thinking: ThinkingOptions = msgspec.field(default_factory=ThinkingOptions)
    output_config: OutputConfig = msgspec.field(default_factory=OutputConfig)
    output_format: OutputFormat | None = None  # Anthropic's earlier `output_config.format`
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    stream: bool = False
    max_tokens: Count | None = None
    stop_sequences: list[str] = []
    temperature: float | None = None
    top_p: float | None = None
    top_k: Count | None = None
    seed: int | None = None
    cache_salt: CacheSalt = ""
    chat_template_kwargs: dict[str, Any] = {}

    def to_request(self, num_bytes: int) -> TextRequest:
        sampling = pb.Sampling(temperature=self.temperature, top_p=self.top_p, top_k=self.top_k)
        if self.top_p == 0:
            sampling.top_p, sampling.top_k = 1, 1
        return TextRequest(
            model=self.model,
            prompt=self._conversation(),
            num_bytes=num_bytes,
            sampling=sampling,
            seed=self.seed,
            max_tokens=self.max_tokens,
            stop_strings=check_stop_strings(self.stop_sequences, "stop_sequences"),
            session_key=self.metadata.user_id,
            cache_salt=self.cache_salt,
            streams_calls=True,
            includes_reasoning=self.thinking.type != "disabled",
        )

    def _conversation(self) -> Conversation:
        *earlier, last = Message("system", self.system), *self.messages
        builder, choice = ConversationBuilder(), self._tool_choice()
        for message in earlier if last.role == "assistant" and last.is_empty else (*earlier, last):
            message.add_to(builder)
        offered = [] if choice.mode == "none" else self.tools
        wanted, thinking = self.output_config.format or self.output_format, self.thinking
        is_on = thinking.type != "disabled" if thinking.type else None
        conversation = builder.build(
            tools=[tool.to_tool() for tool in offered if not tool.is_hosted],
            tool_choice=choice,
            schema=wanted.schema if wanted else None,
            thinking=Thinking(is_on, self.output_config.effort, thinking.budget_tokens),
            template_variables=self.chat_template_kwargs,
        )
        # A last message of the assistant's is the start of its reply.
        turn = conversation.turns[-1]
        if last.role == "assistant" and isinstance(turn, Turn) and turn.role == "assistant":
            conversation.continue_final_message = bool(turn.parts) and not turn.calls
            conversation.add_generation_prompt = not conversation.continue_final_message
        return conversation

    def _tool_choice(self) -> ToolChoice:
        choice = self.tool_choice
        allows_parallel_calls = not choice.disable_parallel_tool_use
        if choice.type == "auto" or choice.type == "none":
            return ToolChoice(choice.type, None, allows_parallel_calls)
        if choice.type == "tool" and not choice.name:
            raise bad_request("A tool_choice of the type 'tool' needs a name.", "tool_choice")
        name = choice.name if choice.type == "tool" else None
        candidates = [tool for tool in self.tools if name in (None, tool.name)]
        if candidates and all(tool.is_hosted for tool in candidates):
            raise unsupported("tool_choice", f"The tool {quoted(candidates[0].type or '')}")
        return ToolChoice("required", name, allows_parallel_calls)


async def create_message(request: web.Request) -> web.StreamResponse:
    fields, asked = await read_request(request, MessagesRequest, MessagesRequest.to_request)
    with await plan_reply(request.app[ROUTER], request[CONTEXT], asked) as reply:
        head = new_head(reply.model.name)
        if fields.stream:
            writer = MessageWriter(head, reply.prompt_tokens)
            return await send_streamed(request, [writer], reply.run)
        to_json = partial(whole_message, head)
        return await send_whole(request, reply.run, to_json, error_json=error_json)


async def count_tokens(request: web.Request) -> web.Response:
    """Counts a prompt, even one that is too long for the model: that is when clients ask."""
    _, asked = await read_request(request, MessagesRequest, MessagesRequest.to_request)
    version = request.app[ROUTER].catalog.find(asked.model, Task.GENERATE)
    token_ids = await offload(asked.num_bytes, lambda: tokenize_request(version, asked))
    return json_response({"input_tokens": len(token_ids)})
