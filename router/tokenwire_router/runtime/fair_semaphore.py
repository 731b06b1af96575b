"""A semaphore whose places go to tenants in turn, and whose queue is bounded."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.fair_queue import FairQueue


class FairSemaphore:
    """Gives `size` tasks a place at a time.

    `limit` bounds those and the waiting ones together. At that, the tenant with the most waiting
    is refused, whether it comes now or came before.
    """

    def __init__(self, name: str, size: int, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._max_waiting = limit - size
        self._num_free = size
        self._waiting: FairQueue[asyncio.Future[bool]] = FairQueue()  # whether each gets a place

    @asynccontextmanager
    async def place_for(self, tenant: str) -> AsyncIterator[None]:
        """Waits for the tenant's turn, or raises, and holds a place for the block."""
        await self._take(tenant)
        try:
            yield
        finally:
            self._pass_on()

    async def _take(self, tenant: str) -> None:
        if self._num_free:
            self._num_free -= 1
            return
        if len(self._waiting) >= self._max_waiting:
            self._make_room(tenant)
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.push(tenant, turn)
        try:
            has_place = await turn
        except asyncio.CancelledError:
            self._waiting.remove(turn)
            if not turn.cancelled() and turn.result():
                self._pass_on()
            raise
        if not has_place:
            raise self._refusal()

    def _pass_on(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.pop()).cancelled():
                turn.set_result(True)
                return
        self._num_free += 1

    def _make_room(self, tenant: str) -> None:
        waiting = self._waiting
        largest = waiting.largest_tenant()
        if waiting.count(largest) <= waiting.count(tenant) + 1:
            raise self._refusal()
        waiting.remove(turn := waiting.newest(largest))
        if not turn.cancelled():
            turn.set_result(False)

    def _refusal(self) -> Failure:
        message = f"The queue of {self._name} is at its limit of {self._limit}."
        return Failure(Kind.OVERLOADED, f"{message} Try again shortly.", code="overloaded")
