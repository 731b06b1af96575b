"""A reply of the Responses API, as events and whole. Each section is an item."""

import itertools
import time
from typing import Any

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.streamed import EventWriter
from tokenwire_router.api.http.whole import Collector
from tokenwire_router.api.items import Events, Item, new_id
from tokenwire_router.api.openai.response_history import item_id
from tokenwire_router.api.openai.response_items import CustomCall, new_item
from tokenwire_router.api.openai.response_tools import Toolbox
from tokenwire_router.core.writer import Finish, ReplyWriter, Usage
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.typedefs import Json


class Response:
    """The response object, as it stands. `settings` are what it repeats of its request."""

    def __init__(
        self, model_name: str, settings: Json, toolbox: Toolbox, is_summary_enough: bool
    ) -> None:
        self.items: list[Item] = []
        self.output: list[Json] = []  # the items, once the response has ended
        self._toolbox = toolbox
        self._is_summary_enough = is_summary_enough
        self.head: Json = {  # all but the output
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model_name,
            **settings,
            "status": "in_progress",
            "incomplete_details": None,
            "error": None,
        }

    def add_item(self, section: Section) -> Item:
        item = new_item(section, self._toolbox, self._is_summary_enough)
        item.id = item_id(item.id_prefix, self.head["id"], len(self.items))
        self.items.append(item)
        return item

    def finish(self, finish: Finish) -> None:
        self.head["status"] = "completed"
        if finish.reason == "length":
            self.head.update(
                status="incomplete", incomplete_details={"reason": "max_output_tokens"}
            )

    def complete(self, writer: ReplyWriter, usage: Usage) -> None:
        """Ends the response. A stream's writer has filled it in, but a collector has not."""
        if isinstance(writer, Collector):
            for written in writer.sections:
                item = self.add_item(written.section)
                item.pieces = written.pieces
                item.end(written.is_whole)
            self.head["model"] = writer.other_model or self.head["model"]
            self.finish(writer.ending)
        self.head["usage"] = _usage(usage)
        self.output = [item.to_json() for item in self.items]

    def fail(self, failure: Failure) -> None:
        error = {"code": "server_error", "message": str(failure)}
        self.head.update(status="failed", incomplete_details=None, error=error, store=False)
        self.output = [item.to_json() for item in self.items]

    def to_json(self) -> Json:
        return self.head | {"output": self.output}


class ResponseWriter(EventWriter):
    """Streams a response as numbered events, and fills in its object for the last of them."""

    beats_per_event = 6  # Codex times the gap between events, which comments do not end

    def __init__(self, response: Response) -> None:
        super().__init__()
        self._response = response
        self._numbers = itertools.count()

    def opening_events(self) -> bytes:
        created = self._event("response.created", response=self._response.to_json())
        return created + self.idle_event({})

    def rename_model(self, name: str) -> bool:
        self._response.head["model"] = name
        return True

    def begin_section(self, section: Section) -> None:
        self.section, self._index = section, len(self._response.items)
        item = self._item = self._response.add_item(section)
        self._templates = [
            sse.event_template(sse.named_event(kind, **fields, delta=sse.PLACEHOLDER))
            for kind, fields in item.deltas(self._index)
        ]
        self.held += self._events(item.opening_events(self._index))

    def write(self, texts: list[str], now: float) -> None:
        events, self.held = self.held, b""
        self._item.pieces += texts
        if type(self._item) is not CustomCall:
            for text in texts:
                events += self._delta(text)
        self.stream.write(events, now, may_fail=True)

    def end_section(self, is_whole: bool) -> None:
        self._item.end(is_whole)
        self.held += self._events(self._item.closing_events(self._index))

    def finish(self, finish: Finish) -> None:
        self._response.finish(finish)
        self.is_finished = True

    def idle_event(self, extra_fields: Json) -> bytes:
        if self.section:
            return self._delta("")
        response = self._response.to_json()
        return self._event("response.in_progress", response=response, **extra_fields)

    def closing_events(self, usage: Usage) -> bytes:
        response = self._response.to_json()
        return self.take_held() + self._event(f"response.{response['status']}", response=response)

    def failure_events(self, failure: Failure) -> bytes:
        # Some SDKs raise only for the flat fields, and some only for the nested ones.
        flat = {"code": failure.code, "message": str(failure), "param": failure.param}
        events = self._event("error", **flat, **error_json(failure))
        if self.section:
            self._item.end(is_whole=False)
        self._response.fail(failure)
        return events + self._event("response.failed", response=self._response.to_json())

    def _event(self, kind: str, **fields: Any) -> bytes:
        return sse.named_event(kind, **fields, sequence_number=next(self._numbers))

    def _events(self, events: Events) -> bytes:
        return b"".join(self._event(kind, **fields) for kind, fields in events)

    def _delta(self, text: str) -> bytes:
        events, encoded = b"", sse.encode_json(text)
        for template in self._templates:
            filling = b'%b,"sequence_number":%d' % (encoded, next(self._numbers))
            events += template.replace(sse.BLANK, filling)
        return events


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
