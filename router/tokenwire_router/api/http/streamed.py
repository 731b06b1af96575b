"""Sends a text reply as server-sent events, while it is being generated."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.api.http import sse
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.stream import ClientStream
from tokenwire_router.core.writer import ReplyWriter, Usage
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.typedefs import Json

# Generates each choice into its writer, as `TextReply.run` does.
Run = Callable[[Sequence[ReplyWriter]], Awaitable[Usage]]

# For clients that time the gap between events. It leaves them a margin under a minute.
_LONGEST_EVENT_GAP_S = 50


class EventWriter(ReplyWriter, ABC):
    """Writes one choice to the client's stream, in the events of a subclass's route.

    Events that open or close a section wait in `held`, to leave with what follows them at once.
    Of several choices, the first one's writer also makes the events of the reply as a whole.
    """

    __slots__ = (
        "_prompt_tokens",
        "_started_at",
        "held",
        "is_alone",
        "is_finished",
        "section",
        "stream",
    )

    is_batched = True
    beats_per_event = 0  # one in so many heartbeats is an event, even in the comment style
    stream: ClientStream

    def __init__(self) -> None:
        self.section: Section | None = None  # the last that was begun
        self.held = b""
        self.is_alone = False  # as the only choice, so that the reply's end follows its own at once
        self.is_finished = False

    def opening_events(self) -> bytes:
        """What leaves with the headers."""
        return b""

    @abstractmethod
    def idle_event(self, extra_fields: Json) -> bytes:
        """A valid event that adds nothing to the reply: a heartbeat, or a report of progress."""

    @abstractmethod
    def closing_events(self, usage: Usage) -> bytes:
        """What ends the reply, once every choice has finished."""

    @abstractmethod
    def failure_events(self, failure: Failure) -> bytes:
        """What ends a reply that has failed."""

    def start(self, prompt_tokens: int) -> None:
        self._prompt_tokens = prompt_tokens
        self._started_at = time.monotonic()

    async def make_room(self, echo: str) -> None:
        await self.stream.make_room(echo)

    def report_progress(self, prefill: pb.Prefill) -> None:
        progress = {
            "total": self._prompt_tokens,
            "cache": prefill.cached_tokens,
            "processed": prefill.processed_tokens,
            "time_ms": round((time.monotonic() - self._started_at) * 1000),
        }
        self.stream.write(self.idle_event({"prompt_progress": progress}), time.monotonic())

    def report_failover(self) -> None:
        self.stream.report_failover()

    def discard(self) -> bool:
        return not self.section

    def take_held(self) -> bytes:
        held, self.held = self.held, b""
        return held

    async def send_paced(self, events: bytes) -> None:
        """Sends output that can wait for a slow client. It leaves room for text, which cannot."""
        self.stream.write(self.take_held() + events, time.monotonic())
        await self.stream.wait_until_read()


async def send_streamed(
    request: web.Request, writers: Sequence[EventWriter], run: Run
) -> web.StreamResponse:
    """Sends the headers at once, heartbeats while the stream is quiet, and then the ending.

    From here on the status is 200, and a failure is an event.
    """
    router, first = request.app[ROUTER], writers[0]
    style, heartbeat_s = router.settings.heartbeat_style, router.settings.heartbeat_interval
    if beats_per_event := first.beats_per_event:
        heartbeat_s = min(heartbeat_s, _LONGEST_EVENT_GAP_S)
        beats_per_event = min(beats_per_event, int(_LONGEST_EVENT_GAP_S / heartbeat_s))
    beats = itertools.count(1)

    def heartbeat() -> bytes:
        if style == "comment" and (not beats_per_event or next(beats) % beats_per_event):
            return sse.COMMENT
        return next((writer.idle_event({}) for writer in writers if not writer.is_finished), b"")

    stream = ClientStream(request, sse.CONTENT_TYPE, heartbeat, heartbeat_s)
    for writer in writers:
        writer.stream, writer.is_alone = stream, len(writers) == 1
    opening = first.opening_events() or (b"" if style == "off" else heartbeat())
    async with stream:
        stream.write(opening, time.monotonic())
        try:
            with request[CONTEXT].raising_interruption():
                ending = first.closing_events(await run(writers))
        except Exception as error:
            ending = first.failure_events(request[CONTEXT].fail(error))
        await stream.end(ending)
    return stream.response
