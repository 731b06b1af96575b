"""The kinds of item in a reply of the Responses API."""

from tokenwire_router.api.items import Events, FunctionCall, Item, ItemOfOnePart
from tokenwire_router.api.openai.response_tools import Toolbox, custom_input
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.typedefs import Json


class Message(ItemOfOnePart):
    """The reply's content."""

    type, id_prefix, event_stem = "message", "msg", "response.output_text"

    def deltas(self, index: int) -> Events:
        return [(kind, fields | {"logprobs": []}) for kind, fields in super().deltas(index)]

    def _body(self) -> Json:
        return {"role": "assistant", "content": self._content(self._part())}

    def _part(self) -> Json:
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}

    def _text_done_events(self, index: int) -> Events:
        return [(kind, done | {"logprobs": []}) for kind, done in super()._text_done_events(index)]


class Reasoning(ItemOfOnePart):
    """The model's reasoning in full, as a summary: most clients look for it nowhere else."""

    type, id_prefix, event_stem = "reasoning", "rs", "response.reasoning_summary_text"
    part_event_stem, part_index = "response.reasoning_summary_part", "summary_index"

    def _body(self) -> Json:
        # The AI SDK sends back no reasoning whose encrypted content is null.
        return {"summary": self._content(self._part()), "encrypted_content": "none"}

    def _part(self) -> Json:
        return {"type": "summary_text", "text": self.text}


class ReasoningWithContent(Reasoning):
    """Reasoning that is also content, with events of its own, for clients written for vLLM."""

    def deltas(self, index: int) -> Events:
        return [self._content_event("reasoning_text.delta", index), *super().deltas(index)]

    def opening_events(self, index: int) -> Events:
        added = self._content_event("content_part.added", index, part=self._content_part())
        return [*super().opening_events(index), added]

    def closing_events(self, index: int) -> Events:
        return [
            self._content_event("reasoning_text.done", index, text=self.text),
            self._content_event("content_part.done", index, part=self._content_part()),
            *super().closing_events(index),
        ]

    def _body(self) -> Json:
        return super()._body() | {"content": self._content(self._content_part())}

    def _content_part(self) -> Json:
        return {"type": "reasoning_text", "text": self.text}

    def _content_event(self, kind: str, index: int, **fields: object) -> tuple[str, Json]:
        return f"response.{kind}", Item.address(self, index) | {"content_index": 0, **fields}


class CustomCall(FunctionCall):
    """A call of a custom tool. The model writes JSON, and the client gets the one string in it.

    So its text is sent only at its end.
    """

    type, id_prefix, event_stem = "custom_tool_call", "ctc", "response.custom_tool_call_input"

    def _payload(self) -> Json:
        return {"input": custom_input(self.text) if self.status == "completed" else ""}

    def _text_done_events(self, index: int) -> Events:
        address, payload = self.address(index), self._payload()
        delta = f"{self.event_stem}.delta", address | {"delta": payload["input"]}
        return [delta, (f"{self.event_stem}.done", address | payload)]


def new_item(section: Section, toolbox: Toolbox, is_summary_enough: bool) -> Item:
    if section is CONTENT:
        return Message()
    if section is REASONING:
        return Reasoning() if is_summary_enough else ReasoningWithContent()
    callee = toolbox.callee(section.name)
    kind = CustomCall if callee.is_custom else FunctionCall
    return kind(section.call_id, callee.name, callee.namespace)
