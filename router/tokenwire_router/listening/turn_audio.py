"""The audio of a live turn so far, with the voice detector's verdict on each frame."""

from typing import NamedTuple

import numpy as np

from tokenwire_router.listening.turns import FRAME_MS
from tokenwire_router.listening.vad import FRAME_SAMPLES, SAMPLE_RATE, Floats, Samples

_FRAME_BYTES = 2 * FRAME_SAMPLES
BYTES_PER_MS = _FRAME_BYTES // FRAME_MS
_MAX_FRAMES_AT_ONCE = 8


class Clip(NamedTuple):
    """Audio to transcribe, with each frame's probability of speech if those are known."""

    samples: Samples
    probabilities: Floats | None

    @property
    def duration_s(self) -> float:
        return len(self.samples) / SAMPLE_RATE


class TurnAudio:
    """A buffer of 16 kHz PCM, whose frames are judged in order. Times count from the first."""

    def __init__(self) -> None:
        self._pcm = bytearray()
        self._probabilities: list[float] = []
        self._num_dropped_bytes = 0

    @property
    def num_bytes(self) -> int:
        return len(self._pcm)

    @property
    def num_judged(self) -> int:
        return len(self._probabilities)

    @property
    def duration_ms(self) -> int:
        return self.end_ms - self.start_ms

    @property
    def start_ms(self) -> int:
        return self._num_dropped_bytes // BYTES_PER_MS

    @property
    def judged_ms(self) -> int:
        return self.start_ms + self.num_judged * FRAME_MS

    @property
    def end_ms(self) -> int:
        return (self._num_dropped_bytes + len(self._pcm)) // BYTES_PER_MS

    def append(self, pcm: bytes) -> None:
        self._pcm += pcm

    def next_frames(self) -> Samples | None:
        """The next few whole frames that are yet to be judged, if there are any."""
        first = self.num_judged
        last = min(len(self._pcm) // _FRAME_BYTES, first + _MAX_FRAMES_AT_ONCE)
        return self._samples(first, last) if last > first else None

    def judge(self, probability: float) -> None:
        self._probabilities.append(probability)

    def highest_probability(self, frames: slice) -> float:
        return max(self._probabilities[frames])

    def forget_verdicts(self) -> None:
        self._probabilities.clear()

    def first(self, num_frames: int) -> Clip:
        probabilities = np.array(self._probabilities[:num_frames], np.float32)
        return Clip(self._samples(0, num_frames), probabilities)

    def whole(self) -> Clip:
        return Clip(np.frombuffer(bytes(self._pcm), "<i2"), None)

    def drop_first(self, num_frames: int) -> None:
        del self._pcm[: num_frames * _FRAME_BYTES], self._probabilities[:num_frames]
        self._num_dropped_bytes += num_frames * _FRAME_BYTES

    def keep_last(self, duration_ms: int) -> None:
        """Drops the judged frames that ended longer ago than that."""
        self.drop_first(max(0, (self.num_judged * FRAME_MS - duration_ms) // FRAME_MS))

    def clear(self) -> None:
        self._num_dropped_bytes += len(self._pcm)
        self._pcm, self._probabilities = bytearray(), []

    def _samples(self, first: int, last: int) -> Samples:
        return np.frombuffer(self._pcm[first * _FRAME_BYTES : last * _FRAME_BYTES], "<i2")
