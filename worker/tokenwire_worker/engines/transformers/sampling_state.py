"""Works out, on the host, how one request's logits are to be changed before sampling."""

import hashlib
import math
import secrets
import struct
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from llguidance import LLMatcher
from torch import Tensor

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.engines.base import first_line
from tokenwire_worker.engines.rules import allowed_ranges, clamp_factor


class TokenValues(NamedTuple):
    """Token IDs, each with a value to apply to its logit."""

    token_ids: Tensor
    values: Tensor

    @classmethod
    def uniform(cls, token_ids: Tensor, value: float) -> "TokenValues":
        return cls(token_ids, torch.full(token_ids.shape, value, dtype=torch.float32))


class SamplingState:
    """A request's sampling settings, with as much of its history as they depend on."""

    def __init__(self, request: pb.GenerateRequest, model: pb.Model) -> None:
        self.sampling = sampling = request.sampling
        self.temperature = sampling.temperature if sampling.HasField("temperature") else 1
        self.ranges = tuple(allowed_ranges(request))
        self.num_logprobs = request.logprobs if request.HasField("logprobs") else None
        self.grammar: LLMatcher | None = None
        self._request = request
        self._stop_ids = _to_tensor({*request.stop_token_ids, *model.end_token_ids})
        self._seed = sampling.seed if sampling.HasField("seed") else secrets.randbits(63)
        self._output_counts = Counter(request.resumed_ids)
        self._num_output = len(request.resumed_ids)

    def accept(self, token_id: int) -> None:
        """Records a generated token."""
        self._output_counts[token_id] += 1
        self._num_output += 1

    @property
    def draw_seed(self) -> int:
        """The next draw's seed, made from seed and position so that it survives a resume."""
        position = len(self._request.prompt_ids) + self._num_output
        return int.from_bytes(hashlib.sha256(struct.pack("<qq", self._seed, position)).digest()[:8])

    @cached_property
    def biases(self) -> TokenValues | None:
        if not (biases := dict(self.sampling.logit_bias)):
            return None
        return TokenValues(_to_tensor(biases), torch.tensor(list(biases.values())))

    @property
    def repetition_penalties(self) -> TokenValues | None:
        """The penalty for each token seen so far. One in both prompt and output appears twice."""
        if (penalty := self.sampling.repetition_penalty) in (0, 1):
            return None
        seen = torch.cat([self._distinct_prompt_ids, _to_tensor(self._output_counts)])
        return TokenValues.uniform(seen, clamp_factor(penalty))

    @property
    def presence_and_frequency_penalties(self) -> TokenValues | None:
        presence, frequency = self.sampling.presence_penalty, self.sampling.frequency_penalty
        if not (presence or frequency):
            return None
        counts = _to_tensor(self._output_counts.values())
        return TokenValues(_to_tensor(self._output_counts), presence + frequency * counts)

    @property
    def min_tokens_mask(self) -> TokenValues | None:
        """Minus infinity for each stop token, until the output has `min_tokens`."""
        is_early = self._num_output < self._request.min_tokens
        return TokenValues.uniform(self._stop_ids, -math.inf) if is_early else None

    def forbidden_by_grammar(self) -> Tensor | None:
        if not self.grammar:
            return None
        allowed = bytearray(self.grammar.compute_logit_bias())
        return torch.frombuffer(allowed, dtype=torch.uint8) == 0

    def check_grammar(self) -> None:
        if self.grammar and self.grammar.is_error():
            cause = first_line(self.grammar.get_error())
            raise RequestError(f"The grammar cannot be followed: {cause}")

    @cached_property
    def _distinct_prompt_ids(self) -> Tensor:
        return torch.from_numpy(np.unique(self._request.prompt_ids).astype(np.int64))


def _to_tensor(token_ids: Collection[int]) -> Tensor:
    return torch.tensor(list(token_ids), dtype=torch.long)
