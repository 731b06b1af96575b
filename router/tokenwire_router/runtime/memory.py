"""Gives freed memory back to the system."""

import asyncio
import ctypes
import gc
import mmap
import sys
import time
from collections.abc import Callable
from pathlib import Path

_MAX_SPARE_BYTES = 40 << 20
_SOON_S = 1
_LATER_S = 30
_MAX_UNCOLLECTED_BYTES = 8 << 20
_BUSY_COLLECTION_S = 60
_MANY_OBJECTS = 1000

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The range within which glibc would move its threshold by itself.
_LOWEST_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD = 128 << 10, 32 << 20

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_malloc_trim, _mallopt = getattr(_libc, "malloc_trim", None), getattr(_libc, "mallopt", None)


def return_freed_memory() -> None:
    """Trims glibc's heaps, which otherwise keep freed memory. It blocks, but releases the GIL."""
    if _malloc_trim:
        _malloc_trim(0)


def map_large_buffers(is_on: bool) -> None:
    """Has new buffers mapped one by one, which is slower, but returns each as soon as it is freed.

    In a heap, a parsed body leaves a hole that its text, made on another thread, cannot fill. A
    burst would then take twice the memory that the budget counts.
    """
    if _mallopt:
        threshold = _LOWEST_MMAP_THRESHOLD if is_on else _HIGHEST_MMAP_THRESHOLD
        _mallopt(_M_MMAP_THRESHOLD, threshold)
        _mallopt(_M_TRIM_THRESHOLD, 2 * threshold)


async def keep_collecting(is_idle: Callable[[], bool]) -> None:
    """Collects garbage once memory has grown: when the router is idle, or else once a minute.

    Python counts objects, so it would keep the few but large cycles of h2 and PyAV for days.
    """
    idle_bytes, collected_at = _resident_bytes(), time.monotonic()
    while True:
        await asyncio.sleep(_SOON_S)
        idle_bytes = min(idle_bytes, resident_bytes := _resident_bytes())
        was_idle, is_overdue = is_idle(), time.monotonic() > collected_at + _BUSY_COLLECTION_S
        if resident_bytes > idle_bytes + _MAX_UNCOLLECTED_BYTES and (was_idle or is_overdue):
            if gc.collect() > _MANY_OBJECTS:
                await asyncio.to_thread(return_freed_memory)
            idle_bytes = _resident_bytes() if was_idle else idle_bytes
            collected_at = time.monotonic()


class HeapTrimmer:
    """Returns a load's memory when the load shrinks: soon if it took much, and otherwise later.

    An agent's next turn reuses what is kept meanwhile. Faulting those pages in again would cost
    nearly as much as all the turn's work.
    """

    def __init__(self) -> None:
        self._resident_bytes_before = 0  # as the first load since the last trim began
        self._num_trims_due = 0
        self._later: asyncio.TimerHandle | None = None

    def on_load_begin(self) -> None:
        self._resident_bytes_before = self._resident_bytes_before or _resident_bytes()

    def on_load_shrink(self) -> None:
        loop, before = asyncio.get_running_loop(), self._resident_bytes_before
        if before and 0 < _resident_bytes() < before + _MAX_SPARE_BYTES:
            self._later = self._later or loop.call_later(_LATER_S, self._trim)
            return
        if not self._num_trims_due:
            loop.call_later(_SOON_S, self._trim_while_due)
        self._num_trims_due = 2  # one that is already due may come before these bytes are freed

    def _trim_while_due(self) -> None:
        self._trim()
        self._num_trims_due -= 1
        if self._num_trims_due:
            asyncio.get_running_loop().call_later(_SOON_S, self._trim_while_due)

    def _trim(self) -> None:
        if self._later:
            self._later.cancel()
        self._later, self._resident_bytes_before = None, 0
        asyncio.get_running_loop().run_in_executor(None, return_freed_memory)


def _resident_bytes() -> int:
    """The process's resident size, or 0 where that is unknown, as when no file can be opened."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
