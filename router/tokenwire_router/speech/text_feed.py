"""Text to be spoken, which may still be being written."""

import asyncio
from collections.abc import AsyncIterator
from typing import Self

from tokenwire_router.errors import bad_request
from tokenwire_router.runtime.limits import MAX_SPEECH_CHARS
from tokenwire_router.speech.preprocess.sentences import SentenceSplitter

FLUSH = ""


class TextFeed:
    """Carries text from its writer to a narration.

    The writer adds parts of any size without waiting, and the narration reads sentences.
    """

    def __init__(self) -> None:
        self.num_chars = 0
        self._parts: list[str] = []
        self._is_closed = False
        self._changed = asyncio.Event()

    @classmethod
    def of(cls, text: str) -> Self:
        """A closed feed that holds a whole text."""
        feed = cls()
        feed.write(text)
        feed.close()
        return feed

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def write(self, text: str) -> None:
        self.num_chars += len(text)
        if self.num_chars > MAX_SPEECH_CHARS:
            raise bad_request(f"A spoken reply is limited to {MAX_SPEECH_CHARS:,} characters.")
        if text:
            self._parts.append(text)
            self._changed.set()

    def flush(self) -> None:
        """Ends the sentence here, so that it is spoken without waiting for more."""
        if not self._parts or self._parts[-1] != FLUSH:
            self._parts.append(FLUSH)
        self._changed.set()

    def close(self) -> None:
        self._is_closed = True
        self.flush()

    async def has_text(self) -> bool:
        """Whether there is any text. It waits for the first text, or for the feed to close."""
        while not (self.num_chars or self._is_closed):
            await self._wait_for_change()
        return bool(self.num_chars)

    async def sentences(self, splitter: SentenceSplitter) -> AsyncIterator[str]:
        """Yields each sentence once it is complete, and `FLUSH` at each flush and at the end."""
        num_read = 0
        while num_read < len(self._parts) or not self._is_closed:
            if num_read == len(self._parts):
                await self._wait_for_change()
                continue
            part = self._parts[num_read]
            num_read += 1
            for sentence in splitter.finish() if part == FLUSH else splitter.feed(part):
                yield sentence
            if part == FLUSH:
                yield FLUSH

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
