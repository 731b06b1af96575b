"""Writes a reply as the output items of a Realtime response, with their text and their audio."""

import time

from tokenwire_router.api.items import Events
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.history import History
from tokenwire_router.api.realtime.items import FunctionCall, Item, Message
from tokenwire_router.api.realtime.options import Options
from tokenwire_router.api.realtime.timeline import Timeline
from tokenwire_router.core.writer import Finish, ReplyWriter
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.text.reply.sections import CONTENT, Section
from tokenwire_router.typedefs import Json

# Whole samples in every format, and far below the megabyte that clients take in one frame.
_MAX_DELTA_BYTES = 48_000


class ItemWriter(ReplyWriter):
    """Sends a reply as items: one message for all its content, and an item for each call.

    The items are closed together, with the response. So a client acts on no call until the words
    before it have been sent, and on none at all if it cancels. `history` gets the items too,
    after `previous`.
    """

    def __init__(
        self,
        socket: EventSocket,
        response_id: str,
        options: Options,
        history: History | None,
        previous: Item | None,
    ) -> None:
        self.items: list[Item] = []
        self.ending: Finish | None = None
        self._socket = socket
        self._response_id = response_id
        self._options = options
        self._history = history
        self._previous = previous
        self._message: Message | None = None
        self._call: FunctionCall | None = None  # while the open section is a call
        self._cut_item: Item | None = None
        self._addresses: dict[Item, Json] = {}

    @property
    def message(self) -> Message:
        """The message, which is opened by its first text or audio."""
        if not self._message:
            options = self._options
            timeline = Timeline(options.audio.output.speed) if options.is_spoken else None
            self._message = Message(timeline=timeline)
            self._open(self._message)
        return self._message

    def begin_section(self, section: Section) -> None:
        self._call = None if section is CONTENT else FunctionCall(section.call_id, section.name)
        if self._call:
            self._open(self._call)

    def write(self, texts: list[str], now: float) -> None:
        item, text = self._call or self.message, "".join(texts)
        item.write(text)
        self.send_delta(item.event_stem, item, text)

    def end_section(self, is_whole: bool) -> None:
        if not is_whole:
            self._cut_item = self._call or self._message

    def finish(self, finish: Finish) -> None:
        self.ending = finish

    def discard(self) -> bool:
        return not self.items

    def close(self) -> None:
        """Closes the items. None is whole if the reply failed or was cancelled."""
        for index, item in enumerate(self.items):
            item.end(is_whole=bool(self.ending) and item is not self._cut_item)
            self._send(item.closing_events(index))
            if self._history:
                self._history.announce("done", item)

    def send_delta(self, event_stem: str, item: Item, delta: str | bytes) -> None:
        self._socket.send(f"{event_stem}.delta", **self._addresses[item], delta=delta)

    def _open(self, item: Item) -> None:
        index = len(self.items)
        self.items.append(item)
        self._addresses[item] = {"response_id": self._response_id, **item.address(index)}
        added, *others = item.opening_events(index)
        self._send([added])
        if history := self._history:
            # It goes after what it answers, and before what the client has added since.
            is_there = self._previous in history.items
            previous_id = self._previous.id if self._previous and is_there else None
            history.insert(history.place_after(previous_id), item)
            self._previous = item
        self._send(others)

    def _send(self, events: Events) -> None:
        for kind, fields in events:
            self._socket.send(kind, response_id=self._response_id, **fields)


class AudioDeltas(SpeechSink):
    """Sends the audio of a writer's message, and notes where its sentences lie."""

    def __init__(self, socket: EventSocket, writer: ItemWriter, bytes_per_second: int) -> None:
        self._socket = socket
        self._writer = writer
        self._bytes_per_second = bytes_per_second
        self.played_at = 0.0  # when a client that plays the audio as it arrives is done

    @property
    def _timeline(self) -> Timeline:
        assert self._writer.message.timeline
        return self._writer.message.timeline

    def begin_segment(self, text: str, start_s: float) -> None:
        self._timeline.begin(text, start_s)

    async def write_audio(self, data: bytes) -> None:
        for start in range(0, len(data), _MAX_DELTA_BYTES):
            delta = data[start : start + _MAX_DELTA_BYTES]
            self._writer.send_delta("response.output_audio", self._writer.message, delta)
            seconds = len(delta) / self._bytes_per_second
            self._timeline.sent_s += seconds
            self.played_at = max(self.played_at, time.monotonic()) + seconds
            await self._socket.wait_until_sent()  # so that a cancel finds no audio queued

    def end_segment(self, segment: SpokenSegment) -> None:
        self._timeline.end(segment)
