"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.api.anthropic.blocks import Blocks, Message
from tokenwire_router.api.anthropic.errors import error_json
from tokenwire_router.api.anthropic.reply import MessageWriter, new_head, whole_message
from tokenwire_router.api.anthropic.tools import OfferedTool, apply_changes
from tokenwire_router.api.http.body import json_response, read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.streamed import send_streamed
from tokenwire_router.api.http.whole import send_whole
from tokenwire_router.api.structs import (
    CacheSalt,
    Count,
    Unsupported,
    check_stop_strings,
    refuse_unsupported,
)
from tokenwire_router.conversation import Conversation, Thinking, ToolChoice, Turn
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.text import plan_reply, tokenize_prompt
from tokenwire_router.core.version import Task
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import MAX_MESSAGES, MAX_TOOLS
from tokenwire_router.typedefs import Json

_STREAMING_BETA = "fine-grained-tool-streaming"


class ToolChoiceOptions(msgspec.Struct):
    """The `tool_choice` field."""

    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class ThinkingOptions(msgspec.Struct):
    """The `thinking` field."""

    type: Literal["enabled", "adaptive", "disabled", "between_tools"] | None = None
    budget_tokens: Count | None = None

    @property
    def is_on(self) -> bool | None:
        """With `between_tools`, Anthropic's models do not think before an answer."""
        return self.type and self.type in ("enabled", "adaptive")


class OutputFormat(msgspec.Struct):
    """Asks for a reply in JSON."""

    type: Literal["json_schema"]
    schema: Json


class OutputConfig(msgspec.Struct):
    """The `output_config` field."""

    effort: str | None = None
    format: OutputFormat | None = None
    task_budget: Unsupported = None


class ContextEdit(msgspec.Struct):
    """A way to shorten the prompt. Those that only clear old blocks are left undone."""

    type: str

    def __post_init__(self) -> None:
        if not self.type.startswith("clear_"):
            raise unsupported("context_management", f"The edit {quoted(self.type)}")


class ContextManagement(msgspec.Struct):
    """The `context_management` field."""

    edits: list[ContextEdit] = []


class Resumption(msgspec.Struct):
    """The `resumption` field. No reply offers a token to resume with."""

    token: Unsupported = None


class Metadata(msgspec.Struct):
    """The `metadata` field, whose `user_id` names the session."""

    user_id: str = ""


class MessagesRequest(msgspec.Struct, kw_only=True):
    """The body of a Messages request. The fields from `seed` on are vLLM's additions."""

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
    context_management: ContextManagement | None = None
    resumption: Resumption = msgspec.field(default_factory=Resumption)
    compaction: Unsupported = None
    container: Unsupported = None
    mcp_servers: Unsupported = None
    thread: Unsupported = None
    seed: int | None = None
    cache_salt: CacheSalt = ""
    chat_template_kwargs: dict[str, Any] = {}

    def __post_init__(self) -> None:
        refuse_unsupported(self)
        refuse_unsupported(self.output_config, "output_config.")
        refuse_unsupported(self.resumption, "resumption.")

    def _offered_tools(self) -> list[OfferedTool]:
        if self.tool_choice.type == "none":
            return []
        changes = [change for message in self.messages for change in message.tool_changes()]
        return apply_changes(self.tools, changes)

    def to_request(self, num_bytes: int, is_eager: bool = False) -> TextRequest:
        """`is_eager` is the `eager_input_streaming` of the tools that do not say."""
        conversation = self._conversation(is_eager)
        sampling = pb.Sampling(temperature=self.temperature, top_p=self.top_p, top_k=self.top_k)
        if self.top_p == 0:
            sampling.top_p, sampling.top_k = 1, 1
        return TextRequest(
            model=self.model,
            prompt=conversation,
            num_bytes=num_bytes,
            sampling=sampling,
            seed=self.seed,
            max_tokens=self.max_tokens,
            stop_strings=check_stop_strings(self.stop_sequences, "stop_sequences"),
            session_key=self.metadata.user_id,
            cache_salt=self.cache_salt,
            streams_calls=self.stream and not all(tool.holds_calls for tool in conversation.tools),
            includes_reasoning=self.thinking.is_on is not False,
        )

    def _conversation(self, is_eager: bool) -> Conversation:
        builder, last, effort = ConversationBuilder(), self.messages[-1], self.output_config.effort
        messages = [Message("system", self.system), *self.messages]
        if last.role == "assistant" and last.is_empty:
            messages.pop()
        last_user = next(
            (n for n in reversed(range(len(messages))) if messages[n].role == "user"), 0
        )
        for index, message in enumerate(messages):
            if message.output_config:
                effort = message.output_config.effort or effort
            is_cleared = message.clear_at == "next_user_message" and index < last_user
            if not (is_cleared and message.role == "system"):
                message.add_to(builder)
        offered = self._offered_tools()
        choice = self._tool_choice(offered)
        wanted, thinking = self.output_config.format or self.output_format, self.thinking
        conversation = builder.build(
            [tool.type or "" for tool in offered if tool.is_hosted],
            tools=[tool.to_tool(is_eager) for tool in offered if not tool.is_hosted],
            tool_choice=choice,
            schema=wanted.schema if wanted else None,
            is_schema_strict=True,
            thinking=Thinking(thinking.is_on, effort, thinking.budget_tokens),
            template_variables=self.chat_template_kwargs,
        )
        # A last message of the assistant's is the start of its reply.
        turn = conversation.turns[-1]
        if last.role == "assistant" and isinstance(turn, Turn) and turn.role == "assistant":
            conversation.continue_final_message = bool(turn.parts) and not turn.calls
            conversation.add_generation_prompt = not conversation.continue_final_message
        return conversation

    def _tool_choice(self, offered: list[OfferedTool]) -> ToolChoice:
        choice = self.tool_choice
        allows_parallel_calls = not choice.disable_parallel_tool_use
        if choice.type == "auto" or choice.type == "none":
            return ToolChoice(choice.type, None, allows_parallel_calls)
        if choice.type == "tool" and not choice.name:
            raise bad_request("A tool_choice of the type 'tool' needs a name.", "tool_choice")
        name = choice.name if choice.type == "tool" else None
        named = [tool for tool in offered if name and tool.name == name]
        if named and all(tool.is_hosted for tool in named):
            raise unsupported("tool_choice", f"The tool {quoted(named[0].type or '')}")
        return ToolChoice("required", name, allows_parallel_calls)


async def create_message(request: web.Request) -> web.StreamResponse:
    router, betas = request.app[ROUTER], ",".join(request.headers.getall("anthropic-beta", ()))
    is_eager = router.settings.tool_stream or _STREAMING_BETA in betas
    convert = partial(MessagesRequest.to_request, is_eager=is_eager)
    fields, asked = await read_request(request, MessagesRequest, convert)
    with await plan_reply(router, request[CONTEXT], asked) as reply:
        head = new_head(reply.model.name)
        if fields.stream:
            writer = MessageWriter(head, reply)
            return await send_streamed(request, [writer], reply.run)
        to_json = partial(whole_message, head, reply)
        return await send_whole(request, reply.run, to_json, error_json=error_json)


async def count_tokens(request: web.Request) -> web.Response:
    """Counts a prompt, even one that is too long for the model: that is when clients ask."""
    _, asked = await read_request(request, MessagesRequest, MessagesRequest.to_request)
    _, token_ids = await tokenize_prompt(
        request.app[ROUTER], request[CONTEXT], asked, Task.GENERATE
    )
    return json_response({"input_tokens": len(token_ids)})
