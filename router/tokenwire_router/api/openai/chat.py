"""`POST /v1/chat/completions`."""

from functools import partial
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from tokenwire_protos.validation import MAX_TOP_LOGPROBS
from tokenwire_router.api.http.body import read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.streamed import send_streamed
from tokenwire_router.api.http.whole import send_whole
from tokenwire_router.api.openai.chat_reply import ChatWriter, chat_completion
from tokenwire_router.api.openai.chunks import new_head
from tokenwire_router.api.openai.fields import ConversationFields, NamedSchema, ResponseFormat
from tokenwire_router.api.openai.messages import Message, add_messages
from tokenwire_router.api.openai.spoken import ChatAudio, send_spoken, speech_request
from tokenwire_router.api.structs import UINT32_MAX, ToolName, Unsupported
from tokenwire_router.conversation import Conversation, Tool, ToolChoice
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.text import plan_reply
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import MAX_MESSAGES, MAX_TOOLS
from tokenwire_router.typedefs import Json


class Function(msgspec.Struct):
    """A function that the model is offered."""

    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class ChatTool(msgspec.Struct):
    """An entry of `tools`. `tool_choice` names one in the same form."""

    type: str | None = None
    function: Function | None = None

    def to_tool(self, param: str = "tools") -> Tool:
        if self.type not in (None, "function"):
            raise unsupported(param, f"The type {quoted(self.type)} in {param}")
        if not (given := self.function):
            raise bad_request(f"An entry of {param} does not name its function.", param)
        return Tool(given.name, given.description or "", given.parameters or {}, bool(given.strict))


class ChatRequest(ConversationFields, kw_only=True):
    """The body of a chat request."""

    messages: Annotated[list[Message], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    max_completion_tokens: Annotated[int, msgspec.Meta(ge=1, le=UINT32_MAX)] | None = None
    tools: Annotated[list[ChatTool], msgspec.Meta(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | ChatTool = "auto"
    response_format: ResponseFormat = msgspec.field(default_factory=ResponseFormat)
    reasoning_effort: str | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, msgspec.Meta(ge=0, le=MAX_TOP_LOGPROBS)] = 0
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    add_special_tokens: bool = False
    modalities: list[str] = []
    audio: ChatAudio | None = None

    functions: Unsupported = None
    function_call: Unsupported = None
    web_search_options: Unsupported = None
    documents: Unsupported = None
    echo: Unsupported = None

    def to_request(self, num_bytes: int) -> TextRequest:
        if self.top_logprobs and not self.logprobs:
            raise bad_request("top_logprobs needs logprobs to be true.", "top_logprobs")
        if self.max_completion_tokens is not None:
            self.max_tokens = self.max_completion_tokens
        top_logprobs = self.top_logprobs if self.logprobs else None
        return self.text_request(self._conversation(), num_bytes, top_logprobs=top_logprobs)

    def _conversation(self) -> Conversation:
        if self.continue_final_message and self.add_generation_prompt:
            message = "continue_final_message cannot be combined with add_generation_prompt."
            raise bad_request(message, "continue_final_message")
        builder, choice = ConversationBuilder(), self._tool_choice()
        add_messages(builder, self.messages)
        named = self.response_format.json_schema or NamedSchema()
        return builder.build(
            tools=[] if choice.mode == "none" else [tool.to_tool() for tool in self.tools],
            tool_choice=choice,
            **({} if choice.mode == "required" else self.shape(self.response_format)),
            schema_name=named.name,
            schema_description=named.description,
            thinking=self.thinking(self.reasoning_effort),
            template_variables=self.chat_template_kwargs,
            add_generation_prompt=not self.continue_final_message
            and self.add_generation_prompt is not False,
            continue_final_message=self.continue_final_message,
            add_special_tokens=self.add_special_tokens,
        )

    def _tool_choice(self) -> ToolChoice:
        if isinstance(self.tool_choice, ChatTool):
            return ToolChoice("required", self.tool_choice.to_tool("tool_choice").name)
        return ToolChoice(self.tool_choice, None, self.parallel_tool_calls)


async def create_chat_completion(request: web.Request) -> web.StreamResponse:
    router = request.app[ROUTER]
    fields, asked = await read_request(request, ChatRequest, ChatRequest.to_request)
    asked.streams_calls = fields.streams_calls(router.settings)
    speech = speech_request(fields, fields.audio) if "audio" in fields.modalities else None
    with await plan_reply(router, request[CONTEXT], asked) as reply:
        head = new_head("chatcmpl", reply.model.name)
        if speech:
            return await send_spoken(request, fields, head, reply, speech)
        if fields.stream:
            writers = [ChatWriter(head, n, fields.includes_usage) for n in range(reply.num_choices)]
            return await send_streamed(request, writers, reply.run)
        return await send_whole(
            request,
            reply.run,
            partial(chat_completion, head),
            num_choices=reply.num_choices,
            logprobs_field=ChatWriter.logprobs_field if fields.logprobs else None,
        )
