"""Works out the log probabilities of a prompt's own tokens, as its chunks are computed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.transformers.transfer import upload

_ROWS_AT_ONCE = 32  # each row is as wide as the vocabulary, and is copied several times


class PromptScorer:
    """Gathers one request's `PromptLogprobs`. A position's logits score the token after it."""

    def __init__(self, prompt_ids: Sequence[int], num_top: int) -> None:
        self.scores = pb.PromptLogprobs()
        self._prompt_ids = prompt_ids
        self._num_top = num_top

    @property
    def pending(self) -> range:
        """The positions whose logits it still needs. A preemption does not bring any back."""
        return range(len(self.scores.logprobs), len(self._prompt_ids) - 1)

    def add(self, logits: Tensor) -> None:
        """Takes the logits of the next pending positions."""
        scores = self.scores
        for rows in logits.split(_ROWS_AT_ONCE):
            first = self.pending.start + 1
            token_ids = torch.tensor(self._prompt_ids[first : first + len(rows)])
            logprobs = rows.float().log_softmax(dim=1)
            own = logprobs.gather(1, upload(token_ids, rows.device)[:, None])
            top = logprobs.topk(min(self._num_top, logprobs.shape[1]))
            scores.logprobs.extend(own.flatten().tolist())
            scores.ranks.extend(((logprobs > own).sum(dim=1) + 1).tolist())
            scores.top_ids.extend(top.indices.flatten().tolist())
            scores.top_logprobs.extend(top.values.flatten().tolist())
