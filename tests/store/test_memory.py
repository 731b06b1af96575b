import random
import tracemalloc

import msgspec

from tokenwire_router.runtime.limits import STORED_IN_MEMORY_S
from tokenwire_router.store.base import Record
from tokenwire_router.store.memory import MemoryStore


def record(previous_id="", num_bytes=10):
    return Record(
        previous_id, b"session", b"{}", msgspec.json.encode(["x"] * (num_bytes // 4)), b"[]"
    )


async def test_a_chain_lives_as_long_as_its_newest_response():
    now = 0
    store = MemoryStore(clock=lambda: now)
    for id_ in ("first", "alone"):
        await store.save("t", id_, record(), [])
    now = STORED_IN_MEMORY_S - 1
    await store.save("t", "second", record("first"), ["first"])

    now += STORED_IN_MEMORY_S - 1
    store.remove_expired()
    assert (await store.find_chain("t", "second")).ids == ["first", "second"]
    assert not await store.find_chain("t", "alone")
    now += 1
    store.remove_expired()
    assert store.num_bytes == 0


async def test_the_largest_tenant_gives_up_its_oldest():
    store = MemoryStore(max_bytes=100_000)
    await store.save("quiet", "old", record(num_bytes=20_000), [])
    for n in range(100):
        assert await store.save("busy", str(n), record(num_bytes=5000), [])
    assert await store.save("quiet", "new", record(num_bytes=20_000), [])
    assert await store.find_chain("quiet", "old") and await store.find_chain("busy", "99")
    assert not await store.find_chain("busy", "0")


async def test_what_is_said_to_be_stored_can_be_continued_and_the_bound_holds():
    store, chance, outcomes = MemoryStore(max_bytes=30_000), random.Random(0), set()
    chains = {tenant: [[]] for tenant in "abc"}
    for n in range(3000):
        tenant = chance.choice("abc")
        needed = chance.choice([[], *chains[tenant][-3:]])
        saved = record(needed[-1] if needed else "", int(chance.expovariate(1 / 3000)))
        outcomes.add(is_stored := await store.save(tenant, str(n), saved, needed))
        chain = await store.find_chain(tenant, str(n))
        assert (chain and chain.ids) == ([*needed, str(n)] if is_stored else None)
        assert store.num_bytes <= 30_000
        chains[tenant] += [chain.ids] if chain else []
    assert outcomes == {True, False}


async def test_the_bound_is_one_of_real_memory():
    store = MemoryStore(max_bytes=1 << 20)
    tracemalloc.start()
    try:
        for n in range(4000):
            await store.save("t", f"resp_{n:024x}", record(num_bytes=n % 2 * n), [])
        assert tracemalloc.get_traced_memory()[0] <= 1 << 20
    finally:
        tracemalloc.stop()
