"""A worker's log probabilities, with the text of their tokens."""

import math
from collections.abc import Sequence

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
    def fields(token_id: int, logprob: float) -> tuple[str, float, tuple[int, ...]]:
        data = vocabulary.bytes_of(token_id)
        name = f"token_id:{token_id}" if as_ids else data.decode(errors="replace")
        return name, max(_VERY_UNLIKELY, logprob), tuple(data)

    likeliest = zip(scores.top_ids, scores.top_logprobs, strict=True)
    top_logprobs = [Candidate(*fields(*candidate)) for candidate in likeliest]
    return TokenLogprob(*fields(token_id, scores.logprob), top_logprobs)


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
        scores = self._scores_at(place, num_top) if place else pb.TokenLogprobs()
        token = describe_token(self._vocabulary, self._token_ids[place], scores, as_ids=as_ids)
        if not place:
            token.logprob = math.nan
        return token

    def rank(self, place: int, num_top: int) -> RankedPlace:
        """The prompt's own token, and then the likeliest others."""
        if not place:
            return None
        token_id, scores = self._token_ids[place], self._scores_at(place, num_top)
        token = describe_token(self._vocabulary, token_id, scores)
        ranked = {token_id: RankedToken(token.logprob, self._scores.ranks[place - 1], token.token)}
        for rank, (top_id, top) in enumerate(
            zip(scores.top_ids, token.top_logprobs, strict=True), 1
        ):
            ranked[top_id] = RankedToken(top.logprob, rank, top.token)
        return ranked

    def _scores_at(self, place: int, num_top: int) -> pb.TokenLogprobs:
        scores, start = self._scores, (place - 1) * self._num_top
        top = slice(start, start + min(num_top, self._num_top))
        return pb.TokenLogprobs(
            logprob=scores.logprobs[place - 1],
            top_ids=scores.top_ids[top],
            top_logprobs=scores.top_logprobs[top],
        )
