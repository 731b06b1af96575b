"""The items of a session's conversation: as clients send them, and as they are kept."""

import asyncio
import base64
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from tokenwire_router.api import items
from tokenwire_router.api.items import Events, new_id
from tokenwire_router.api.realtime.timeline import Timeline
from tokenwire_router.conversation import Image, Part, Role, ToolResult
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.core.image_sources import check_is_not_link
from tokenwire_router.core.utterance import Utterance
from tokenwire_router.errors import Failure, Kind, bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import MAX_BODY_BYTES, MAX_HISTORY_BYTES
from tokenwire_router.typedefs import Json

ItemId = Annotated[str, msgspec.Meta(max_length=256)]

_BYTES_PER_PART = 128
_IMAGE_BYTES_PER_BYTE = MAX_BODY_BYTES // MAX_HISTORY_BYTES  # so a history holds what a body may
_REQUIRED_FIELDS = {
    "message": ("role", "content"),
    "function_call": ("name", "arguments"),
    "function_call_output": ("output",),
}


class Item(items.Item):
    """An item that a session keeps, and so counts the memory of."""

    id_prefix = "item"
    role: Role = "assistant"
    # These begin at what an item with no text takes. The first counts text as UTF-8.
    num_bytes = bytes_in_memory = 1024

    def write(self, text: str) -> None:
        self.pieces.append(text)
        self.num_bytes += len(text.encode())
        self.bytes_in_memory += text.__sizeof__()

    def to_json(self) -> Json:
        return super().to_json() | {"object": "realtime.item"}


class Message(Item, items.ItemOfOnePart):
    """A message. One that this router speaks has a timeline, and can be cut to what was heard."""

    type = "message"

    def __init__(self, role: Role = "assistant", timeline: Timeline | None = None) -> None:
        super().__init__()
        self.role = role
        self.timeline = timeline
        self.event_stem = "response." + ("output_audio_transcript" if timeline else "output_text")
        self.parts_with_images: list[Part] = []  # empty unless a client gave it one
        self._num_chars_heard: int | None = None

    def take(self, parts: list[Part]) -> None:
        """Fills the message with a client's content."""
        texts = [part for part in parts if isinstance(part, str)]
        self.write("\n".join(filter(None, texts)))
        if len(texts) < len(parts):
            self.parts_with_images = parts
            self.num_bytes += len(self.text.encode()) + _BYTES_PER_PART * len(parts)
            self.bytes_in_memory += self.text.__sizeof__() + _BYTES_PER_PART * len(parts)
            image_bytes = sum(p.source.__sizeof__() for p in parts if isinstance(p, Image))
            self.num_bytes += image_bytes // _IMAGE_BYTES_PER_BYTE
            self.bytes_in_memory += image_bytes

    @property
    def heard(self) -> str:
        """The text, as far as it was not truncated."""
        return self.text[: self._num_chars_heard]

    def truncate(self, heard_s: float) -> None:
        """Cuts the message to what was heard by then. Text that is written later stays cut off."""
        assert self.timeline
        self._num_chars_heard = min(self.timeline.count_heard(self.text, heard_s), len(self.heard))

    def _body(self) -> Json:
        if self.timeline:
            part = {"type": "output_audio", "transcript": self.heard}
        else:
            kind = "output_text" if self.role == "assistant" else "input_text"
            part = {"type": kind, "text": self.text}
            if self.parts_with_images:
                content = [
                    part | {"text": each} if isinstance(each, str) else {"type": "input_image"}
                    for each in self.parts_with_images
                ]
                return {"role": self.role, "content": content}
        return {"role": self.role, "content": self._content(part)}

    def _part(self) -> Json:
        if self.timeline:
            return {"type": "audio", "transcript": self.text}
        return {"type": "text", "text": self.text}

    def _text_done_events(self, index: int) -> Events:
        if not self.timeline:
            return super()._text_done_events(index)
        address = self.address(index)
        transcript_done = f"{self.event_stem}.done", address | {"transcript": self.text}
        return [("response.output_audio.done", address), transcript_done]


class UserSpeech(Message):
    """A user's spoken message. Its words come later, and it shows them once it is settled."""

    def __init__(self, item_id: str, utterance: Utterance) -> None:
        super().__init__("user")
        self.id, self.status = item_id, "completed"
        self.utterance: Utterance | None = utterance
        self.is_failure_known = False  # to the client
        self._failure: Failure | None = None

    @property
    def text(self) -> str:
        return self.utterance.text if self.utterance else super().text

    @property
    def failure(self) -> Failure | None:
        return self.utterance.failure if self.utterance else self._failure

    def settle(self) -> None:
        """Keeps what came of the transcription, and lets go of the rest."""
        self.write(self.text)
        self._failure, self.utterance = self.failure, None

    def _body(self) -> Json:
        transcript = None if self.utterance or self.failure else self.text
        return {"role": self.role, "content": [{"type": "input_audio", "transcript": transcript}]}


class FunctionCall(Item, items.FunctionCall):
    """A tool call, whose text is its arguments."""

    def address(self, index: int) -> Json:
        return super().address(index) | {"call_id": self.call_id}


class FunctionOutput(Item):
    """A tool's result, which only clients add."""

    type = "function_call_output"

    def __init__(self, call_id: str) -> None:
        super().__init__()
        self.call_id = call_id

    def _body(self) -> Json:
        return {"call_id": self.call_id, "output": self.text}


class GivenPart(msgspec.Struct):
    """A content part, as a client sends it."""

    type: str
    text: str | None = None
    transcript: str | None = None
    audio: str | None = None
    image_url: str | None = None

    def to_part(self) -> Part:
        if self.type == "input_image":
            check_is_not_link(url := self.image_url or "", "image_url")
            return Image(self.type, url)
        if self.type in ("input_text", "output_text", "text"):
            if self.text is None:
                raise bad_request(f"Content of the type {self.type!r} needs text.", "content")
            return self.text
        if self.type not in ("input_audio", "output_audio", "audio"):
            raise unsupported("content", f"Content of the type {quoted(self.type)}")
        if self.transcript is None:
            message = "Audio needs a transcript, unless it is all that a new user's item holds."
            raise Failure(Kind.INVALID, message, param="audio", code="unsupported_audio_input")
        return self.transcript


class GivenItem(msgspec.Struct, kw_only=True):
    """An item as a client sends it. Its type says which of the other fields count."""

    type: Literal["message", "function_call", "function_call_output", "item_reference"] | None = (
        None
    )
    id: ItemId | None = None
    role: Literal["user", "assistant", "system"] | None = None
    content: list[GivenPart] | None = None
    call_id: ItemId | None = None
    name: ItemId | None = None
    arguments: str | None = None
    output: str | None = None

    def read_recording(self) -> bytes | None:
        """The audio of a user's message that holds nothing else, and so is to be transcribed."""
        match self.type, self.role, self.content:
            case "message" | None, "user", [GivenPart("input_audio", _, None, str(audio))]:
                try:
                    return base64.b64decode(audio, validate=True)
                except ValueError:
                    raise bad_request("The audio is not valid base64.", "audio") from None
        return None

    def to_item(self) -> Item:
        if (kind := self.type or "message") == "item_reference":
            raise bad_request("An item_reference belongs in a response's input.", "item.type")
        for name in _REQUIRED_FIELDS[kind]:
            if getattr(self, name) is None:
                raise bad_request(f"An item of the type {kind!r} needs {name}.", name)
        item: Item
        if kind == "message":
            item = Message(self.role or "assistant")
            item.take([part.to_part() for part in self.content or ()])
        elif kind == "function_call":
            item = FunctionCall(self.call_id or new_id("call"), self.name or "")
            item.write(self.arguments or "")
        else:
            item = FunctionOutput(self.call_id or "")
            item.write(self.output or "")
        item.id, item.status = self.id or item.id, "completed"
        return item


def check_has_call(item: Item, earlier: Sequence[Item]) -> None:
    """Refuses a tool's output that answers none of the `earlier` calls."""
    calls = (c for c in earlier if isinstance(c, FunctionCall) and c.status == "completed")
    if isinstance(item, FunctionOutput) and all(c.call_id != item.call_id for c in calls):
        message = f"No completed function_call has the call_id {quoted(item.call_id)}."
        raise Failure(Kind.INVALID, message, param="call_id", code="invalid_tool_call_id")


async def wait_for_transcripts(history: Sequence[Item]) -> list[UserSpeech]:
    """Waits for the user's words. Gives the lost ones that are last, or that nobody was told of."""
    spoken = [item for item in history if isinstance(item, UserSpeech)]
    if pending := [item.utterance.task for item in spoken if item.utterance]:
        await asyncio.wait(pending)
    return [i for i in spoken if i.failure and (i is history[-1] or not i.is_failure_known)]


def to_builder(instructions: str, history: Sequence[Item]) -> ConversationBuilder:
    """Adds items to a new builder, but for cut calls, results without a call and unheard words.

    This must stay on the loop, where another response may be writing to the items.
    """
    builder, call_ids, is_empty = ConversationBuilder(), set(), not instructions
    if instructions:
        builder.add_message("system", [instructions])
    for item in history:
        if isinstance(item, UserSpeech) and item.failure:
            continue
        if isinstance(item, FunctionCall) and item.status == "completed":
            call_ids.add(item.call_id)
            builder.add_call(item.call_id, item.name, item.text)
        elif isinstance(item, FunctionOutput) and item.call_id in call_ids:
            builder.add_result(ToolResult([item.text], item.call_id))
        elif isinstance(item, Message) and item.role != "assistant":
            builder.add_message(item.role, item.parts_with_images or [item.text])
        elif isinstance(item, Message) and item.heard:
            builder.add_output([item.heard])
        else:
            continue
        is_empty = False
    if is_empty:
        builder.add_message("user", [])  # for a greeting
    return builder
