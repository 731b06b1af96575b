"""Keeps work that grows with a request's size off the loop that sends everyone's tokens.

A chat template may take far longer than its input suggests. It calls `checkpoint` as it runs, and
work that proves too slow for its place starts again in one where it delays less.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from tokenwire_router.errors import bad_request
from tokenwire_router.runtime.fair_semaphore import FairSemaphore
from tokenwire_router.runtime.limits import MAX_TEMPLATE_CPU_S, QUICK_TEMPLATE_CPU_S

T = TypeVar("T")

# Tokenizing this much takes up to 2 ms. Below it, the trip to a thread costs more than it saves.
_INLINE_BYTES = 6 << 10
_INLINE_CPU_S = 0.005
_HUGE_BYTES = 1 << 20
_PAUSE_S = 1e-5
_CPU_S_PER_PAUSE = 0.0005

_this_thread = threading.local()


class _Stopped(BaseException):
    """Unwinds work from a checkpoint, past the handlers that catch whatever a template raises."""


class _Job(Generic[T]):
    """One attempt at some work, with the CPU time that it may take from its first checkpoint."""

    __slots__ = ("_max_cpu_s", "_pause_after_s", "_started_at", "work")

    def __init__(self, work: Callable[[], T], max_cpu_s: float) -> None:
        self.work: Callable[[], T] | None = work  # None once nobody waits for it
        self._max_cpu_s = max_cpu_s
        self._pause_after_s = _INLINE_CPU_S
        self._started_at: float | None = None

    def run(self) -> T:
        if not (work := self.work):
            raise _Stopped
        _this_thread.job = self
        try:
            return work()
        finally:
            _this_thread.job = None

    def check(self) -> None:
        if self._started_at is None:
            self._started_at = time.thread_time()
        elif not self.work or (spent_s := time.thread_time() - self._started_at) > self._max_cpu_s:
            raise _Stopped
        elif spent_s > self._pause_after_s:
            self._pause_after_s = spent_s + _CPU_S_PER_PAUSE
            time.sleep(_PAUSE_S)  # or the loop would wait 5 ms for the GIL after each system call


def checkpoint() -> None:
    """Stops the offloaded work that calls it, if that is out of time or its client has left."""
    if job := getattr(_this_thread, "job", None):
        job.check()


class BoundedExecutor:
    """Threads with a bounded queue in which tenants take turns, for one kind of work."""

    def __init__(self, name: str, num_threads: int, max_waiting: int) -> None:
        self._threads = ThreadPoolExecutor(num_threads, name)
        self._places = FairSemaphore(name, num_threads, max_waiting)

    async def run(self, work: Callable[[], T], tenant: str, max_cpu_s: float = math.inf) -> T:
        """Runs `work` on a thread, or refuses it as overload if the queue is full."""
        async with self._places.place_for(tenant):
            job = _Job(work, max_cpu_s)
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, job.run)
            finally:
                job.work = None


_large = BoundedExecutor("large requests", num_threads=2, max_waiting=4096)
# One at a time, which bounds the memory that they take while they are worked on.
_huge = BoundedExecutor("huge requests", num_threads=1, max_waiting=256)
_slow = BoundedExecutor("slow templates", num_threads=1, max_waiting=64)


async def offload(num_bytes: int, work: Callable[[], T], tenant: str) -> T:
    """Runs `work` on a thread, or at once if its input of `num_bytes` is small.

    Work that renders a template may be stopped and run again, so it must change nothing.
    """
    if num_bytes <= _INLINE_BYTES:
        try:
            return _Job(work, _INLINE_CPU_S).run()
        except _Stopped:
            pass
    usual = _large if num_bytes <= _HUGE_BYTES else _huge
    for executor, max_cpu_s in (usual, QUICK_TEMPLATE_CPU_S), (_slow, MAX_TEMPLATE_CPU_S):
        try:
            return await executor.run(work, tenant, max_cpu_s)
        except _Stopped:
            continue
    message = (
        f"The model's chat template takes more than the limit of {MAX_TEMPLATE_CPU_S:g} s of CPU "
        "time on this conversation. Send fewer messages or tool calls."
    )
    raise bad_request(message, "messages")
