"""`POST /v1/chat/completions`."""

from typing import Annotated, Any

import msgspec
from aiohttp import web

from tokenwire_router.api.http.body import read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.parsing import LaxBool
from tokenwire_router.api.http.reply import send_streamed, send_whole
from tokenwire_router.api.openai.chunks import ChatRendering
from tokenwire_router.api.openai.fields import Count, GenerationFields, Unsupported
from tokenwire_router.api.openai.messages import Message, for_template
from tokenwire_router.api.openai.spoken import ChatAudio, send_spoken, speech_request
from tokenwire_router.api.openai.tools import ResponseFormat, Tool, ToolMode, forced_name
from tokenwire_router.core.requests import Chat, TextRequest
from tokenwire_router.core.text import admit_text
from tokenwire_router.errors import bad_request
from tokenwire_router.runtime.limits import MAX_MESSAGES, MAX_TOOLS
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.text.conversation import Conversation
from tokenwire_router.typedefs import Json


class ChatOptions(GenerationFields, kw_only=True):
    """What the Responses API takes under the same names."""

    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}
    chat_template: Unsupported = None
    enable_thinking: LaxBool | None = None
    tool_stream: LaxBool | None = None

    def streams_calls(self, settings: Settings) -> bool:
        """A whole reply has no use for a call that may yet turn out to be cut."""
        return self.stream and (
            settings.tool_stream if self.tool_stream is None else self.tool_stream
        )

    def build_chat(
        self,
        messages: list[Message],
        tools: list[Tool],
        tool_choice: ToolMode | Tool,
        response_format: ResponseFormat,
        effort: str | None,
    ) -> Chat:
        variables: Json = {}
        if effort:
            variables = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        if self.enable_thinking is not None:
            variables["enable_thinking"] = self.enable_thinking
        conversation = Conversation(
            for_template(messages),
            [] if tool_choice == "none" else [tool.for_template() for tool in tools],
            variables | self.chat_template_kwargs,
        )
        forces_call = tool_choice not in ("none", "auto")
        schema = None if forces_call else response_format.schema()
        return Chat(
            conversation, forces_call, forced_name(tool_choice), self.parallel_tool_calls, schema
        )


class ChatRequest(ChatOptions, kw_only=True):
    messages: Annotated[list[Message], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    max_completion_tokens: Count | None = None
    tools: Annotated[list[Tool], msgspec.Meta(max_length=MAX_TOOLS)] = []
    tool_choice: ToolMode | Tool = "auto"
    response_format: ResponseFormat = msgspec.field(default_factory=ResponseFormat)
    reasoning_effort: str | None = None
    logprobs: bool = False
    top_logprobs: Count = 0
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    add_special_tokens: bool = False
    modalities: list[str] = []
    audio: ChatAudio | None = None

    functions: Unsupported = None
    web_search_options: Unsupported = None
    documents: Unsupported = None
    echo: Unsupported = None

    def chat(self) -> Chat:
        if self.continue_final_message and self.add_generation_prompt:
            message = "continue_final_message cannot be combined with add_generation_prompt."
            raise bad_request(message, "continue_final_message")
        chat = self.build_chat(
            self.messages, self.tools, self.tool_choice, self.response_format, self.reasoning_effort
        )
        chat.add_special_tokens = self.add_special_tokens
        chat.conversation.continue_final_message = self.continue_final_message
        if self.continue_final_message or self.add_generation_prompt is False:
            chat.conversation.add_generation_prompt = False
        return chat

    def for_core(self, num_bytes: int) -> TextRequest:
        if self.top_logprobs and not self.logprobs:
            raise bad_request("top_logprobs needs logprobs to be true.", "top_logprobs")
        if self.max_completion_tokens is not None:
            self.max_tokens = self.max_completion_tokens
        top_logprobs = self.top_logprobs if self.logprobs else None
        return self.text_request(self.chat(), num_bytes, top_logprobs=top_logprobs)


async def create_chat_completion(request: web.Request) -> web.StreamResponse:
    fields, text = await read_request(request, ChatRequest, ChatRequest.for_core)
    text.streams_calls = fields.streams_calls(request.app[ROUTER].settings)
    speech = speech_request(fields, fields.audio) if "audio" in fields.modalities else None
    async with admit_text(request.app[ROUTER].catalog, request[CONTEXT], text) as reply:
        if speech:
            return await send_spoken(request, fields, reply, speech)
        send = send_streamed if fields.stream else send_whole
        return await send(request, ChatRendering(reply, fields), reply.run)
