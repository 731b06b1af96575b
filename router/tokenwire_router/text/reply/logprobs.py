"""A worker's log probabilities, with the text of their tokens."""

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


def describe_token(vocabulary: Vocabulary, token_id: int, scores: pb.TokenLogprobs) -> TokenLogprob:
    def fields(token_id: int, logprob: float) -> tuple[str, float, tuple[int, ...]]:
        data = vocabulary.bytes_of(token_id)
        return data.decode(errors="replace"), max(_VERY_UNLIKELY, logprob), tuple(data)

    likeliest = zip(scores.top_ids, scores.top_logprobs, strict=True)
    top_logprobs = [Candidate(*fields(*candidate)) for candidate in likeliest]
    return TokenLogprob(*fields(token_id, scores.logprob), top_logprobs)
