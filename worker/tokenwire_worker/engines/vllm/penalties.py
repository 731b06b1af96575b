"""Applies a resumed request's presence and frequency penalties inside vLLM's sampler.

vLLM's own would forget the resumed tokens, which it takes for prompt.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcessor

ARGUMENT = "tokenwire_penalties"


class Penalties(NamedTuple):
    """A request's two penalties, and the position of its first output token, resumed or not."""

    presence: float
    frequency: float
    output_start: int


def read_penalties(params: SamplingParams) -> Penalties | None:
    values = (params.extra_args or {}).get(ARGUMENT)
    return Penalties(*values) if values else None


def penalize(
    logits: Tensor, rows: Tensor, token_ids: Tensor, presence: Tensor, frequency: Tensor
) -> None:
    """Lowers the logits of `token_ids` in `rows`, and never waits for the device.

    `logits` is contiguous, and the others broadcast to one shape. A token that recurs pays
    `frequency` each time, and `presence` once, since all its entries write the same value.
    """
    indices = rows * logits.shape[1] + token_ids
    flat = logits.view(-1)
    flat[indices] -= presence
    flat.scatter_add_(0, indices.flatten(), -frequency.expand(indices.shape).flatten())


class PenaltyProcessor(LogitsProcessor):
    """The logits processor that applies those penalties in vLLM's V2 model runner."""

    def __init__(self, vllm_config: object, req_states: Any) -> None:
        self._req_states = req_states
        self._penalties_by_slot: dict[int, Penalties] = {}

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        self._penalties_by_slot.pop(req_idx, None)
        if penalties := read_penalties(sampling_params):
            self._penalties_by_slot[req_idx] = penalties
        return bool(penalties)

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        if not self._penalties_by_slot:
            return logits
        spans, amounts = [], []
        lengths = ctx.seq_lens_upper_bound_np.tolist()  # exact without speculative decoding
        for row, slot in enumerate(ctx.idx_mapping_np.tolist()):
            penalties = self._penalties_by_slot.get(slot)
            if penalties and lengths[row] > penalties.output_start:  # else it is still in prefill
                spans.append((row, slot, penalties.output_start, lengths[row]))
                amounts.append((penalties.presence, penalties.frequency))
        if not spans:
            return logits

        rows, slots, starts, ends = _to_columns(spans, logits.device)
        presence, frequency = _to_columns(amounts, logits.device)
        longest = max(end - start for *_, start, end in spans)
        positions = starts + torch.arange(longest, device=logits.device)
        # A shorter output is padded with its last token, which then pays no more.
        token_ids = self._req_states.all_token_ids.gpu[slots, positions.minimum(ends - 1)]
        penalize(logits, rows, token_ids, presence, frequency * (positions < ends))
        return logits


def _to_columns(table: Sequence[Sequence[float]], device: torch.device) -> Sequence[Tensor]:
    columns: Sequence[Tensor] = torch.tensor(table).to(device, non_blocking=True).split(1, dim=1)
    return columns
