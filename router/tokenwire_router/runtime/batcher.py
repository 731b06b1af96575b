"""Decides how long text is held, so that a fast stream or a busy router costs fewer writes."""

from typing import Protocol

from tokenwire_router.runtime.timers import Alarm, Timers

_SHORTEST_INTERVAL_S = 0.016
_LONGEST_INTERVAL_S = 0.05
_WRITES_PER_S = 5000  # that all streams together may take, before the interval rises


class Stream(Protocol):
    """What holds text for one client."""

    def flush_held(self, now: float) -> None:
        """Writes what it holds. It must not raise, since the timer is shared."""


class Batcher:
    """The rules by which all streams join texts into events, and the one timer that flushes them.

    With no `fixed_interval_s`, the interval rises with the number of streams.
    """

    def __init__(self, timers: Timers, batch_size: int, fixed_interval_s: float | None) -> None:
        self.batch_size = batch_size
        self._fixed_interval_s = fixed_interval_s
        self._alarm = Alarm(timers, self._flush_all)
        self._streams: set[Stream] = set()
        self._holding: dict[Stream, None] = {}  # in order
        self._adapt()

    def add(self, stream: Stream) -> None:
        self._streams.add(stream)
        self._adapt()

    def remove(self, stream: Stream) -> None:
        self._streams.remove(stream)
        self._holding.pop(stream, None)
        self._adapt()

    def join(self, texts: list[str]) -> list[str]:
        """The text of each event, given that of each token."""
        if len(texts) <= (size := self.batch_size):
            return ["".join(texts)]
        return ["".join(texts[start : start + size]) for start in range(0, len(texts), size)]

    def hold(self, stream: Stream, due_at: float) -> None:
        """Flushes `stream` at `due_at`, or together with those that hold text already."""
        self._holding[stream] = None
        self._alarm.set(due_at)

    def _flush_all(self, now: float) -> None:
        holding, self._holding = self._holding, {}
        for stream in holding:
            stream.flush_held(now)

    def _adapt(self) -> None:
        wanted_s = len(self._streams) / _WRITES_PER_S
        adapted_s = min(max(wanted_s, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)
        self.interval_s = adapted_s if self._fixed_interval_s is None else self._fixed_interval_s
