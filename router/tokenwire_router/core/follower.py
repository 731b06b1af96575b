"""Lets a task take a generation's tokens at its own pace, rather than in the step loop."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokenwire_router.context import RequestContext
from tokenwire_router.fleet.generation import Generation, Listener
from tokenwire_router.runtime.budget import Backlog, ByteBudget

_BYTES_PER_LOGPROB = 1024  # a message of its own, with 20 alternatives


class Follower(Listener):
    """Wakes a task for new tokens. The logprobs that it has yet to take count as a backlog."""

    def __init__(self, budget: ByteBudget, context: RequestContext) -> None:
        self._backlog = Backlog(budget, context.tenant, context.interrupt)
        self._has_news = asyncio.Event()

    @contextmanager
    def following(self, generation: Generation) -> Iterator[None]:
        self._generation = generation
        self._ending = asyncio.create_task(self._wait_for_end())
        try:
            yield
        finally:
            self._ending.cancel()
            self._backlog.close()

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        self._has_news.set()
        self._count_backlog()

    async def wait_for_more(self, num_taken: int) -> bool:
        """Waits until there are more than `num_taken` tokens. Returns False if none will come."""
        self._count_backlog()
        while len(self._generation.token_ids) <= num_taken:
            if self._ending.done():
                return False
            self._has_news.clear()
            await self._has_news.wait()
        return True

    def _count_backlog(self) -> None:
        self._backlog.resize(_BYTES_PER_LOGPROB * len(self._generation.logprobs))

    async def _wait_for_end(self) -> None:
        with suppress(Exception):  # the follower's task gets it after the last token
            await self._generation.wait()
        self._has_news.set()
