"""A chat reply, as chunks and whole."""

from collections.abc import Sequence

from tokenwire_router.api.http.whole import Collector
from tokenwire_router.api.openai.chunks import ChunkWriter, whole_reply
from tokenwire_router.core.writer import Usage
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.typedefs import Json

_ROLE = {"delta": {"role": "assistant", "content": ""}}


class ChatWriter(ChunkWriter):
    """Streams one choice of a chat reply. Its first chunk names the role."""

    __slots__ = ("_num_calls",)

    object_name = "chat.completion.chunk"

    def __init__(self, head: Json, index: int, includes_usage: bool) -> None:
        super().__init__(head, index, includes_usage)
        self._num_calls = 0
        self.held = self.chunk(_ROLE)

    def rename_model(self, name: str) -> bool:
        super().rename_model(name)
        self.held = self.held and self.chunk(_ROLE)
        return True

    def prompt_ids_chunk(self, prompt_ids: Json) -> bytes:
        return self.chunk(_ROLE if self.take_held() else self.delta_fields(""), prompt_ids)

    def begin_section(self, section: Section) -> None:
        if section.kind == "call":
            call = {"index": self._num_calls, **_tool_call(section, "")}
            self.held += self.chunk({"delta": {"tool_calls": [call]}})
            self._num_calls += 1
        super().begin_section(section)

    def delta_fields(self, text: str) -> Json:
        if not text:
            return {"delta": {}}
        if self.section is CONTENT:
            return {"delta": {"content": text}}
        if self.section is REASONING:
            return {"delta": _reasoning(text)}
        call = {"index": self._num_calls - 1, "function": {"arguments": text}}
        return {"delta": {"tool_calls": [call]}}

    @staticmethod
    def logprobs_field(logprobs: list[TokenLogprob], text_offset: int) -> Json:
        return {"content": logprobs, "refusal": None}


def chat_completion(head: Json, choices: Sequence[Collector], usage: Usage) -> Json:
    """A whole chat reply."""
    messages = [{"message": _message(choice)} for choice in choices]
    reply = whole_reply(head | {"object": "chat.completion"}, choices, messages, usage)
    for name in ("prompt_token_ids", "prompt_logprobs") if choices[0].details else ():
        for choice in reply["choices"]:  # they have one prompt, so this stands beside them
            if name in choice:
                reply[name] = choice.pop(name)
    return reply


def _message(choice: Collector) -> Json:
    message: Json = {"role": "assistant", "content": choice.text(CONTENT), "refusal": None}
    if reasoning := choice.text(REASONING):
        message |= _reasoning(reasoning)
    if calls := [
        _tool_call(s.section, s.text) for s in choice.sections if s.section.kind == "call"
    ]:
        message |= {"content": message["content"] or None, "tool_calls": calls}
    return message


def _reasoning(text: str) -> Json:
    """Reasoning under both names that clients know it by: DeepSeek's, and vLLM's."""
    return {"reasoning_content": text, "reasoning": text}


def _tool_call(section: Section, arguments: str) -> Json:
    function = {"name": section.name, "arguments": arguments}
    return {"id": section.call_id, "type": "function", "function": function}
