"""Enforces allowed ranges inside vLLM's sampler.

Its own `allowed_token_ids` cannot: on a GPU, more than 1,024 of them kill the engine.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcessor

ARGUMENT = "tokenwire_allowed_ranges"

Ranges = tuple[tuple[int, int], ...]


def read_ranges(params: SamplingParams) -> Ranges:
    return tuple((start, stop) for start, stop in (params.extra_args or {}).get(ARGUMENT, ()))


def restrict(logits: Tensor, ranges_of_rows: Iterable[tuple[int, Ranges]]) -> Tensor:
    """Sets the logits outside each row's ranges to minus infinity, and never waits for the device.

    No finite value will do: vLLM 0.32's top-k kernel searches between the extreme finite logits in
    a fixed number of steps. A row that would have no token left stays as it is, so that there is a
    distribution to draw from. The worker then sees a stray token, and fails that request.
    """
    rows_by_ranges = defaultdict(list)
    for row, ranges in ranges_of_rows:
        if ranges:
            rows_by_ranges[ranges].append(row)
    if not rows_by_ranges:
        return logits

    is_restricted = logits.new_zeros(len(logits), dtype=torch.bool)
    kept = []
    for ranges, row_list in rows_by_ranges.items():
        rows = torch.tensor(row_list).to(logits.device, non_blocking=True)
        indices = rows[:, None], _list_token_ids(ranges, logits.device)
        values = logits[indices]
        is_restricted[rows] = values.amax(dim=1) != -torch.inf
        kept.append((indices, values))
    logits.masked_fill_(is_restricted[:, None], -torch.inf)
    for indices, values in kept:
        logits[indices] = values
    return logits


@lru_cache(maxsize=64)
def _list_token_ids(ranges: Ranges, device: torch.device) -> Tensor:
    return torch.cat([torch.arange(start, stop, device=device) for start, stop in ranges])


class RangeProcessor(LogitsProcessor):
    """The logits processor that applies allowed ranges in vLLM's V2 model runner."""

    def __init__(self, vllm_config: object, req_states: object) -> None:
        self._ranges_by_slot: dict[int, Ranges] = {}

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        ranges = self._ranges_by_slot[req_idx] = read_ranges(sampling_params)
        return bool(ranges)

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        slots = ctx.idx_mapping_np.tolist()
        return restrict(logits, enumerate(self._ranges_by_slot.get(slot, ()) for slot in slots))
