"""Runs the model on one step's chunks."""

from collections.abc import Sequence
from itertools import accumulate, chain

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tokenwire_worker.engines.transformers.adapters import Adapters
from tokenwire_worker.engines.transformers.attention import (
    IMPLEMENTATION,
    KVCache,
    PackedBatch,
)
from tokenwire_worker.engines.transformers.scheduler import Chunk
from tokenwire_worker.engines.transformers.transfer import upload
from tokenwire_worker.engines.transformers.vision import Vision


class PartialHead(nn.Module):
    """An output head that can skip the rows of tokens which no request may choose."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight = head.weight
        self.bias: Tensor | None = head.bias
        self.ranges: Sequence[range] | None = None

    def forward(self, hidden: Tensor) -> Tensor:
        if self.ranges is None:
            return nn.functional.linear(hidden, self.weight, self.bias)
        logits = hidden.new_zeros(*hidden.shape[:-1], len(self.weight))
        for rows in (slice(wanted.start, wanted.stop) for wanted in self.ranges):
            bias = None if self.bias is None else self.bias[rows]
            logits[..., rows] = nn.functional.linear(hidden, self.weight[rows], bias)
        return logits


class ModelRunner:
    """Runs the model's forward pass on packed chunks, with its attention and head replaced."""

    attention = IMPLEMENTATION

    def __init__(self, model: PreTrainedModel, num_blocks: int) -> None:
        self.cache = KVCache(num_blocks)
        self.windows: set[int | None] = set()
        self.vision: Vision | None = None
        self.adapters = Adapters(model)
        self._model = model
        self._device = model.device
        head = model.get_output_embeddings()
        if type(head) is not nn.Linear:
            raise NotImplementedError("its output head is not a plain linear layer")
        self._head = PartialHead(head)
        model.set_output_embeddings(self._head)
        if "text_config" in model.config.sub_configs:  # a vision encoder keeps its own attention
            model.set_attn_implementation({"text_config": self.attention})
        else:
            model.set_attn_implementation(self.attention)

    @torch.inference_mode()
    def run(self, chunks: Sequence[Chunk], ranges: Sequence[range] | None) -> dict[Chunk, Tensor]:
        """Gives the next token's logits for each chunk that ends its sequence.

        With `ranges`, the logits of all other tokens are meaningless. A sequence's scorer is given
        the logits that it needs.
        """
        chunks = sorted(chunks, key=lambda chunk: (chunk.num_tokens, chunk.end))
        token_ids = [token for c in chunks for token in c.sequence.token_ids[c.start : c.end]]
        positions = [position for c in chunks for position in range(c.start, c.end)]
        ends = list(accumulate(chunk.num_tokens for chunk in chunks))
        last_rows = {
            chunk: end - 1 for chunk, end in zip(chunks, ends, strict=True) if chunk.is_last
        }
        scored_rows = {
            scorer: rows
            for chunk, end in zip(chunks, ends, strict=True)
            if (scorer := chunk.sequence.scorer) and (rows := _find_scored_rows(chunk, end))
        }

        batch = PackedBatch(chunks, self.cache, self._device)
        self._head.ranges = None if scored_rows else ranges
        inputs = token_ids, positions, list(chain(last_rows.values(), *scored_rows.values()))
        with self.adapters.applied_to(chunks):
            logits = self._forward(batch, *map(self._tensor, inputs))
        self.windows = batch.windows
        last_logits, *scored_logits = logits.split(
            [len(last_rows), *map(len, scored_rows.values())]
        )
        for scorer, part in zip(scored_rows, scored_logits, strict=True):
            scorer.add(part)
        return dict(zip(last_rows, last_logits.float(), strict=True))

    def _forward(
        self, batch: PackedBatch, token_ids: Tensor, positions: Tensor, kept_rows: Tensor
    ) -> Tensor:
        """Gives the logits of the kept rows of the packed tokens."""
        inputs = {"input_ids": token_ids[None], "position_ids": positions[None]}
        if self.vision:
            inputs |= self.vision.make_arguments(batch.chunks)
        logits: Tensor = self._model(
            **inputs, logits_to_keep=kept_rows, use_cache=False, packed_batch=batch
        ).logits
        return logits[0]

    def _tensor(self, values: list[int]) -> Tensor:
        return upload(torch.tensor(values, dtype=torch.long), self._device)


def _find_scored_rows(chunk: Chunk, end_row: int) -> range:
    """The rows of the packed tokens, among a chunk's, whose logits its scorer has yet to get."""
    unscored, shift = chunk.sequence.unscored, end_row - chunk.end
    return range(max(chunk.start, unscored.start) + shift, min(chunk.end, unscored.stop) + shift)


def check_logits(logits: Tensor, expected: Tensor, dtype: torch.dtype) -> None:
    """Raises unless a trial's logits are the model's own, but for rounding in `dtype`."""
    error = (logits - expected).norm() / expected.norm()
    if not error < (1e-3 if dtype == torch.float32 else 0.1):
        raise NotImplementedError("its answers change when requests share a step")
