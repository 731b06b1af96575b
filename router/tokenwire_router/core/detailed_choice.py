"""A choice for clients that work with tokens, such as evaluations and reinforcement learning."""

import asyncio
from collections.abc import Iterable

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.choice import Choice
from tokenwire_router.core.requests import Details
from tokenwire_router.text.reply.logprobs import ScoredPrompt, TokenLogprob, describe_token
from tokenwire_router.text.reply.token_reader import NO_TEXTS

_PLACES_PER_TURN = 32  # of the event loop


class DetailedChoice(Choice):
    """Also gives its writer the `Details` that were asked for, so that other choices need not look.

    It accounts for every token: the end token too has its ID and its logprob.
    """

    __slots__ = ()

    @property
    def _details(self) -> Details:
        assert self._plan.request.details
        return self._plan.request.details

    async def _open(self) -> None:
        plan = self._plan
        if plan.prompt_ids:
            await self._writer.add_prompt_ids(plan.prompt_ids[self._prompt_index])
        await super()._open()

    def start_over(self) -> bool:
        may_be_writing_scores = self._generation.prompt_logprobs is not None
        return not may_be_writing_scores and super().start_over()

    async def _before_tokens(self) -> None:
        """Writes the prompt's scores a few at a time, and no faster than the client reads."""
        plan, writer, generation = self._plan, self._writer, self._generation
        if generation.prompt_logprobs is None:
            return
        request, details = plan.request, self._details
        prompt_ids = generation.request.prompt_ids
        prompt = ScoredPrompt(plan.vocabulary, prompt_ids, generation.prompt_logprobs)
        for start in range(0, len(prompt_ids), _PLACES_PER_TURN):
            places = range(start, min(start + _PLACES_PER_TURN, len(prompt_ids)))
            if details.prompt_logprobs is not None:
                ranked = [prompt.rank(place, details.prompt_logprobs) for place in places]
                writer.add_prompt_logprobs(ranked)
            if plan.echoes and (num_top := request.top_logprobs) is not None:
                for place in places:
                    writer.add_logprob(prompt.describe(place, num_top, as_ids=details.spells_ids))
                if not start:
                    await writer.make_room(self._echo)
                    super()._write_echo()
                await writer.send_logprobs()
            await asyncio.sleep(0)

    def _write_echo(self) -> None:
        if self._plan.request.top_logprobs is None:  # else it leaves with its first scores
            super()._write_echo()

    def _read_tokens(self, token_ids: Iterable[int], now: float) -> None:
        if self._plan.request.max_tokens != 0:  # else the worker gave one because it must
            super()._read_tokens(token_ids, now)

    def _read_token(self, token_id: int, now: float) -> None:
        if self._plan.prompt_ids:
            self._writer.add_token_id(token_id)
        super()._read_token(token_id, now)
        self._write(now)  # with its ID

    def _find_known_texts(self) -> dict[int, str]:
        return NO_TEXTS

    def _describe(self, token_id: int, scores: pb.TokenLogprobs) -> TokenLogprob | None:
        as_ids = self._details.spells_ids
        return describe_token(self._plan.vocabulary, token_id, scores, as_ids=as_ids)

    def _finish(self, *, is_too_long: bool) -> None:
        super()._finish(is_too_long=is_too_long or self._plan.request.max_tokens == 0)
