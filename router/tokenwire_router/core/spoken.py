"""A text model's reply, said sentence by sentence while it is still being written."""

import asyncio
from typing import TYPE_CHECKING

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.events import Finish, TextSink, Usage
from tokenwire_router.core.text import TextReply
from tokenwire_router.speech.events import SpeechSink
from tokenwire_router.speech.text_feed import TextFeed
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import CONTENT, Section

if TYPE_CHECKING:
    from tokenwire_router.speech.narration import Narration


async def speak_reply(
    reply: TextReply, narration: "Narration", text_sink: TextSink, speech_sink: SpeechSink
) -> Usage:
    """Speaks the content of a reply with one choice. `text_sink` finishes after the last audio.

    A reply with no content, such as a tool call, has no speech events at all.
    """
    tap = _ContentTap(text_sink)
    async with asyncio.TaskGroup() as tasks:
        writing = tasks.create_task(reply.run([tap]))
        if await tap.content.has_text():
            await narration.speak(tap.content, speech_sink)
    assert tap.held_finish
    text_sink.finish(tap.held_finish)
    return writing.result()


class _ContentTap(TextSink):
    """Passes all on to a sink but the finish, and copies the content for speaking."""

    def __init__(self, sink: TextSink) -> None:
        self.content = TextFeed()
        self.held_finish: Finish | None = None
        self._sink = sink
        self._section = CONTENT

    def start(self, prompt_tokens: int) -> None:
        self._sink.start(prompt_tokens)

    def begin(self, section: Section, now: float) -> None:
        if section.kind == "call":
            self.content.flush()  # the words before a call are said while it is being written
        self._section = section
        self._sink.begin(section, now)

    def feed(self, pieces: list[str], now: float) -> None:
        if self._section is CONTENT:
            self.content.write("".join(pieces))
        self._sink.feed(pieces, now)

    def add_logprob(self, logprob: TokenLogprob) -> None:
        self._sink.add_logprob(logprob)

    def report_progress(self, prefill: pb.Prefill) -> None:
        self._sink.report_progress(prefill)

    def report_move(self) -> None:
        self._sink.report_move()

    def discard(self) -> bool:
        if self.content.num_chars or not self._sink.discard():
            return False
        self._section = CONTENT
        return True

    def finish(self, finish: Finish) -> None:
        self.held_finish = finish
        self.content.close()
