"""A worker's log probabilities, with the text of their tokens."""

import math
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.text.reply.detokenizer import Vocabulary

_VERY_UNLIKELY = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Candidate(msgspec.Struct, gc=False):
    """A token that the model chose or could have chosen, and how likely it was."""

    token: str
    logprob: float
    bytes: tuple[int, ...]


class TokenLogprob(Candidate, gc=False):
    """A chosen token, with the likeliest candidates for its place."""

    top_logprobs: list[Candidate]


class RankedToken(msgspec.Struct, gc=False):
    """A candidate for a place in the prompt. The likeliest has the rank 1."""

    logprob: float
    rank: int
    decoded_token: str


RankedPlace = dict[int, RankedToken] | None  # by token ID; None for the first, which has no score


def describe_token(
    vocabulary: Vocabulary, token_id: int, scores: pb.TokenLogprobs, *, as_ids: bool = False
) -> TokenLogprob:
    token_ids, logprobs = [token_id, *scores.top_ids[:]], [scores.logprob, *scores.top_logprobs[:]]
    return _describe(vocabulary, token_ids, logprobs, as_ids)


def _describe(
    vocabulary: Vocabulary, token_ids: list[int], logprobs: list[float], as_ids: bool
) -> TokenLogprob:
    """Describes the first of some tokens, with the rest as the likeliest for its place."""
    candidates = []
    for token_id, logprob in zip(token_ids, logprobs, strict=True):
        piece = vocabulary[token_id]
        text, data = _text_and_bytes(vocabulary.name_of(token_id) if piece is None else piece)
        name = f"token_id:{token_id}" if as_ids else text
        candidates.append(
            Candidate(name, logprob if logprob > _VERY_UNLIKELY else _VERY_UNLIKELY, data)
        )
    chosen = candidates.pop(0)
    return TokenLogprob(chosen.token, chosen.logprob, chosen.bytes, candidates)


@lru_cache(maxsize=1 << 14)
def _text_and_bytes(piece: str | bytes) -> tuple[str, tuple[int, ...]]:
    data = piece if isinstance(piece, bytes) else piece.encode()
    return data.decode(errors="replace"), tuple(data)


class ScoredPrompt:
    """Describes one place of a prompt at a time, since all of them as objects would be huge."""

    def __init__(
        self, vocabulary: Vocabulary, token_ids: Sequence[int], scores: pb.PromptLogprobs
    ) -> None:
        self._vocabulary = vocabulary
        self._token_ids = token_ids
        self._scores = scores
        self._num_top = len(scores.top_ids) // max(len(scores.logprobs), 1)

    def describe(self, place: int, num_top: int, *, as_ids: bool) -> TokenLogprob:
        """A token as if it had been generated. The first has NaN, which is encoded as null."""
        if place:
            return _describe(self._vocabulary, *self._scores_at(place, num_top), as_ids)
        token = _describe(self._vocabulary, [self._token_ids[0]], [0], as_ids)
        token.logprob = math.nan
        return token

    def rank(self, place: int, num_top: int) -> RankedPlace:
        """The prompt's own token, and then the likeliest others."""
        if not place:
            return None
        token_ids, logprobs = self._scores_at(place, num_top)
        token = _describe(self._vocabulary, token_ids, logprobs, as_ids=False)
        own = RankedToken(token.logprob, self._scores.ranks[place - 1], token.token)
        ranked = {token_ids[0]: own}
        for rank, top in enumerate(token.top_logprobs, 1):
            ranked[token_ids[rank]] = RankedToken(top.logprob, rank, top.token)
        return ranked

    def _scores_at(self, place: int, num_top: int) -> tuple[list[int], list[float]]:
        """The IDs and logprobs of the prompt's own token, and then of the likeliest."""
        scores, start = self._scores, (place - 1) * self._num_top
        top = slice(start, start + min(num_top, self._num_top))
        token_ids = [self._token_ids[place], *scores.top_ids[top]]
        return token_ids, [scores.logprobs[place - 1], *scores.top_logprobs[top]]
