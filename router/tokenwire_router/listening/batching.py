"""Runs the voice detectors of all live streams in batches, at a third of the cost of each alone."""

import asyncio
from collections import deque
from typing import NamedTuple

from tokenwire_router.listening.vad import Floats, Samples, VoiceDetector, feed_together

_INTERVAL_S = 0.008
_MAX_STREAMS = 64  # in one batch, which holds up the event loop


class _Job(NamedTuple):
    detector: VoiceDetector
    samples: Samples
    result: asyncio.Future[Floats]


class DetectorBatcher:
    """Gathers the streams' frames for up to 8 ms. A lone stream, or a burst, does not wait."""

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._timer: asyncio.Handle | None = None
        self._ran_at = 0.0
        self._last_batch: tuple[VoiceDetector, ...] = ()

    def feed(self, detector: VoiceDetector, samples: Samples) -> asyncio.Future[Floats]:
        """Feeds a detector a few frames, with the next batch."""
        loop = asyncio.get_running_loop()
        self._jobs.append(job := _Job(detector, samples, loop.create_future()))
        wait_s = self._ran_at + _INTERVAL_S - loop.time()
        if wait_s > 0 and detector in self._last_batch:  # it is ahead of real time
            self._schedule(0)
        elif not self._timer:
            self._schedule(wait_s)
        return job.result

    def _schedule(self, wait_s: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(max(wait_s, 0), self._run)

    def _run(self) -> None:
        batch = [self._jobs.popleft() for _ in range(min(len(self._jobs), _MAX_STREAMS))]
        self._timer, self._ran_at = None, asyncio.get_running_loop().time()
        if self._jobs:
            self._schedule(0)
        self._last_batch, samples, results = zip(*batch, strict=True)
        for result, found in zip(results, feed_together(self._last_batch, samples), strict=True):
            if not result.cancelled():
                result.set_result(found)
