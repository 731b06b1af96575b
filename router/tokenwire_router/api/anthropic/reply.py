"""A reply of the Messages API, as events and whole. Each section is a content block."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec

from tokenwire_router.api.anthropic.errors import error_json
from tokenwire_router.api.http import sse
from tokenwire_router.api.http.sse import BLANK, PLACEHOLDER, encode_json
from tokenwire_router.api.http.streamed import EventWriter
from tokenwire_router.api.http.whole import Collector
from tokenwire_router.core.text import TextReply
from tokenwire_router.core.writer import Finish, Usage
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.typedefs import Json

# Clients drop a thinking block that has none. Nothing checks it when it comes back.
_SIGNATURE = "unsigned"

_DELTAS = {
    "content": {"type": "text_delta", "text": PLACEHOLDER},
    "reasoning": {"type": "thinking_delta", "thinking": PLACEHOLDER},
    "call": {"type": "input_json_delta", "partial_json": PLACEHOLDER},
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_NOT_STOPPED = {"stop_reason": None, "stop_sequence": None}


def new_head(model_name: str) -> Json:
    """The fields that a message begins with."""
    message_id = f"msg_{secrets.token_hex(12)}"
    return {"id": message_id, "type": "message", "role": "assistant", "model": model_name}


def whole_message(head: Json, reply: TextReply, choices: Sequence[Collector], usage: Usage) -> Json:
    (choice,) = choices
    content = [_block(written.section, written.text) for written in choice.sections]
    return {
        **head,
        "content": content,
        **_stop(reply, choice.ending, usage),
        "usage": _usage(usage),
    }


class MessageWriter(EventWriter):
    """Streams a message as Anthropic's events."""

    beats_per_event = 1

    def __init__(self, head: Json, reply: TextReply) -> None:
        super().__init__()
        self._reply = reply
        usage = _usage(Usage(reply.prompt_tokens, 0, 0, 0))  # the last event tells what was cached
        self._empty_message: Json = {**head, "content": [], **_NOT_STOPPED, "usage": usage}
        self._index = -1

    def opening_events(self) -> bytes:
        return sse.named_event("message_start", message=self._empty_message)

    def begin_section(self, section: Section) -> None:
        self.section = section
        self._index += 1
        self._template = sse.event_template(self._event("delta", delta=_DELTAS[section.kind]))
        self.held += self._event("start", content_block=_block(section, ""))

    def write(self, texts: list[str], now: float) -> None:
        events, self.held = self.held, b""
        for text in texts:
            events += self._template.replace(BLANK, encode_json(text))
        self.stream.write(events, now, may_fail=True)

    def end_section(self, is_whole: bool) -> None:
        if self.section is REASONING:
            signature = {"type": "signature_delta", "signature": _SIGNATURE}
            self.held += self._event("delta", delta=signature)
        if is_whole or self.section in (CONTENT, REASONING):  # clients run a call at its stop
            self.held += self._event("stop")

    def finish(self, finish: Finish) -> None:
        self._finish = finish
        self.is_finished = True

    def idle_event(self, extra_fields: Json) -> bytes:
        return sse.named_event("ping")

    def closing_events(self, usage: Usage) -> bytes:
        stop = _stop(self._reply, self._finish, usage)
        ending = sse.named_event("message_delta", delta=stop, usage=_usage(usage))
        return self.take_held() + ending + sse.named_event("message_stop")

    def failure_events(self, failure: Failure) -> bytes:
        return sse.named_event("error", **error_json(failure))

    def _event(self, step: str, **fields: Any) -> bytes:
        return sse.named_event(f"content_block_{step}", index=self._index, **fields)


def _block(section: Section, text: str) -> Json:
    if section is CONTENT:
        return {"type": "text", "text": text}
    if section is REASONING:
        return {"type": "thinking", "thinking": text, "signature": _SIGNATURE if text else ""}
    arguments = msgspec.Raw(text or "{}")
    return {"type": "tool_use", "id": section.call_id, "name": section.name, "input": arguments}


def _stop(reply: TextReply, finish: Finish, usage: Usage) -> Json:
    if finish.reason == "length" and reply.has_filled_context(usage):
        return {"stop_reason": "model_context_window_exceeded", "stop_sequence": None}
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
