"""Chat's messages, and the content that Responses' items have too."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from tokenwire_router.api.openai.transcript_id import transcript_of_id
from tokenwire_router.conversation import Attachment, Image, Part, ToolResult
from tokenwire_router.core.builder import Arguments, ConversationBuilder
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.typedefs import Json

_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")
_IMAGE_PARTS = ("image_url", "input_image", "image")
_MEDIA_PARTS = (
    *("input_audio", "file", "input_file", "input_video_reference"),
    *("audio_url", "video_url"),  # vLLM's
)


class ImageUrl(msgspec.Struct):
    """Chat's form of an image's address."""

    url: str | None = None


class ContentPart(msgspec.Struct):
    """One part of a message's content."""

    type: str
    text: str | None = None
    refusal: str | None = None
    encrypted_content: str | None = None
    image_url: str | ImageUrl | None = None
    file_id: str | None = None

    def to_image(self) -> Image:
        url = self.image_url.url if isinstance(self.image_url, ImageUrl) else self.image_url
        if self.file_id and not url:
            return Image(self.type, self.file_id, "file_id")
        return Image(self.type, url or "")


Content = str | list[ContentPart] | None


def to_parts(content: Content, *, is_result: bool = False) -> list[Part]:
    """Refuses a part of an unknown type, unless a tool gave it: the client cannot mend that."""
    if not isinstance(content, list):
        return [content] if content else []
    parts: list[Part] = []
    for part in content:
        if part.type in _TEXT_PARTS:
            parts.append(part.text or part.refusal or "")
        elif part.type in _IMAGE_PARTS:
            parts.append(part.to_image())
        elif is_result or part.type in _MEDIA_PARTS:
            parts.append(Attachment(part.type))
        else:
            raise unsupported("messages", f"Content of the type {quoted(part.type)}")
    return parts


class FunctionCall(msgspec.Struct):
    """The name and arguments of an earlier call."""

    name: str
    arguments: Arguments = None


class MessageCall(msgspec.Struct):
    """An entry of a message's `tool_calls`."""

    id: str | None = None
    type: str | None = None
    function: FunctionCall | None = None


class AudioReference(msgspec.Struct):
    """Stands for an earlier spoken reply, whose transcript its ID holds."""

    id: str


class Message(msgspec.Struct):
    """An entry of a chat's `messages`. Its role says which of the other fields count."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = None
    refusal: str | None = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[MessageCall] | None = None
    tool_call_id: str | None = None
    function_call: Json | None = None
    audio: AudioReference | None = None


def add_messages(builder: ConversationBuilder, messages: Iterable[Message]) -> None:
    for message in messages:
        if message.function_call:
            raise bad_request("function_call is not supported. Use tool_calls.", "messages")
        parts, name = (
            to_parts(message.content, is_result=message.role == "tool"),
            message.name or "",
        )
        if message.role == "tool":
            builder.add_result(ToolResult(parts, message.tool_call_id or "", name))
            continue
        if message.audio and not any(parts):
            parts = [transcript_of_id(message.audio.id)]
        if message.refusal:
            parts.append(message.refusal)
        reasoning = message.reasoning_content or message.reasoning or ""
        if message.role != "assistant" and (reasoning or message.tool_calls):
            raise bad_request(
                "Only an assistant's message can have reasoning or calls.", "messages"
            )
        builder.add_message(message.role, parts, reasoning, name)
        for call in message.tool_calls or ():
            if not call.function:
                what = f"A tool call of the type {quoted(call.type or '')}, with no function,"
                raise unsupported("messages", what)
            builder.add_call(call.id or "", call.function.name, call.function.arguments)
