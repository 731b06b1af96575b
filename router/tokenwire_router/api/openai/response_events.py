"""How the Responses API spells a reply: each section is an item, with events of its own."""

import itertools
import secrets
import time
from collections.abc import Sequence
from typing import Any, Self

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.rendering import BLANK, TEXT_GOES_HERE, Output, with_blanks
from tokenwire_router.api.openai.response_items import Item, new_item
from tokenwire_router.api.openai.response_tools import Toolbox
from tokenwire_router.core.events import Finish, Usage
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import CONTENT, Section
from tokenwire_router.typedefs import Json


class ResponseRendering:
    """A response has one choice, so this is its `ChoiceEvents` as well."""

    num_choices = 1
    beats_per_event = 6  # Codex times the gap between events, which comments do not end
    form = b""  # each event is numbered, and its text is kept
    error_json = staticmethod(error_json)

    def __init__(self, model: str, settings: Json, toolbox: Toolbox) -> None:
        self.logprobs: list[TokenLogprob] = []
        self._head = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            **settings,
        }
        self._toolbox = toolbox
        self._items: list[Item] = []
        self._status = "in_progress"
        self._numbers = itertools.count()

    def whole(self, outputs: Sequence[Output], usage: Usage) -> Json:
        (output,) = outputs
        sections = [section for section in output.sections if section[1]] or output.sections
        for section, pieces in sections:
            item = self._add_item(section)
            item.pieces, item.status = pieces, "completed"
        self._set_outcome(output.finish)
        return self._response(usage=_usage(usage))

    def opening(self) -> bytes:
        return self._event("response.created", response=self._response()) + self.idle({})

    def events_of_choice(self, index: int) -> Self:
        return self

    def begin(self, section: Section) -> bytes:
        events = b""
        if self._items:
            self._items[-1].status = "completed"
            events = self._events(self._items[-1].closing())
        item = self._add_item(section)
        delta = sse.named_event(item.delta_event, **item.delta_fields(), delta=TEXT_GOES_HERE)
        self._delta_form = with_blanks(delta)
        return events + self._events(item.opening())

    def text(self, texts: list[str]) -> bytes:
        events = b"" if self._items else self.begin(CONTENT)
        item = self._items[-1]
        item.pieces += texts
        if not item.is_held:
            for text in texts:
                events += self._delta(text)
        return events

    def idle(self, extra_fields: Json) -> bytes:
        if self._items:
            return self._delta("")
        return self._event("response.in_progress", response=self._response(), **extra_fields)

    def end(self, finish: Finish) -> bytes:
        events = self.text([])
        self._set_outcome(finish)
        return events + self._events(self._items[-1].closing())

    def closing(self, usage: Usage) -> bytes:
        return self._event(f"response.{self._status}", response=self._response(usage=_usage(usage)))

    def failure(self, error: Failure) -> bytes:
        # Some SDKs raise only for the flat fields, and some only for the nested ones.
        flat = {"code": error.code, "message": str(error), "param": error.param}
        events = self._event("error", **flat, **error_json(error))
        self._status = "failed"
        if self._items:
            self._items[-1].status = "incomplete"
        response = self._response(error={"code": "server_error", "message": str(error)})
        return events + self._event("response.failed", response=response)

    def _set_outcome(self, finish: Finish) -> None:
        last = self._items[-1]
        self._status = "incomplete" if finish.reason == "length" else "completed"
        is_whole_call = last.section.kind == "call" and not finish.has_cut_call
        last.status = "completed" if is_whole_call else self._status

    def _add_item(self, section: Section) -> Item:
        self._items.append(new_item(section, len(self._items), self._toolbox))
        return self._items[-1]

    def _response(self, **fields: Any) -> Json:
        is_cut_short = self._status == "incomplete"
        return {
            **self._head,
            "status": self._status,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut_short else None,
            "error": None,
            "output": [item.to_json() for item in self._items],
            **fields,
        }

    def _event(self, kind: str, **fields: Any) -> bytes:
        return sse.named_event(kind, **fields, sequence_number=next(self._numbers))

    def _events(self, events: list[tuple[str, Json]]) -> bytes:
        return b"".join(self._event(kind, **fields) for kind, fields in events)

    def _delta(self, text: str) -> bytes:
        filling = b'%b,"sequence_number":%d' % (sse.encode_json(text), next(self._numbers))
        return self._delta_form.replace(BLANK, filling)


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
