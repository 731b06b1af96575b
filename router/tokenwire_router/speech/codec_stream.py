"""The router's side of one stream through the codec, and of the listener who plays it."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenwire_router.speech.codec_messages import Chunk

Samples = NDArray[np.float32]

_MAX_UNREAD_CHUNKS = 2

_ids = itertools.count()


@dataclass
class Playback:
    """Estimates the buffer of a listener who plays a narration's audio as it arrives."""

    speed: float = 1
    is_live: bool = True  # False if the audio is kept until it is whole
    started_at: float | None = None  # None before the first audio
    underrun_at: float | None = None  # when its buffer runs out; None before the first audio
    num_underruns: int = 0

    def receive(self, seconds: float, now: float) -> None:
        """Adds audio to the buffer, and counts an underrun if that had run out."""
        if self.underrun_at is None:
            self.started_at = self.underrun_at = now
        self.num_underruns += now > self.underrun_at
        self.underrun_at = max(self.underrun_at, now) + seconds / self.speed

    def postpone(self, seconds: float) -> None:
        """Takes it that the listener could begin only that much later."""
        if self.started_at is not None and self.underrun_at is not None:
            self.started_at += seconds
            self.underrun_at += seconds

    def buffered_s(self, now: float) -> float:
        """How long the listener can play on with what it has."""
        return 0 if self.underrun_at is None else max(0, self.underrun_at - now)


class CodecStream:
    """One generation's codes on their way through the codec: `feed` codes, and `read` samples.

    It holds the codes that are yet to be decoded, and the audio that is yet to be read.
    """

    def __init__(
        self, conditioning: list[int], playback: Playback, on_change: Callable[[], None]
    ) -> None:
        self.id = next(_ids)
        self.playback = playback
        self.codes: list[int] = []
        self.num_taken = 0
        self.is_complete = False
        self.waiting_since = 0.0  # when it began to be played, or was last decoded
        self._conditioning = conditioning
        self._on_change = on_change
        self._audio: deque[Samples] = deque()
        self._is_decoded = False
        self._error: Exception | None = None
        self._changed = asyncio.Event()

    def feed(self, codes: list[int]) -> None:
        self.codes += codes
        self._on_change()

    def finish(self) -> None:
        self.is_complete = True
        self._on_change()

    def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._changed.set()

    async def read(self) -> Samples | None:
        """The next samples, or None at the end."""
        while not (self._audio or self._is_decoded or self._error):
            self._changed.clear()
            await self._changed.wait()
        if self._error:
            raise self._error
        if not self._audio:
            return None
        self._on_change()
        return self._audio.popleft()

    # The rest is for the codec and its scheduler.

    @property
    def is_backed_up(self) -> bool:
        """Whether its reader has fallen behind, so that decoding should pause."""
        return len(self._audio) >= _MAX_UNREAD_CHUNKS

    @property
    def wants_audio(self) -> bool:
        return not (self.is_backed_up or self._is_decoded or self._error)

    def ends_within(self, num_codes: int) -> bool:
        return self.is_complete and len(self.codes) <= num_codes

    def take(self, num_codes: int) -> Chunk:
        """Removes the next codes, for a batch."""
        is_last = self.ends_within(num_codes)
        taken, self.codes = self.codes[:num_codes], self.codes[num_codes:]
        self.num_taken += num_codes
        return Chunk(self.id, self._conditioning, taken, is_last)

    def deliver(self, chunk: Chunk, samples: Samples, sample_rate: int, now: float) -> None:
        """Queues the audio of a chunk for the reader."""
        if len(samples):
            self._audio.append(samples)
            self.playback.receive(len(samples) / sample_rate, now)
        self.waiting_since = now
        self._is_decoded = chunk.is_last
        self._changed.set()
