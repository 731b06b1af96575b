"""Tells the workers that are far slower than their peers. Nothing here does any I/O."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol, TypeVar

_NUM_GAPS = 15  # so many that the few steps which read a long prompt do not count
# A full batch makes a step a few times as long, and a step of some milliseconds harms nobody.
_SLOW_FACTOR = 10
_NEVER_SLOW_S = 0.05
TRIAL_AFTER_S = 5


class Pace:
    """The time between a worker's latest steps with tokens."""

    __slots__ = ("_gaps", "measured_at")

    def __init__(self) -> None:
        self.measured_at = 0.0
        self._gaps: deque[float] = deque(maxlen=_NUM_GAPS)

    def observe(self, gap_s: float, now: float) -> None:
        self._gaps.append(gap_s)
        self.measured_at = now

    @property
    def step_s(self) -> float:
        """The median, or 0 before the first."""
        return sorted(self._gaps)[len(self._gaps) // 2] if self._gaps else 0


class Worker(Protocol):
    """What this needs to know of a link."""

    pace: Pace

    @property
    def num_requests(self) -> int: ...


W = TypeVar("W", bound=Worker)


def without_slow(workers: Sequence[W], now: float) -> Sequence[W]:
    """Leaves out the slow workers. One that has rested may show, by a request, that it is well."""
    if len(workers) < 2:
        return workers
    steps_s = [worker.pace.step_s for worker in workers]
    limit_s = max(_SLOW_FACTOR * min(filter(None, steps_s), default=0), _NEVER_SLOW_S)
    return [
        worker
        for worker, step_s in zip(workers, steps_s, strict=True)
        if step_s <= limit_s
        or (not worker.num_requests and now - worker.pace.measured_at > TRIAL_AFTER_S)
    ]
