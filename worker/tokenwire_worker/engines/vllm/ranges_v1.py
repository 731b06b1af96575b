"""Allowed ranges for vLLM 0.32's older model runner, which it uses where Triton is missing."""

from torch import Tensor
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor, process_dict_updates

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
