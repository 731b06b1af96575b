"""Detects speech that is stuck, in a cycle of codes or in silence, before it is heard.

Each filter holds back only the run that it suspects, and lets that go if the run ends in time. What
passes does not depend on how the input is grouped.
"""

from collections import deque

import numpy as np

from tokenwire_router.speech.codec_stream import Samples

STUCK_S = 2.5  # longer than any pause within a sentence

_LONGEST_CYCLE_S = 0.5
_QUIET = 0.01  # a peak of -40 dBFS
# The gaps between words pass at once. Held back, they would let a live player run dry.
_WORD_GAP_S = 0.3


class RepetitionFilter:
    """Holds back frames of codes that repeat in a cycle, and is stuck after `STUCK_S` of them."""

    def __init__(self, codes_per_second: float, codes_per_frame: int) -> None:
        self.is_stuck = False
        self.num_passed = 0
        self._codes_per_frame = codes_per_frame
        self._limit = STUCK_S * codes_per_second
        longest = int(_LONGEST_CYCLE_S * codes_per_second / codes_per_frame)
        self._recent: deque[list[int]] = deque([[]] * longest, longest)  # the newest first
        self._runs = [0] * longest  # for each length of cycle, how many frames have kept to it
        self._held: list[int] = []

    def feed(self, codes: list[int]) -> list[int]:
        """Takes whole frames, and gives the codes that may be decoded now."""
        size = self._codes_per_frame
        for start in range(0, len(codes), size):
            if self.is_stuck:
                break
            frame = codes[start : start + size]
            pairs = zip(self._runs, self._recent, strict=True)
            self._runs = [run + 1 if earlier == frame else 0 for run, earlier in pairs]
            self._recent.appendleft(frame)
            self._held += frame
            self.is_stuck = max(self._runs) * size >= self._limit
        return self._release(len(self._held) - max(self._runs) * size)

    def finish(self) -> list[int]:
        return self._release(0 if self.is_stuck else len(self._held))

    def _release(self, count: int) -> list[int]:
        passed, self._held = self._held[:count], self._held[count:]
        self.num_passed += count
        return passed


class SilenceFilter:
    """Holds back all but the start of a silence, and is stuck after `STUCK_S` of it."""

    def __init__(self, sample_rate: int) -> None:
        self.is_stuck = False
        self.sound_s = 0.0  # where the last sound that has passed ends
        self._sample_rate = sample_rate
        self._num_passed = 0
        self._sound_end = 0
        self._held: Samples = np.zeros(0, np.float32)

    def feed(self, samples: Samples) -> Samples:
        """Gives the samples that may be played now. It must not be called once it is stuck."""
        start = self._num_passed + len(self._held)
        sounds = start + np.flatnonzero(np.abs(samples) > _QUIET)
        silence_starts = np.append(self._sound_end, sounds + 1)
        silence_ends = np.append(sounds, start + len(samples))
        too_long = np.flatnonzero(silence_ends - silence_starts >= STUCK_S * self._sample_rate)
        self.is_stuck = bool(len(too_long))
        self._sound_end = int(silence_starts[too_long[0] if self.is_stuck else -1])
        self.sound_s = self._sound_end / self._sample_rate

        pending = np.concatenate([self._held, samples])
        count = self._sound_end + round(_WORD_GAP_S * self._sample_rate) - self._num_passed
        passed, self._held = pending[:count], pending[count:]
        self._num_passed += len(passed)
        return passed

    def finish(self) -> Samples:
        return self._held[:0] if self.is_stuck else self._held
