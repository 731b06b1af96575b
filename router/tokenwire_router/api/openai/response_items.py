"""The kinds of item in a reply of the Responses API."""

from tokenwire_router.api.items import Events, FunctionCall, Item, ItemOfOnePart
from tokenwire_router.api.openai.response_tools import Toolbox, custom_input
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.typedefs import Json


class Message(ItemOfOnePart):
    """The reply's content."""

    type, id_prefix, event_stem = "message", "msg", "response.output_text"

    def _body(self) -> Json:
        return {"role": "assistant", "content": self._content(self._part())}

    def _part(self) -> Json:
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}

    def _text_done_events(self, index: int) -> Events:
        return [(kind, done | {"logprobs": []}) for kind, done in super()._text_done_events(index)]


class Reasoning(ItemOfOnePart):
    """The model's reasoning, in full."""

    type, id_prefix, event_stem = "reasoning", "rs", "response.reasoning_text"

    def _body(self) -> Json:
        return {"summary": [], "content": self._content(self._part())}

    def _part(self) -> Json:
        return {"type": "reasoning_text", "text": self.text}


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


def new_item(section: Section, toolbox: Toolbox) -> Item:
    if section is CONTENT:
        return Message()
    if section is REASONING:
        return Reasoning()
    callee = toolbox.callee(section.name)
    kind = CustomCall if callee.is_custom else FunctionCall
    return kind(section.call_id, callee.name, callee.namespace)
