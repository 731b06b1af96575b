"""Carries images through a conversation's messages, to the places where a template shows them.

Until the template is run, an image is a mark in its message's text. So every remedy that joins or
moves texts takes the images along.
"""

import re
from collections.abc import Collection

from tokenwire_router.text.prompt.messages import IMAGE_MARK, Messages
from tokenwire_router.text.prompt.reshape import num_first_instructions
from tokenwire_router.typedefs import Json

_MARKED = re.compile(f"({IMAGE_MARK}[0-9a-f]+;)")


def move_images(messages: Messages, roles: Collection[str]) -> Messages:
    """Moves the images of all but these roles into a user's turn, as soon after as one may come."""
    moved: Messages = []
    waiting: list[str] = []
    num_instructions = num_first_instructions(messages)

    def leave_label(mark: re.Match[str]) -> str:
        label = f"Image {len(waiting) + 1}"
        waiting.append(f"{label}:{mark[0]}")
        return f"[{label} is shown below.]"

    def show_waiting() -> None:
        if waiting:
            moved.append({"role": "user", "content": "\n".join(waiting)})
            waiting.clear()

    for n, message in enumerate(messages):
        if message["role"] != "tool" and n >= num_instructions:
            show_waiting()
        if message["role"] not in roles:
            message = message | {"content": _MARKED.sub(leave_label, message["content"])}
        moved.append(message)
    show_waiting()
    return moved


def with_image_parts(messages: Messages) -> tuple[Messages, list[bytes]]:
    """Makes a list of parts of each text with an image. Also returns the digests, in order."""
    digests = []

    def to_part(piece: str) -> Json:
        if not piece.startswith(IMAGE_MARK):
            return {"type": "text", "text": piece}
        digests.append(bytes.fromhex(piece[len(IMAGE_MARK) : -1]))
        return {"type": "image"}

    def split(message: Json) -> Json:
        pieces = filter(None, _MARKED.split(message["content"]))
        return message | {"content": [to_part(piece) for piece in pieces]}

    return [split(m) if IMAGE_MARK in m["content"] else m for m in messages], digests
