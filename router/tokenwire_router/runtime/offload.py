"""Keeps work that grows with a request's size off the loop that sends everyone's tokens."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tokenwire_router.errors import Failure, Kind

T = TypeVar("T")

# Tokenizing this much takes up to 2 ms. Below it, the trip to a thread costs more than it saves.
_INLINE_BYTES = 6 << 10
_HUGE_BYTES = 1 << 20


class BoundedExecutor:
    """A thread pool with a bounded queue, so that one kind of work delays no other."""

    def __init__(self, name: str, num_threads: int, max_waiting: int) -> None:
        self._name = name
        self._threads = ThreadPoolExecutor(num_threads, name)
        self._max_waiting = max_waiting
        self._num_waiting = 0

    async def run(self, work: Callable[[], T]) -> T:
        """Runs `work` on a thread, or refuses it as overload if the queue is full."""
        if self._num_waiting == self._max_waiting:
            message = f"The queue of {self._name} is at its limit of {self._max_waiting}."
            raise Failure(Kind.OVERLOADED, f"{message} Try again shortly.", code="overloaded")
        # The executor keeps a cancelled job until its turn comes, but must not keep its request.
        job = [work]
        self._num_waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, _run_job, job)
        finally:
            self._num_waiting -= 1
            job.clear()


def _run_job(job: list[Callable[[], T]]) -> T:
    return job.pop()()


_large = BoundedExecutor("large requests", num_threads=2, max_waiting=4096)
# One at a time, which bounds the memory that they take while they are worked on.
_huge = BoundedExecutor("huge requests", num_threads=1, max_waiting=256)


async def offload(num_bytes: int, work: Callable[[], T]) -> T:
    """Runs `work` on a thread, or at once if its input of `num_bytes` is small."""
    if num_bytes <= _INLINE_BYTES:
        return work()
    return await (_large if num_bytes <= _HUGE_BYTES else _huge).run(work)
