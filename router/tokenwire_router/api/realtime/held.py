"""Keeps a response from its client until the turn that it answers is confirmed."""

import asyncio
from collections.abc import Callable
from functools import partial

from tokenwire_router.core.writer import Finish, ReplyWriter
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.text.reply.sections import Section


class Hold:
    """Puts off all that a response does to its client and its conversation, until it is released.

    Whatever is put off then happens in its order, so a response that was held differs in no event
    from one that was not. One that is never released leaves no trace.
    """

    def __init__(self) -> None:
        self.calls: list[Callable[[], None]] = []
        self._released = asyncio.Event()
        self._is_stopped = False

    @property
    def is_released(self) -> bool:
        return self._released.is_set()

    def defer(self, call: Callable[[], None]) -> None:
        if self._is_stopped:
            return
        if self.is_released:
            call()
        else:
            self.calls.append(call)

    async def wait(self) -> None:
        await self._released.wait()

    def release(self) -> None:
        self._released.set()
        for call in self.calls:
            call()
        self.calls.clear()

    def stop(self) -> None:
        """Lets nothing more through. A cancelled task would go on writing until its next turn."""
        self._is_stopped = True
        self.calls.clear()


class HeldWriter(ReplyWriter):
    """Passes a reply to a writer through a hold."""

    def __init__(self, hold: Hold, writer: ReplyWriter) -> None:
        self._hold = hold
        self._writer = writer

    def begin_section(self, section: Section) -> None:
        self._hold.defer(partial(self._writer.begin_section, section))

    def write(self, texts: list[str], now: float) -> None:
        self._hold.defer(partial(self._writer.write, texts[:], now))

    def end_section(self, is_whole: bool) -> None:
        self._hold.defer(partial(self._writer.end_section, is_whole))

    def finish(self, finish: Finish) -> None:
        self._hold.defer(partial(self._writer.finish, finish))

    def discard(self) -> bool:
        return not self._hold.calls and self._writer.discard()


class HeldSpeech(SpeechSink):
    """Passes a narration to a sink through a hold, which lets it get as far as its first audio."""

    def __init__(self, hold: Hold, sink: SpeechSink) -> None:
        self._hold = hold
        self._sink = sink

    async def wait_for_listener(self) -> None:
        await self._hold.wait()

    def begin_segment(self, text: str, start_s: float) -> None:
        self._hold.defer(partial(self._sink.begin_segment, text, start_s))

    async def write_audio(self, data: bytes) -> None:
        await self._hold.wait()
        await self._sink.write_audio(data)

    def end_segment(self, segment: SpokenSegment) -> None:
        self._hold.defer(partial(self._sink.end_segment, segment))
