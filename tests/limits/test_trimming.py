"""When the router gives a load's memory back to the system."""

import asyncio
import gc
import mmap
import sys
import weakref

import pytest

from tokenwire_router.runtime import memory
from tokenwire_router.runtime.budget import Backlog, ByteBudget

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only glibc's heaps are trimmed")


@pytest.mark.parametrize(
    ("resident_mib", "later_s", "num_trims"), [(20, 60, 0), (20, 0, 1), (100, 60, 2)]
)
def test_a_large_load_is_trimmed_soon_and_a_turn_later(
    monkeypatch, resident_mib, later_s, num_trims
):
    trims = []
    monkeypatch.setattr(memory, "return_freed_memory", lambda: trims.append(None))
    monkeypatch.setattr(memory, "_SOON_S", 0)
    monkeypatch.setattr(memory, "_LATER_S", later_s)

    async def carry_load():
        held = Backlog(ByteBudget(), "", pytest.fail)
        held.resize(10 << 20)
        with mmap.mmap(-1, resident_mib << 20) as pages:
            pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)
            held.close()
        for _ in range(10):
            await asyncio.sleep(0.001)

    asyncio.run(carry_load())
    assert len(trims) == num_trims


@pytest.mark.parametrize(
    ("garbage_mib", "is_idle", "busy_s", "is_freed"),
    [(20, True, 60, True), (20, False, 0, True), (20, False, 60, False), (1, True, 0, False)],
)
def test_large_cycles_are_collected_when_idle_or_overdue(
    monkeypatch, request, garbage_mib, is_idle, busy_s, is_freed
):
    monkeypatch.setattr(memory, "_SOON_S", 0)
    monkeypatch.setattr(memory, "_BUSY_COLLECTION_S", busy_s)
    gc.disable()
    request.addfinalizer(gc.enable)

    async def leave_a_cycle():
        collecting = asyncio.create_task(memory.keep_collecting(lambda: is_idle))
        await asyncio.sleep(0)
        pages = mmap.mmap(-1, garbage_mib << 20)
        pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)
        cycle, left = [pages], weakref.ref(pages)
        cycle.append(cycle)
        del cycle, pages
        for _ in range(10):
            await asyncio.sleep(0.001)
        collecting.cancel()
        return left() is None

    assert asyncio.run(leave_a_cycle()) == is_freed
