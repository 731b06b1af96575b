"""Lets a task take a generation's tokens at its own pace, rather than in the step loop."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tokenwire_protos.validation import count_prompt_logprobs
from tokenwire_router.context import RequestContext
from tokenwire_router.fleet.generation import Generation, Listener
from tokenwire_router.runtime.budget import Backlog, ByteBudget

_BYTES_PER_LOGPROB = 1024  # a message of its own, with 20 alternatives
_BYTES_PER_PROMPT_LOGPROB = 16  # two numbers, in lists that double as they are parsed


class Follower(Listener):
    """Hands a task the new tokens. Its prompt's logprobs, and any not yet taken, are a backlog."""

    def __init__(self, budget: ByteBudget, context: RequestContext) -> None:
        self._backlog = Backlog(budget, context.tenant, context.interrupt)
        self._has_news = asyncio.Event()
        self.num_taken = 0

    @contextmanager
    def following(self, generation: Generation) -> Iterator[None]:
        self._generation = generation
        self._prompt_bytes = _BYTES_PER_PROMPT_LOGPROB * count_prompt_logprobs(generation.request)
        self._ending = asyncio.create_task(self._wait_for_end())
        try:
            yield
        finally:
            self._ending.cancel()
            self._backlog.close()

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        self._has_news.set()
        self._count_backlog()

    async def take(self, max_tokens: int) -> Sequence[int]:
        """Waits for the next tokens, and gives none after the last. The task pops logprobs."""
        self._count_backlog()
        token_ids = self._generation.token_ids
        while len(token_ids) == self.num_taken and not self._ending.done():
            self._has_news.clear()
            await self._has_news.wait()
        taken = token_ids[self.num_taken : self.num_taken + max_tokens]
        self.num_taken += len(taken)
        return taken

    def forget_tokens(self) -> None:
        """Drops the tokens so far, taken or not, for a generation that starts over."""
        del self._generation.token_ids[:]
        self.num_taken = 0

    def _count_backlog(self) -> None:
        generation = self._generation
        prompt_bytes = 0 if generation.prompt_logprobs is None else self._prompt_bytes
        self._backlog.resize(_BYTES_PER_LOGPROB * len(generation.logprobs) + prompt_bytes)

    async def _wait_for_end(self) -> None:
        with suppress(Exception):  # the follower's task gets it after the last token
            await self._generation.wait()
        self._has_news.set()
