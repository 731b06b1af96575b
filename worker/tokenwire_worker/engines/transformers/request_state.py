"""Turns each step's result for a request into the output that its client gets."""

import hashlib

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.engines.base import Output
from tokenwire_worker.engines.rules import hashed_cache_salt, prefill_ids, stop_ids
from tokenwire_worker.engines.transformers.prompt_images import PromptImages
from tokenwire_worker.engines.transformers.prompt_scorer import PromptScorer
from tokenwire_worker.engines.transformers.sampler import SampledToken
from tokenwire_worker.engines.transformers.sampling_state import SamplingState
from tokenwire_worker.engines.transformers.scheduler import TokenSequence


class RequestState:
    """One request in the engine: its tokens, its sampling state and its stop conditions."""

    def __init__(
        self,
        key: int,
        request: pb.GenerateRequest,
        model: pb.Model,
        images: PromptImages | None = None,
    ) -> None:
        salt = hashed_cache_salt(request).encode()
        if audio := request.audio:  # every token's keys and values depend on it
            salt += hashlib.sha256(audio).digest()
        self.sequence = TokenSequence(key, prefill_ids(request), salt, audio, images)
        if request.HasField("prompt_logprobs"):
            self.sequence.scorer = PromptScorer(request.prompt_ids, request.prompt_logprobs)
        if adapter := next((each for each in model.adapters if each.name == request.model), None):
            self.sequence.adapter = adapter.name
            self.sequence.salt += f" adapter {adapter.digest}".encode()
        self.sampling_state = SamplingState(request, model)
        self._request = request
        self._stop_ids = stop_ids(request, model)
        self._prefill: pb.Prefill | None = None

    @property
    def needed_ranges(self) -> tuple[range, ...]:
        """The token IDs whose logits it needs. Empty means all, as log probabilities need."""
        return self.sampling_state.ranges if self.sampling_state.num_logprobs is None else ()

    def advance(self, sampled: SampledToken | None) -> Output:
        """Gives the output of a computed chunk. Only a sequence's last chunk samples a token."""
        output = Output(self.sequence.key, prefill=self._report_prefill())
        if sampled:
            try:
                self._add_token(sampled, output)
            except RequestError as error:
                return Output.from_exception(output.key, error)
        return output

    def _report_prefill(self) -> pb.Prefill | None:
        """Gives the prefill's progress, if any. Recomputing after a preemption does not count."""
        num_tokens = len(self._request.prompt_ids) + len(self._request.resumed_ids)
        processed = min(self.sequence.num_computed, num_tokens)
        previous = self._prefill or pb.Prefill(cached_tokens=self.sequence.num_cached)
        if processed <= previous.processed_tokens:
            return None
        self._prefill = pb.Prefill(cached_tokens=previous.cached_tokens, processed_tokens=processed)
        if self.sequence.images:
            self._prefill.prompt_tokens = len(self._request.prompt_ids)
        return self._prefill

    def _add_token(self, sampled: SampledToken, output: Output) -> None:
        self.sampling_state.check_grammar()
        sampled.check()
        request, token_ids, token_id = self._request, self.sequence.token_ids, sampled.token_id
        token_ids.append(token_id)
        self.sampling_state.accept(token_id)
        output.token_ids = [token_id]
        output.logprobs = [sampled.logprobs] if sampled.logprobs is not None else ()
        if scorer := self.sequence.scorer:
            output.prompt_logprobs, self.sequence.scorer = scorer.scores, None

        # A grammar that fails here is reported at the next token.
        grammar = self.sampling_state.grammar
        is_complete = grammar and grammar.consume_token(token_id) and grammar.is_stopped()
        if is_complete or token_id in self._stop_ids:
            output.finish_reason = pb.FINISH_REASON_STOP
        elif len(token_ids) - len(request.prompt_ids) >= request.max_tokens:
            output.finish_reason = pb.FINISH_REASON_LENGTH
