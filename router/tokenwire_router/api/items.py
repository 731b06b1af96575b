"""The items of a response, and the events that open and close each: Responses' and Realtime's."""

import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from tokenwire_router.typedefs import Json

Events = list[tuple[str, Json]]  # the type and the fields of each


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class Item(ABC):
    """One section of a reply, as an item. `index` is its place in the response's output."""

    type: ClassVar[str]
    id_prefix: ClassVar[str]
    event_stem: str  # of the types of the events that carry its text

    def __init__(self) -> None:
        self.id = new_id(self.id_prefix)
        self.status = "in_progress"
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def end(self, is_whole: bool) -> None:
        self.status = "completed" if is_whole else "incomplete"

    def to_json(self) -> Json:
        return {"type": self.type, "id": self.id, "status": self.status, **self._body()}

    def address(self, index: int) -> Json:
        """The fields by which a delta says that it belongs to this item."""
        return {"item_id": self.id, "output_index": index}

    def deltas(self, index: int) -> Events:
        """The events that carry each piece of its text, without that piece."""
        return [(f"{self.event_stem}.delta", self.address(index))]

    def opening_events(self, index: int) -> Events:
        return [("response.output_item.added", {"output_index": index, "item": self.to_json()})]

    def closing_events(self, index: int) -> Events:
        return [("response.output_item.done", {"output_index": index, "item": self.to_json()})]

    @abstractmethod
    def _body(self) -> Json:
        """The fields that this kind of item has beside the common ones."""


class ItemOfOnePart(Item):
    """A message or reasoning, whose text is in a content part."""

    part_event_stem, part_index = "response.content_part", "content_index"

    def address(self, index: int) -> Json:
        return super().address(index) | {self.part_index: 0}

    def opening_events(self, index: int) -> Events:
        return [*super().opening_events(index), self._part_event("added", index)]

    def closing_events(self, index: int) -> Events:
        closing = self._part_event("done", index), *super().closing_events(index)
        return [*self._text_done_events(index), *closing]

    @abstractmethod
    def _part(self) -> Json:
        """The content part, as its own events have it."""

    def _content(self, part: Json) -> list[Json]:
        return [part] if self.pieces or self.status != "in_progress" else []

    def _text_done_events(self, index: int) -> Events:
        return [(f"{self.event_stem}.done", self.address(index) | {"text": self.text})]

    def _part_event(self, step: str, index: int) -> tuple[str, Json]:
        return f"{self.part_event_stem}.{step}", self.address(index) | {"part": self._part()}


class FunctionCall(Item):
    """A tool call, whose text is its arguments."""

    type, id_prefix, event_stem = "function_call", "fc", "response.function_call_arguments"

    def __init__(self, call_id: str, name: str, namespace: str | None = None) -> None:
        super().__init__()
        self.call_id = call_id
        self.name = name
        self._namespace = {"namespace": namespace} if namespace else {}

    def closing_events(self, index: int) -> Events:
        # Some clients run a call as soon as its arguments are done.
        done = self._text_done_events(index) if self.status == "completed" else []
        return [*done, *super().closing_events(index)]

    def _body(self) -> Json:
        return {"call_id": self.call_id, "name": self.name, **self._namespace, **self._payload()}

    def _payload(self) -> Json:
        return {"arguments": self.text}

    def _text_done_events(self, index: int) -> Events:
        fields = self.address(index) | {"name": self.name} | self._payload()
        return [(f"{self.event_stem}.done", fields)]
