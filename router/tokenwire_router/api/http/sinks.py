"""The two places that a choice's output can go."""

import sys
import time
from collections.abc import Callable

import msgspec

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.api.http.rendering import ChoiceEvents, Output, Rendering, SpellsLogprobs
from tokenwire_router.api.http.shortcut import EventShortcut
from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.api.http.stream import ClientStream
from tokenwire_router.core.events import Finish, TextSink
from tokenwire_router.errors import bad_request
from tokenwire_router.fleet.generation import Shortcut
from tokenwire_router.runtime.limits import MAX_UNREAD_BYTES, MAX_WHOLE_LOGPROBS
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.runtime.timers import Alarm, Timers
from tokenwire_router.text.reply.batcher import Batcher
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.text.reply.token_tables import KnownTexts
from tokenwire_router.typedefs import Json

_LOGPROBS_PER_BATCH = 16


class WholeSink(TextSink):
    """Gathers a choice for a reply that is sent at its end. `draw` takes bytes of the budget."""

    def __init__(self, rendering: Rendering, draw: Callable[[int], None]) -> None:
        self._rendering = rendering
        self._draw = draw
        self._logprobs: _EncodedLogprobs | None = None
        self.discard()

    async def make_room(self, echo: str) -> None:
        self._draw(sys.getsizeof(echo))

    def begin(self, section: Section, now: float) -> None:
        self._pieces: list[str] = []
        self.output.sections.append((section, self._pieces))

    def feed(self, pieces: list[str], now: float) -> None:
        self._pieces += pieces

    def add_logprob(self, logprob: TokenLogprob) -> None:
        if not self._logprobs:
            assert isinstance(self._rendering, SpellsLogprobs)
            self._logprobs = _EncodedLogprobs(self._rendering, self._draw)
        self._logprobs.add(logprob)
        if self._logprobs.count * self._rendering.num_choices > MAX_WHOLE_LOGPROBS:
            message = f"A whole reply is limited to {MAX_WHOLE_LOGPROBS} logprobs. Stream this one."
            raise bad_request(message, "logprobs")

    def discard(self) -> bool:
        if self._logprobs:
            self._draw(-self._logprobs.num_bytes)
            self._logprobs = None
        self.output = Output()
        _, self._pieces = self.output.sections[0]
        return True

    def finish(self, finish: Finish) -> None:
        self.output.finish = finish
        self.output.logprobs = self._logprobs.finish() if self._logprobs else None


class _EncodedLogprobs:
    """Encodes them as they come. As objects they would take several times the memory."""

    def __init__(self, rendering: SpellsLogprobs, draw: Callable[[int], None]) -> None:
        self.count = 0  # with the alternatives
        self.num_bytes = 0
        self._spell = rendering.logprobs_field
        self._draw = draw
        self._batch: list[TokenLogprob] = []
        self._text_offset = 0
        self._open_lists: dict[str, bytearray] = {}

    def add(self, logprob: TokenLogprob) -> None:
        if len(self._batch) == _LOGPROBS_PER_BATCH:
            self._encode_batch()
        self._batch.append(logprob)
        self.count += 1 + len(logprob.top_logprobs)

    def finish(self) -> Json:
        field = self._encode_batch()
        for key, encoded in self._open_lists.items():
            encoded[-1:] = b"]"
            field[key] = msgspec.Raw(memoryview(encoded))
        return field

    def _encode_batch(self) -> Json:
        batch, self._batch = self._batch, []
        field = self._spell(batch, self._text_offset)
        self._text_offset += sum(len(logprob.token) for logprob in batch)
        for key, value in field.items():
            if isinstance(value, list):
                items = encode_json(value)[1:-1] + b","
                self._draw(len(items))
                self.num_bytes += len(items)
                self._open_lists.setdefault(key, bytearray(b"[")).extend(items)
        return field


class StreamSink(TextSink):
    """Batches a choice's text, and writes its events to the client as they come."""

    __slots__ = (
        "_alarm", "_batcher", "_has_sent", "_prompt_tokens", "_started_at", "_stream", "events",
        "is_finished",
    )  # fmt: skip

    def __init__(
        self, settings: Settings, timers: Timers, stream: ClientStream, events: ChoiceEvents
    ) -> None:
        self.is_finished = False
        self.events = events
        self._stream = stream
        self._batcher = Batcher(settings.batch_size, settings.flush_interval)
        self._alarm = Alarm(timers, self._flush_if_due)
        self._has_sent = False

    def start(self, prompt_tokens: int) -> None:
        self._prompt_tokens = prompt_tokens
        self._started_at = time.monotonic()

    async def make_room(self, echo: str) -> None:
        await self._stream.make_room(echo)

    def begin(self, section: Section, now: float) -> None:
        self._has_sent = True
        self._stream.write(self._held_text() + self.events.begin(section), now)

    def feed(self, pieces: list[str], now: float) -> None:
        batcher = self._batcher
        texts = batcher.feed(pieces, now)
        if texts or not self._alarm.is_set:  # once for each write, since the alarm's cannot raise
            self._stream.check_unread()
        if texts:
            self._has_sent = True
            self._stream.write(self.events.text(texts), now)
        if batcher.held:
            self._alarm.set(batcher.due_at)

    def shortcut(self, texts: KnownTexts) -> Shortcut:
        if self._has_sent and (form := self.events.form):
            return EventShortcut(texts, self.feed, form, self._batcher, self._stream)
        return super().shortcut(texts)

    def add_logprob(self, logprob: TokenLogprob) -> None:
        self.events.logprobs.append(logprob)

    def report_progress(self, prefill: pb.Prefill) -> None:
        now = time.monotonic()
        progress = {
            "total": self._prompt_tokens,
            "cache": prefill.cached_tokens,
            "processed": prefill.processed_tokens,
            "time_ms": round((now - self._started_at) * 1000),
        }
        self._stream.write(self.events.idle({"prompt_progress": progress}), now)

    def report_move(self) -> None:
        self._stream.report_move()

    def discard(self) -> bool:
        if not self._has_sent:
            self.events.logprobs.clear()
        return not self._has_sent

    def finish(self, finish: Finish) -> None:
        self._stream.write(self._held_text() + self.events.end(finish), time.monotonic())
        self.is_finished = True

    async def interject(self, events: bytes) -> None:
        """For output that can wait for a slow client. It leaves room for the text, which cannot."""
        self._stream.write(self._held_text() + self.events.text([]) + events, time.monotonic())
        await self._stream.wait_until_read(MAX_UNREAD_BYTES // 2)

    def close(self) -> None:
        """After a failure, the client still gets the text that was held."""
        self._alarm.close()
        self._stream.write(self._held_text(), time.monotonic())

    def _held_text(self) -> bytes:
        return self.events.text(texts) if (texts := self._batcher.finish()) else b""

    def _flush_if_due(self, now: float) -> None:
        if texts := self._batcher.feed([], now):
            self._stream.write(self.events.text(texts), now)
        elif self._batcher.held:
            self._alarm.set(self._batcher.due_at)
