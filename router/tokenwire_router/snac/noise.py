"""SNAC's noise, as a function of seed, stage and position.

The maker's decoder draws it afresh at each call. Here it is a hash of where it goes, so that it is
the same however a stream is cut or batched, and on any device.
"""

import hashlib
import math

import torch
from torch import Tensor

from tokenwire_router.codec_layers.signals import PackedSignals

# The constants of SplitMix64, as the signed integers that torch has. Its products wrap context.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MIXING = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_NUM_BITS = 23  # so that half a step more is still exact in float32


def noise_for(signals: PackedSignals, seeds: list[int], stage: int) -> Tensor:
    """A standard normal value for each row."""
    device = signals.rows.device
    origins = [
        _origin(seed, stage) + span.position - span.offset
        for seed, span in zip(seeds, signals.spans, strict=True)
    ]
    counters = signals.per_row(torch.tensor(origins).to(device, non_blocking=True))
    bits = (counters + torch.arange(len(signals.rows), device=device)) * _INCREMENT
    for shift, factor in _MIXING:
        bits = (bits ^ _top_bits(bits, 64 - shift)) * factor
    uniform: Tensor = (_top_bits(bits, _NUM_BITS) + 0.5) / 2 ** (_NUM_BITS - 1) - 1
    return uniform.erfinv_().mul_(math.sqrt(2))


def _origin(seed: int, stage: int) -> int:
    """Where in the generator's sequence this seed's noise for this stage begins."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{stage}".encode()).digest()[:7])


def _top_bits(values: Tensor, count: int) -> Tensor:
    return (values >> (64 - count)) & ((1 << count) - 1)
