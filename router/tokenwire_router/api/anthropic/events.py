"""How the Messages API spells a reply: each section is a content block."""

import secrets
from collections.abc import Sequence
from typing import Any, Self

import msgspec

from tokenwire_router.api.anthropic.errors import error_json
from tokenwire_router.api.http import sse
from tokenwire_router.api.http.rendering import BLANK, TEXT_GOES_HERE, Output, with_blanks
from tokenwire_router.core.events import Finish, Usage
from tokenwire_router.core.text import TextReply
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.typedefs import Json

# Clients drop a thinking block that has none. Nothing checks it when it comes back.
_SIGNATURE = "unsigned"

_DELTAS = {
    "content": {"type": "text_delta", "text": TEXT_GOES_HERE},
    "reasoning": {"type": "thinking_delta", "thinking": TEXT_GOES_HERE},
    "call": {"type": "input_json_delta", "partial_json": TEXT_GOES_HERE},
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_NOT_STOPPED = {"stop_reason": None, "stop_sequence": None}


class MessageRendering:
    """A message has one choice, so this is its `ChoiceEvents` as well."""

    num_choices = 1
    beats_per_event = 1
    error_json = staticmethod(error_json)

    def __init__(self, reply: TextReply) -> None:
        self.logprobs: list[TokenLogprob] = []
        self._head = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": reply.model_name,
        }
        self._prompt_tokens = reply.prompt_tokens
        self._section: Section | None = None
        self._index = -1
        self.form = b""

    def whole(self, outputs: Sequence[Output], usage: Usage) -> Json:
        (output,) = outputs
        sections = [section for section in output.sections if section[1]] or output.sections
        if output.finish.has_cut_call:
            sections.pop()
        content = [_block(section, "".join(pieces)) for section, pieces in sections]
        return {**self._head, "content": content, **_stop(output.finish), "usage": _usage(usage)}

    def opening(self) -> bytes:
        usage = _usage(Usage(self._prompt_tokens, 0, 0, 0))  # the last event tells what was cached
        message: Json = {**self._head, "content": [], **_NOT_STOPPED, "usage": usage}
        return sse.named_event("message_start", message=message)

    def events_of_choice(self, index: int) -> Self:
        return self

    def begin(self, section: Section) -> bytes:
        events = self._end_block()
        self._section = section
        self._index += 1
        self.form = with_blanks(self._event("delta", delta=_DELTAS[section.kind]))
        return events + self._event("start", content_block=_block(section, ""))

    def text(self, texts: list[str]) -> bytes:
        events = b"" if self._section else self.begin(CONTENT)
        for text in texts:
            events += self.form.replace(BLANK, sse.encode_json(text))
        return events

    def idle(self, extra_fields: Json) -> bytes:
        return sse.named_event("ping")

    def end(self, finish: Finish) -> bytes:
        self._finish = finish
        if finish.has_cut_call:
            return b""  # clients run a call as soon as its block stops
        return self.text([]) + self._end_block()

    def closing(self, usage: Usage) -> bytes:
        ending = sse.named_event("message_delta", delta=_stop(self._finish), usage=_usage(usage))
        return ending + sse.named_event("message_stop")

    def failure(self, error: Failure) -> bytes:
        return sse.named_event("error", **error_json(error))

    def _end_block(self) -> bytes:
        if self._section is REASONING:
            signature = {"type": "signature_delta", "signature": _SIGNATURE}
            return self._event("delta", delta=signature) + self._event("stop")
        return self._event("stop") if self._section else b""

    def _event(self, step: str, **fields: Any) -> bytes:
        return sse.named_event(f"content_block_{step}", index=self._index, **fields)


def _block(section: Section, text: str) -> Json:
    if section is CONTENT:
        return {"type": "text", "text": text}
    if section is REASONING:
        return {"type": "thinking", "thinking": text, "signature": _SIGNATURE if text else ""}
    arguments = msgspec.Raw(text or "{}")
    return {"type": "tool_use", "id": section.call_id, "name": section.name, "input": arguments}


def _stop(finish: Finish) -> Json:
    if finish.reason == "stop" and finish.stop_string:
        return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_string}
    return {"stop_reason": _STOP_REASONS[finish.reason], "stop_sequence": None}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
