"""Cheap timers for flushes and heartbeats, which all share one event-loop timer."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable

from tokenwire_router.runtime.send_queue import SEND_QUEUE

# The loop's timers have a resolution of a millisecond, and may fire that much early.
_RESOLUTION_S = 0.001


class Alarm:
    """A reusable timer, which calls `callback(now)` once for each time that it is set."""

    __slots__ = ("_timers", "callback", "is_set")

    def __init__(self, timers: "Timers", callback: Callable[[float], None]) -> None:
        self._timers = timers
        self.callback: Callable[[float], None] | None = callback
        self.is_set = False

    def set(self, due_at: float) -> None:
        """Sets the alarm, unless it is set already. So the callback must check if it is early."""
        if not self.is_set:
            self.is_set = True
            self._timers.add(self, due_at)

    def close(self) -> None:
        """Cancels the alarm for good."""
        self.callback = None


class Timers:
    """The heap of alarms that are set. Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Alarm]] = []
        self._order = itertools.count()
        self._handle: asyncio.TimerHandle | None = None
        self._wake_at = math.inf

    def add(self, alarm: Alarm, due_at: float) -> None:
        heapq.heappush(self._heap, (due_at, next(self._order), alarm))
        if due_at < self._wake_at:
            self._arm(due_at)

    def _arm(self, wake_at: float) -> None:
        if self._handle:
            self._handle.cancel()
        self._wake_at = wake_at
        delay_s = max(wake_at - time.monotonic(), _RESOLUTION_S)
        self._handle = asyncio.get_running_loop().call_later(delay_s, self._fire_due)

    def _fire_due(self) -> None:
        heap, now = self._heap, time.monotonic()
        try:
            with SEND_QUEUE:
                while heap and heap[0][0] <= now:
                    alarm = heapq.heappop(heap)[2]
                    alarm.is_set = False
                    if alarm.callback:
                        alarm.callback(now)
        finally:
            self._wake_at = math.inf
            while (
                heap and not heap[0][2].callback
            ):  # most requests end before their first heartbeat
                heapq.heappop(heap)
            if heap:
                self._arm(heap[0][0])
