"""The logits processors for vLLM 0.32's older model runner, used where Triton is missing."""

from typing import NamedTuple

import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor, process_dict_updates

from tokenwire_worker.engines.vllm.penalties import Penalties, penalize, read_penalties
from tokenwire_worker.engines.vllm.ranges import Ranges, read_ranges, restrict


class RangeProcessorV1(LogitsProcessor):
    """The logits processor that applies allowed ranges in vLLM's V1 model runner."""

    def __init__(self, vllm_config: object, device: object, is_pin_memory: bool) -> None:
        self._ranges_by_row: dict[int, Ranges] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        process_dict_updates(
            self._ranges_by_row, batch_update, lambda params, *_: read_ranges(params) or None
        )

    def apply(self, logits: Tensor) -> Tensor:
        return restrict(logits, self._ranges_by_row.items())


class _Resumed(NamedTuple):
    """A resumed request that has penalties."""

    penalties: Penalties
    repetition_penalty: float
    resumed_ids: list[int]
    new_ids: list[int]  # vLLM's own list, which grows


class PenaltyProcessorV1(LogitsProcessor):
    """The logits processor that applies a resumed request's penalties in vLLM's V1 model runner."""

    def __init__(self, vllm_config: object, device: object, is_pin_memory: bool) -> None:
        self._resumed_by_row: dict[int, _Resumed] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        process_dict_updates(self._resumed_by_row, batch_update, _find_resumed)

    def apply(self, logits: Tensor) -> Tensor:
        for row, (penalties, repetition, resumed_ids, new_ids) in self._resumed_by_row.items():
            token_ids = torch.tensor(resumed_ids + new_ids, device=logits.device)
            amounts = logits.new_tensor([penalties.presence, penalties.frequency])
            # The repetition penalty belongs before these, but this runner applies it afterwards.
            _scale(logits[row], token_ids, repetition)
            penalize(logits[row : row + 1], token_ids.new_zeros(1), token_ids, *amounts)
            _scale(logits[row], token_ids, 1 / repetition)
        return logits


def _find_resumed(
    params: SamplingParams, prompt_ids: list[int], new_ids: list[int]
) -> _Resumed | None:
    if not (penalties := read_penalties(params)):
        return None
    resumed_ids = prompt_ids[penalties.output_start :]
    return _Resumed(penalties, params.repetition_penalty, resumed_ids, new_ids)


def _scale(logits: Tensor, token_ids: Tensor, repetition_penalty: float) -> None:
    seen = logits[token_ids]
    logits[token_ids] = torch.where(seen > 0, seen / repetition_penalty, seen * repetition_penalty)
