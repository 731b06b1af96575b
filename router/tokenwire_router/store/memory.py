"""Keeps responses in the router's own memory."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence

import msgspec

from tokenwire_router.runtime.limits import MAX_STORED_BYTES, STORED_IN_MEMORY_S
from tokenwire_router.store.base import Chain, Part, Record, Reserve

_BYTES_PER_ENTRY = 600  # for its objects, and its place in the dict
_SWEEP_INTERVAL_S = 10


class _Entry(msgspec.Struct, gc=False):
    record: Record
    num_bytes: int
    expires_at: float


class MemoryStore:
    """A `ResponseStore` of bounded size. When it is full, the largest tenant loses its oldest."""

    def __init__(
        self, max_bytes: int = MAX_STORED_BYTES, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.num_bytes = 0
        self._max_bytes = max_bytes
        self._clock = clock
        self._entries: dict[str, OrderedDict[str, _Entry]] = {}  # each tenant's, as they expire
        self._bytes_by_tenant: dict[str, int] = {}

    async def save(self, tenant: str, id_: str, record: Record, needed: Sequence[str]) -> bool:
        entries = self._entries.get(tenant) or OrderedDict()
        num_bytes = len(record.head) + len(record.input) + len(record.output) + _BYTES_PER_ENTRY
        if num_bytes > self._max_bytes or not all(map(entries.__contains__, needed)):
            return False
        expires_at = self._clock() + STORED_IN_MEMORY_S
        for earlier in needed:
            entries[earlier].expires_at = expires_at
            entries.move_to_end(earlier)
        entries[id_] = _Entry(_compact(record), num_bytes, expires_at)
        self._entries[tenant] = entries
        self._count(tenant, num_bytes)

        while self.num_bytes > self._max_bytes:
            largest = max(self._bytes_by_tenant, key=self._bytes_by_tenant.__getitem__)
            if largest == tenant and len(entries) <= len(needed) + 1:
                self._remove(tenant, id_)  # it would be useless without those that it needs
                return False
            self._remove(largest, next(iter(self._entries[largest])))
        return True

    async def find_chain(self, tenant: str, id_: str) -> Chain | None:
        entries, ids = self._entries.get(tenant) or OrderedDict(), []
        while entry := entries.get(id_):
            ids.append(id_)
            if not (id_ := entry.record.previous_id):
                return Chain(ids[::-1], entries[ids[0]].record.session)
        return None

    async def read(
        self, tenant: str, ids: Sequence[str], parts: Sequence[Part], reserve: Reserve
    ) -> list[bytes]:
        entries = map((self._entries.get(tenant) or OrderedDict()).get, ids)
        found = [getattr(e.record, part) if e else b"" for e in entries for part in parts]
        reserve(sum(map(len, found)))
        return found

    async def delete(self, tenant: str, id_: str) -> bool:
        if is_there := id_ in self._entries.get(tenant, ()):
            self._remove(tenant, id_)
        return is_there

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL_S)
            self.remove_expired()

    def remove_expired(self) -> None:
        now = self._clock()
        for tenant, entries in list(self._entries.items()):
            while entries and entries[oldest := next(iter(entries))].expires_at <= now:
                self._remove(tenant, oldest)

    def _remove(self, tenant: str, id_: str) -> None:
        self._count(tenant, -self._entries[tenant].pop(id_).num_bytes)
        if not self._entries[tenant]:
            del self._entries[tenant], self._bytes_by_tenant[tenant]

    def _count(self, tenant: str, num_bytes: int) -> None:
        self.num_bytes += num_bytes
        self._bytes_by_tenant[tenant] = self._bytes_by_tenant.get(tenant, 0) + num_bytes


def _compact(record: Record) -> Record:
    """A copy that takes no more than its length: the encoder leaves up to half as much spare."""
    parts = (bytes(memoryview(part)) for part in (record.head, record.input, record.output))
    return Record(record.previous_id, record.session, *parts)
