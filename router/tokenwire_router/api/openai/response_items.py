"""The items of a response, and the events that open and close each kind."""

import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from tokenwire_router.api.openai.response_tools import Callee, Toolbox, custom_input
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.typedefs import Json

Events = list[tuple[str, Json]]  # the type and the fields of each


class Item(ABC):
    kind: ClassVar[str]
    id_prefix: ClassVar[str]
    stem: ClassVar[str]  # of the types of the events that carry its text
    is_held: ClassVar[bool] = False  # its text is sent only at its end

    def __init__(self, section: Section, index: int) -> None:
        self.section = section
        self.pieces: list[str] = []
        self.status = "in_progress"
        self.delta_event = f"{self.stem}.delta"
        self._id = self.id_prefix + secrets.token_hex(12)
        self._index = index
        self._place: Json = {"item_id": self._id, "output_index": index}

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def to_json(self) -> Json:
        return {"type": self.kind, "id": self._id, "status": self.status, **self._body()}

    def delta_fields(self) -> Json:
        return self._place

    def opening(self) -> Events:
        return [self._whole("added")]

    def closing(self) -> Events:
        return [*self._end_text(), self._whole("done")]

    @abstractmethod
    def _body(self) -> Json: ...

    @abstractmethod
    def _end_text(self) -> Events: ...

    def _whole(self, step: str) -> tuple[str, Json]:
        return f"response.output_item.{step}", {"output_index": self._index, "item": self.to_json()}


class _ItemOfOnePart(Item):
    def __init__(self, section: Section, index: int) -> None:
        super().__init__(section, index)
        self._place["content_index"] = 0

    def opening(self) -> Events:
        return [*super().opening(), self._part_event("added")]

    @abstractmethod
    def _part(self) -> Json: ...

    def _content(self) -> list[Json]:
        return [self._part()] if self.pieces or self.status != "in_progress" else []

    def _end_text(self) -> Events:
        done = f"{self.stem}.done", {**self.delta_fields(), "text": self.text}
        return [done, self._part_event("done")]

    def _part_event(self, step: str) -> tuple[str, Json]:
        return f"response.content_part.{step}", {**self._place, "part": self._part()}


class _Message(_ItemOfOnePart):
    kind, id_prefix, stem = "message", "msg_", "response.output_text"

    def delta_fields(self) -> Json:
        return {**self._place, "logprobs": []}

    def _body(self) -> Json:
        return {"role": "assistant", "content": self._content()}

    def _part(self) -> Json:
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}


class _Reasoning(_ItemOfOnePart):
    kind, id_prefix, stem = "reasoning", "rs_", "response.reasoning_text"

    def _body(self) -> Json:
        return {"summary": [], "content": self._content()}

    def _part(self) -> Json:
        return {"type": "reasoning_text", "text": self.text}


class _Call(Item):
    def __init__(self, section: Section, index: int, callee: Callee) -> None:
        super().__init__(section, index)
        self._address = {"call_id": section.call_id, "name": callee.name}
        if callee.namespace:
            self._address["namespace"] = callee.namespace


class _FunctionCall(_Call):
    kind, id_prefix, stem = "function_call", "fc_", "response.function_call_arguments"

    def _body(self) -> Json:
        return {**self._address, "arguments": self.text}

    def _end_text(self) -> Events:
        fields = {**self._place, "name": self._address["name"], "arguments": self.text}
        return [(f"{self.stem}.done", fields)]


class _CustomCall(_Call):
    """The model writes JSON, and the client gets the one string in it."""

    kind, id_prefix, stem = "custom_tool_call", "ctc_", "response.custom_tool_call_input"
    is_held = True

    @property
    def text(self) -> str:
        return custom_input(super().text) if self.status == "completed" else ""

    def _body(self) -> Json:
        return {**self._address, "input": self.text}

    def _end_text(self) -> Events:
        text = self.text
        done = f"{self.stem}.done", {**self._place, "input": text}
        return [(self.delta_event, {**self._place, "delta": text}), done]


def new_item(section: Section, index: int, toolbox: Toolbox) -> Item:
    if section is CONTENT:
        return _Message(section, index)
    if section is REASONING:
        return _Reasoning(section, index)
    callee = toolbox.callee(section.name)
    return (_CustomCall if callee.is_custom else _FunctionCall)(section, index, callee)
