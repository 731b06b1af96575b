"""Reads the images that a conversation holds, and names each by its digest. It fetches nothing."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from tokenwire_protos.validation import digest_image
from tokenwire_router.conversation import (
    Attachment,
    Conversation,
    Image,
    KnownImage,
    Part,
    ToolResult,
    Turn,
)
from tokenwire_router.errors import bad_request, quoted
from tokenwire_router.fleet.images import ImageFile

_DATA_URL = re.compile(r"\s*data:[^,]{0,256};\s*base64,", re.IGNORECASE)
_ESCAPES = {"%2B": "+", "%2F": "/", "%3D": "="}
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", " \t\r\n=")
_NOT_FETCHED = (
    "This server fetches no link and keeps no file. Send the image itself, in base64: as a "
    "'data:image/png;base64,...' URL, or in a source of the type 'base64'."
)
_NOT_A_DATA_URL = f"The image's url is not a data URL in base64. {_NOT_FETCHED}"


class BadImage(Exception):
    """An image cannot be shown. The message is a sentence that says why."""


def identify_images(conversation: Conversation) -> tuple[Conversation, dict[bytes, ImageFile]]:
    """Gives the conversation with a `KnownImage` for each image, and their files by digest."""
    files = {}

    def identify(part: Part) -> Part:
        if isinstance(part, Attachment):
            return "[An attachment was left out: this model reads only text and images.]"
        if not isinstance(part, Image):
            return part
        data = read_image(part)
        files[digest := digest_image(data)] = ImageFile(len(data), partial(read_image, part))
        return KnownImage(digest)

    return replace_images(conversation, identify), files


def check_is_not_link(url: str, param: str) -> None:
    """Refuses a link at once, where an image is taken long before it is read."""
    if url and not _DATA_URL.match(url):
        raise bad_request(_NOT_A_DATA_URL, param)


def read_image(image: Image) -> bytes:
    """Decodes an image's base64, also if that is wrapped, unpadded or made safe for a URL."""
    text = image.source
    if header := _DATA_URL.match(text):
        text = text[header.end() :]
    elif image.form == "file_id":
        raise BadImage(f"The image is given as a file_id. {_NOT_FETCHED}")
    elif image.form == "url" and text:
        raise BadImage(_NOT_A_DATA_URL)
    if not text:
        raise BadImage(f"The content of the type {quoted(image.type)} holds no image.")
    with suppress(msgspec.ValidationError):
        return msgspec.convert(text, bytes)
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character).replace(escape.lower(), character)
    text = text.translate(_TO_STANDARD_BASE64) if text.isascii() else ""
    with suppress(msgspec.ValidationError):
        if data := msgspec.convert(text + "=" * (-len(text) % 4), bytes):
            return data
    raise BadImage("The image's data is not valid base64.")


def replace_images(conversation: Conversation, change: Callable[[Part], Part]) -> Conversation:
    """Copies a conversation, with each part changed. `change` raises `BadImage` for a bad one.

    That is refused, unless a tool gave it or a session keeps it from an earlier turn. It would then
    end every later turn too, so it becomes a note to the model.
    """

    def change_or_note(part: Part) -> Part:
        try:
            return change(part)
        except BadImage as error:
            return f"[An image was left out. {str(error).removesuffix(_NOT_FETCHED).strip()}]"

    def changed(result: ToolResult) -> ToolResult:
        return replace(result, parts=[change_or_note(part) for part in result.parts])

    def changed_turn(turn: Turn) -> Turn:
        calls = [replace(c, result=changed(c.result)) if c.result else c for c in turn.calls]
        is_past = conversation.is_kept and turn is not conversation.turns[-1]
        try:
            parts = [change_or_note(part) if is_past else change(part) for part in turn.parts]
            return replace(turn, parts=parts, calls=calls)
        except BadImage as error:
            raise bad_request(str(error), "messages") from None

    turns = [changed_turn(t) if isinstance(t, Turn) else changed(t) for t in conversation.turns]
    return replace(conversation, turns=turns)
