"""The --replay file: which tokens the replay engine plays for a request, and when."""

from array import array
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from tokenwire_common.commands import StartupError
from tokenwire_common.text_files import decode_text
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import BYTES_PER_SAMPLE, MAX_IMAGES, RequestError, check_token_ids

_TokenId = Annotated[int, msgspec.Meta(ge=0)]
_Seconds = Annotated[float, msgspec.Meta(ge=0)]
_Bounds = tuple[float, float] | None  # the lowest and the highest
_Feature = Literal[
    "FEATURE_GRAMMAR", "FEATURE_RESUMED_GRAMMAR", "FEATURE_LOGPROBS", "FEATURE_PROMPT_LOGPROBS"
]


class Reply(msgspec.Struct, forbid_unknown_fields=True):
    """A token sequence to play, for the requests that meet all of its conditions."""

    sequence: list[_TokenId]
    prefill_s: _Seconds | None = None
    logprob: float = 0
    top_logprobs: dict[_TokenId, float] = {}

    model: str | None = None  # such as an adapter's name
    prompt_end: list[_TokenId] = []
    temperature: _Bounds = None
    samples: _Bounds = None
    peak: _Bounds = None

    def fits(self, request: pb.GenerateRequest) -> bool:
        prompt_ids, sampling = request.prompt_ids, request.sampling
        temperature = sampling.temperature if sampling.HasField("temperature") else 1
        return (
            self.model in (None, request.model)
            and prompt_ids[len(prompt_ids) - len(self.prompt_end) :] == self.prompt_end
            and _is_within(temperature, self.temperature)
            and _is_within(len(request.audio) // BYTES_PER_SAMPLE, self.samples)
            and (self.peak is None or _is_within(_find_peak(request.audio), self.peak))
        )

    def logprobs_of(self, token_id: int, num_top: int) -> pb.TokenLogprobs:
        values = self.top_logprobs or {token_id: self.logprob}
        top_ids = sorted(values, key=lambda token: -values[token])[:num_top]
        return pb.TokenLogprobs(
            logprob=self.logprob, top_ids=top_ids, top_logprobs=[values[n] for n in top_ids]
        )

    def score_prompt(self, request: pb.GenerateRequest) -> pb.PromptLogprobs:
        """Scores each token of a prompt as if it had been played."""
        scores = pb.PromptLogprobs()
        rank = 1 + sum(value > self.logprob for value in self.top_logprobs.values())
        for token_id in request.prompt_ids[1:]:
            token = self.logprobs_of(token_id, request.prompt_logprobs)
            scores.logprobs.append(token.logprob)
            scores.ranks.append(rank)
            scores.top_ids.extend(token.top_ids)
            scores.top_logprobs.extend(token.top_logprobs)
        return scores


class Script(msgspec.Struct, forbid_unknown_fields=True):
    """The token sequences to play, and their timing."""

    sequences: Annotated[list[list[_TokenId]], msgspec.Meta(min_length=1)]
    replies: list[Reply] = []
    prefill_s: _Seconds = 0
    step_s: _Seconds = 0.02
    tokens_per_step: Annotated[int, msgspec.Meta(ge=1)] = 1
    capacity: Annotated[int, msgspec.Meta(ge=1, le=16_384)] = 16_384  # what routers are told
    # More for it to declare. It never reads a grammar, so the sequences have to fit.
    features: list[_Feature] = []
    image_token_id: _TokenId | None = None  # given this placeholder, it takes images
    max_images: Annotated[int, msgspec.Meta(ge=1, le=MAX_IMAGES)] = MAX_IMAGES

    def choose_reply(self, request: pb.GenerateRequest) -> Reply:
        """Gives the first reply that fits the request, or else the sequence that its seed picks."""
        for reply in self.replies:
            if reply.fits(request):
                return reply
        return Reply(self.sequences[request.sampling.seed % len(self.sequences)])


def read_script(path: Path, model: pb.Model) -> Script:
    try:
        script = msgspec.json.decode(decode_text(path.read_bytes()), type=Script)
        for sequence in script.sequences:
            check_token_ids("a sequence", sequence, model)
        for reply in script.replies:
            check_token_ids("a reply", [*reply.sequence, *reply.top_logprobs], model)
    except (OSError, UnicodeError, msgspec.DecodeError, RequestError) as error:
        raise StartupError(f"Cannot use the replay file {path}: {error}") from error
    return script


def _is_within(value: float, bounds: _Bounds) -> bool:
    return bounds is None or bounds[0] <= value <= bounds[1]


def _find_peak(audio: bytes) -> int:
    return max(map(abs, array("h", audio)), default=0)
