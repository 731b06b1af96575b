"""`POST /v1/responses`."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from tokenwire_router.api.http.body import read_object
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.api.http.streamed import send_streamed
from tokenwire_router.api.http.whole import send_whole
from tokenwire_router.api.openai.fields import ConversationFields, NamedSchema, ResponseFormat
from tokenwire_router.api.openai.forced_input import InputAsCall, ask_for_input
from tokenwire_router.api.openai.response_history import READING_SPEEDUP, History
from tokenwire_router.api.openai.response_input import (
    InputItem,
    ReasoningOptions,
    TextFormat,
    TextOptions,
)
from tokenwire_router.api.openai.response_reply import Response, ResponseWriter
from tokenwire_router.api.openai.response_tools import FlatTool, OfferedTool, Toolbox
from tokenwire_router.api.structs import Count, Unsupported, refuse_unsupported, to_struct
from tokenwire_router.conversation import Conversation, TextGrammar, Tool, ToolChoice
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.text import plan_reply
from tokenwire_router.core.writer import ReplyWriter, Usage
from tokenwire_router.errors import bad_request, renaming_params, unsupported
from tokenwire_router.runtime.limits import MAX_MESSAGES, MAX_TOOLS
from tokenwire_router.runtime.offload import offload
from tokenwire_router.typedefs import Json

_PARAM_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
}


class CacheOptions(msgspec.Struct):
    """The `prompt_cache_options` field."""

    prewarm: Unsupported = None

    def __post_init__(self) -> None:
        refuse_unsupported(self, "prompt_cache_options.")


class ResponsesRequest(ConversationFields, kw_only=True, dict=True):
    """The body of a Responses request."""

    input: str | Annotated[list[InputItem], msgspec.Meta(max_length=MAX_MESSAGES)] = []
    previous_response_id: str = ""
    store: bool = True
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: Annotated[list[OfferedTool], msgspec.Meta(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | FlatTool = "auto"
    text: TextOptions = msgspec.field(default_factory=TextOptions)
    reasoning: ReasoningOptions = msgspec.field(default_factory=ReasoningOptions)
    metadata: dict[str, str] = {}
    include: list[str] = []
    top_logprobs: Count = 0
    truncation: str = "disabled"
    prompt_cache_options: CacheOptions | None = None

    conversation: Unsupported = None
    background: Unsupported = None
    prompt: Unsupported = None
    context_management: Unsupported = None
    prompt_logprobs: Unsupported = None
    return_token_ids: Unsupported = None
    return_tokens_as_token_ids: Unsupported = None

    @property
    def text_format(self) -> TextFormat:
        return self.text.format or TextFormat("text")

    @property
    def items(self) -> list[InputItem]:
        if isinstance(self.input, str):
            return [InputItem(role="user", content=self.input)]
        return self.input

    @property
    def needs_store(self) -> bool:
        """Whether stored items must be put into `input` before `to_request`."""
        return bool(self.previous_response_id) or any(item.is_reference for item in self.items)

    @property
    def reads_summaries(self) -> bool:
        """Whether the client shows that it reads reasoning as OpenAI's own models give it."""
        return bool(self.reasoning.summary) or "reasoning.encrypted_content" in self.include

    @cached_property
    def toolbox(self) -> Toolbox:
        offered = [*self.tools, *self._tools_in("additional_tools")]
        return Toolbox(offered, self._tools_in("tool_search_output"))

    @property
    def choice(self) -> ToolChoice:
        return self.toolbox.choice(self.tool_choice, self.parallel_tool_calls)

    @cached_property
    def forced_grammar(self) -> tuple[Tool, TextGrammar] | None:
        return None if self.tool_choice == "auto" else self.toolbox.forced_grammar(self.choice)

    def to_request(self, num_bytes: int) -> TextRequest:
        if self.input == []:
            raise bad_request("input is required, and may not be an empty list.", "input")
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            param = "top_logprobs" if self.top_logprobs else "include"
            raise unsupported(param, "Asking for logprobs")
        if self.truncation != "disabled":
            raise unsupported("truncation")
        if self.n != 1:
            raise unsupported("n")
        self.prompt_logprobs = None  # it is empty or false, or else it has been refused
        if self.max_output_tokens is not None:
            self.max_tokens = self.max_output_tokens
        for update in self._items("configuration_update"):
            if update.reasoning and update.reasoning.effort:
                self.reasoning = update.reasoning
            if isinstance(update.text, TextOptions) and update.text.format:
                self.text = update.text
        request = self.text_request(self._conversation(), num_bytes)
        if self.forced_grammar:
            request.format_param = "tools"
        return request

    def settings(self) -> Json:
        """What a response repeats of its request."""
        choice = self.tool_choice
        named = {"type": choice.type, "name": choice.name} if isinstance(choice, FlatTool) else None
        return {
            "instructions": self.instructions,
            "max_output_tokens": self.max_output_tokens,
            "metadata": self.metadata,
            "parallel_tool_calls": self.parallel_tool_calls,
            "previous_response_id": self.previous_response_id or None,
            "store": self.store,
            "temperature": self.temperature,
            "text": {"format": self.text_format},
            "tool_choice": named or choice,
            "tools": [tool.repeated() for tool in self.tools if not tool.is_hosted],
            "top_p": self.top_p,
        }

    def _items(self, kind: str) -> list[InputItem]:
        return [] if isinstance(self.input, str) else [i for i in self.input if i.type == kind]

    def _tools_in(self, kind: str) -> list[OfferedTool]:
        return [tool for item in self._items(kind) for tool in item.payload().tools]

    def _conversation(self) -> Conversation:
        builder, toolbox, wanted = ConversationBuilder(), self.toolbox, self.text_format
        if self.instructions:
            builder.add_message("system", [self.instructions])
        for item in self.items:
            item.add_to(builder, toolbox)
        choice = self.choice
        shape: dict[str, Any] = {}
        if forced := self.forced_grammar:
            choice = ToolChoice("none")
            shape = {"grammar": forced[1], "grammar_description": ask_for_input(forced[0])}
        elif choice.mode != "required":
            named = NamedSchema(wanted.schema, strict=wanted.strict)
            shape = self.shape(ResponseFormat(wanted.type, named))
        return builder.build(
            toolbox.hosted_types,
            tools=toolbox.functions,
            tool_choice=choice,
            **shape,
            schema_name=wanted.name or "",
            schema_description=wanted.description or "",
            thinking=self.thinking(self.reasoning.effort),
            template_variables=self.chat_template_kwargs,
        )


async def create_response(request: web.Request) -> web.StreamResponse:
    router, context = request.app[ROUTER], request[CONTEXT]
    with renaming_params(**_PARAM_NAMES):
        fields, asked, num_bytes, input_json = await read_object(request, _parse)
        router.budget.add(context, len(input_json))
        history = History(router, context, fields.previous_response_id)
        if not asked:
            fields.input = await history.load(fields.items)
            num_bytes += history.num_bytes
            convert = partial(fields.to_request, num_bytes)
            asked = await offload(num_bytes // READING_SPEEDUP, convert, context.tenant)
            asked.session = history.session
        asked.streams_calls = fields.streams_calls(router.settings)

        with await plan_reply(router, context, asked) as reply:
            response = Response(
                reply.model.name, fields.settings(), fields.toolbox, fields.reads_summaries
            )

            async def run_and_store(writers: Sequence[ReplyWriter]) -> Usage:
                forced = fields.forced_grammar
                usage = await reply.run(
                    [InputAsCall(writers[0], forced[0].name)] if forced else writers
                )
                response.complete(writers[0], usage)
                if fields.store:
                    response.head["store"] = await history.save(
                        response.head, input_json, response.output, asked.session
                    )
                return usage

            if fields.stream:
                return await send_streamed(request, [ResponseWriter(response)], run_and_store)
            return await send_whole(request, run_and_store, lambda *_: response.to_json())


def _parse(body: Json, num_bytes: int) -> tuple[ResponsesRequest, TextRequest | None, int, bytes]:
    """Gives the fields, the core's request unless that needs the store, and what to store."""
    fields, input_json = to_struct(body, ResponsesRequest), b""
    if fields.store:  # as it was sent, with the fields that this release does not read
        sent = body.get("input") or []
        is_text = isinstance(fields.input, str)
        input_json = encode_json([{"role": "user", "content": fields.input}] if is_text else sent)
    asked = None if fields.needs_store else fields.to_request(num_bytes)
    return fields, asked, num_bytes, input_json
