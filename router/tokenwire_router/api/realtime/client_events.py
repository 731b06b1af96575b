"""The events that a client may send."""

import itertools
import re
from typing import Annotated, Literal, get_args

import msgspec

from tokenwire_protos.validation import MAX_IMAGES
from tokenwire_router.api.realtime.items import GivenItem
from tokenwire_router.api.structs import to_struct
from tokenwire_router.errors import Failure, Kind, quoted
from tokenwire_router.typedefs import Json

_MAX_INPUT_ITEMS = 1024
_IMAGE_URL = re.compile(rb'"image_url"\s*:\s*"')


class UpdateSession(msgspec.Struct, tag="session.update"):
    """Changes the session's settings."""

    session: Json


class CreateItem(msgspec.Struct, tag="conversation.item.create"):
    """Adds an item to the conversation."""

    item: GivenItem
    previous_item_id: str | None = None


class RetrieveItem(msgspec.Struct, tag="conversation.item.retrieve"):
    """Asks for an item of the conversation."""

    item_id: str


class DeleteItem(msgspec.Struct, tag="conversation.item.delete"):
    """Takes an item out of the conversation."""

    item_id: str


class TruncateItem(msgspec.Struct, tag="conversation.item.truncate"):
    """Cuts a spoken message to what was heard of it."""

    item_id: str
    audio_end_ms: Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
    content_index: Literal[0] = 0


class CreateResponse(msgspec.Struct, tag="response.create"):
    """Asks for a response."""

    response: Json = {}


class ResponseFields(msgspec.Struct):
    """The fields of `response.create` that are not settings of a session too."""

    conversation: Literal["auto", "none"] = "auto"
    input: Annotated[list[GivenItem], msgspec.Meta(max_length=_MAX_INPUT_ITEMS)] | None = None
    metadata: Json | None = None


class CancelResponse(msgspec.Struct, tag="response.cancel"):
    """Stops a running response."""

    response_id: str | None = None


class AppendAudio(msgspec.Struct, tag="input_audio_buffer.append"):
    """Sends microphone audio."""

    audio: bytes


class PlainAppend(msgspec.Struct):
    """An append that is read straight from its JSON, since a microphone sends so many."""

    type: Literal["input_audio_buffer.append"]
    audio: bytes
    event_id: str | None = None


class CommitAudio(msgspec.Struct, tag="input_audio_buffer.commit"):
    """Ends a turn of microphone audio."""


class ClearAudio(msgspec.Struct, tag="input_audio_buffer.clear"):
    """Drops the microphone audio so far."""


ClientEvent = (
    UpdateSession
    | CreateItem
    | RetrieveItem
    | DeleteItem
    | TruncateItem
    | CreateResponse
    | CancelResponse
    | AppendAudio
    | CommitAudio
    | ClearAudio
)

_SHAPES: dict[str, type[ClientEvent]] = {
    shape.__struct_config__.tag: shape for shape in get_args(ClientEvent)
}
_APPEND_DECODER = msgspec.json.Decoder(PlainAppend)


def read_append(data: bytes) -> PlainAppend | None:
    """Reads an event if it is a good append. What is wrong with any other is for `to_event`."""
    try:
        return _APPEND_DECODER.decode(data)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def count_image_bytes(data: bytes) -> int:
    """How much of an event's JSON is images, without parsing it."""
    urls = itertools.islice(_IMAGE_URL.finditer(data), MAX_IMAGES)
    return sum(max(data.find(b'"', url.end()) - url.end(), 0) for url in urls)


def to_event(fields: Json) -> ClientEvent:
    kind = str(fields.get("type"))
    if kind not in _SHAPES:
        message = f"An event's type must be one of {', '.join(_SHAPES)}, not {quoted(kind)}."
        raise Failure(Kind.INVALID, message, param="type", code="invalid_event")
    return to_struct(fields, _SHAPES[kind])
