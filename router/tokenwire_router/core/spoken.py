"""A text model's reply, said sentence by sentence while it is still being written."""

import asyncio
from typing import TYPE_CHECKING

from tokenwire_router.core.text import TextReply
from tokenwire_router.core.writer import Finish, Relay, ReplyWriter, Usage
from tokenwire_router.speech.events import SpeechSink
from tokenwire_router.speech.text_feed import TextFeed
from tokenwire_router.text.reply.sections import CONTENT, Section

if TYPE_CHECKING:
    from tokenwire_router.speech.narration import Narration


async def speak_reply(
    reply: TextReply, narration: "Narration", writer: ReplyWriter, speech_sink: SpeechSink
) -> Usage:
    """Speaks the content of a reply with one choice. `writer` finishes after the last audio.

    A reply with no content, such as a tool call, has no speech events at all.
    """
    tap = _ContentTap(writer)
    async with asyncio.TaskGroup() as tasks:
        writing = tasks.create_task(reply.run([tap]))
        if await tap.content.has_text():
            await narration.speak(tap.content, speech_sink)
    assert tap.held_finish
    writer.finish(tap.held_finish)
    return writing.result()


class _ContentTap(Relay):
    """Copies a reply's content for speaking, and passes all but the finish on to a writer."""

    def __init__(self, writer: ReplyWriter) -> None:
        super().__init__(writer)
        self.content = TextFeed()
        self.held_finish: Finish | None = None
        self._section = CONTENT

    def begin_section(self, section: Section) -> None:
        if section.kind == "call":
            self.content.flush()  # the words before a call are said while it is being written
        self._section = section
        self._writer.begin_section(section)

    def write(self, texts: list[str], now: float) -> None:
        if self._section is CONTENT:
            self.content.write("".join(texts))
        self._writer.write(texts, now)

    def end_section(self, is_whole: bool) -> None:
        self._writer.end_section(is_whole)

    def discard(self) -> bool:
        return not self.content.num_chars and self._writer.discard()

    def rename_model(self, name: str) -> bool:
        return not self.held_finish and self._writer.rename_model(name)

    def finish(self, finish: Finish) -> None:
        self.held_finish = finish
        self.content.close()
