"""Spells the core's events as those of a response's output items."""

from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.history import History
from tokenwire_router.api.realtime.items import Item
from tokenwire_router.api.realtime.options import Options
from tokenwire_router.api.realtime.timeline import Timeline
from tokenwire_router.core.events import Finish, TextSink
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.text.reply.sections import CONTENT, Section
from tokenwire_router.typedefs import Json

# Whole samples in every format, and far below the megabyte that clients take in one frame.
_MAX_DELTA_BYTES = 48_000


class Output(TextSink):
    """All content makes one message, and each call is an item too.

    Items end together with the response. So a client acts on no call until the words before it
    have been sent, and on none at all if it cancels.
    """

    def __init__(
        self, socket: EventSocket, response_id: str, options: Options, history: History | None
    ) -> None:
        self.items: list[Item] = []
        self.ending: Finish | None = None
        self._socket = socket
        self._response_id = response_id
        self._options = options
        self._history = history
        self._previous = history.items[-1] if history and history.items else None
        self._message: Item | None = None
        self._call: Item | None = None  # the one being written
        self._places: dict[Item, Json] = {}
        # A forced call cannot be resumed at another worker, only begun again, so it is sent whole.
        self._held: list[Section | str] | None = [] if options.forces_call else None

    @property
    def message(self) -> Item:
        if not self._message:
            options = self._options
            timeline = Timeline(options.audio.output.speed) if options.is_spoken else None
            self._message = self._open(Item("message", timeline=timeline), content_index=0)
            self.send("content_part.added", self._message, part=_part(self._message))
        return self._message

    def begin(self, section: Section, now: float) -> None:
        if self._held is not None:
            self._held.append(section)
        elif section is CONTENT:
            self._call = None
        else:
            call = Item("function_call", call_id=section.call_id, name=section.name)
            self._call = self._open(call, call_id=call.call_id)

    def feed(self, pieces: list[str], now: float) -> None:
        if self._held is not None:
            self._held += pieces
        elif text := "".join(pieces):
            item = self._call or self.message
            item.write(text)
            self.send(f"{_stem(item)}.delta", item, delta=text)

    def discard(self) -> bool:
        if self._held:
            self._held.clear()
        return not self.items

    def finish(self, finish: Finish) -> None:
        self.ending = finish
        held, self._held = self._held or [], None
        for event in held:
            if isinstance(event, str):
                self.feed([event], 0)
            else:
                self.begin(event, 0)

    def close(self) -> None:
        for item in self.items:
            item.status = "completed" if self._is_whole(item) else "incomplete"
            if item.kind == "message":
                self._close_content(item)
            elif item.status == "completed":  # some clients run a call at this event
                self.send(f"{_stem(item)}.done", item, name=item.name, arguments=item.written)
            self._send_item("done", item)
            if self._history:
                self._history.announce("done", item)

    def send(self, kind: str, item: Item, **fields: object) -> None:
        self._socket.send(f"response.{kind}", **self._places[item], **fields)

    def _is_whole(self, item: Item) -> bool:
        if not self.ending:
            return False
        if item.kind == "function_call":
            return not (item is self._call and self.ending.has_cut_call)
        return self.ending.reason != "length" or bool(self._call)

    def _open(self, item: Item, **place: object) -> Item:
        ids = {"response_id": self._response_id, "item_id": item.id}
        self._places[item] = ids | {"output_index": len(self.items)} | place
        self.items.append(item)
        self._send_item("added", item)
        if history := self._history:
            # It goes after what it answers, and before what the client has added since.
            is_there = self._previous in history.items
            previous_id = self._previous.id if self._previous and is_there else None
            history.insert(history.place_after(previous_id), item)
            self._previous = item
        return item

    def _close_content(self, item: Item) -> None:
        if item.timeline:
            self.send("output_audio.done", item)
            self.send(f"{_stem(item)}.done", item, transcript=item.written)
        else:
            self.send(f"{_stem(item)}.done", item, text=item.written)
        self.send("content_part.done", item, part=_part(item))

    def _send_item(self, step: str, item: Item) -> None:
        self._socket.send(
            f"response.output_item.{step}",
            response_id=self._response_id,
            output_index=self._places[item]["output_index"],
            item=item.to_json(),
        )


class AudioDeltas(SpeechSink):
    """Sends the audio of an output's message, and notes where its sentences lie."""

    def __init__(self, socket: EventSocket, output: Output, bytes_per_second: int) -> None:
        self._socket = socket
        self._output = output
        self._bytes_per_second = bytes_per_second

    @property
    def _timeline(self) -> Timeline:
        assert self._output.message.timeline
        return self._output.message.timeline

    def begin_segment(self, text: str, start_s: float) -> None:
        self._timeline.begin(text, start_s)

    async def write_audio(self, data: bytes) -> None:
        for start in range(0, len(data), _MAX_DELTA_BYTES):
            delta = data[start : start + _MAX_DELTA_BYTES]
            self._output.send("output_audio.delta", self._output.message, delta=delta)
            self._timeline.sent_s += len(delta) / self._bytes_per_second
            await self._socket.wait_until_sent()  # so that a cancel finds no audio queued

    def end_segment(self, segment: SpokenSegment) -> None:
        self._timeline.end(segment)


def _stem(item: Item) -> str:
    if item.kind == "function_call":
        return "function_call_arguments"
    return "output_audio_transcript" if item.timeline else "output_text"


def _part(message: Item) -> Json:
    if message.timeline:
        return {"type": "audio", "transcript": message.written}
    return {"type": "text", "text": message.written}
