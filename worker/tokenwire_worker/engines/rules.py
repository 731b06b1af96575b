"""Interprets a request's fields, so that every engine does so alike."""

import hashlib
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tokenwire_protos.v1 import worker_pb2 as pb

NO_TOKEN_ALLOWED = "Between them, allowed_ranges, min_tokens and grammar allow no token."

_FEW_TOKENS = 4096
_MAX_FACTOR = 1e12


def prefill_ids(request: pb.GenerateRequest) -> list[int]:
    """The tokens to compute before the first new one: the prompt, then any resumed output."""
    prompt = request.prompt_ids
    token_ids: list[int]
    if len(prompt) > _FEW_TOKENS and hasattr(prompt, "__array__"):  # as in newer protobufs
        array = np.asarray(prompt)
        token_ids = _shared_ints(int(array.max()).bit_length()).take(array).tolist()
    else:
        token_ids = prompt[:]
    token_ids += request.resumed_ids
    return token_ids


@cache
def _shared_ints(num_bits: int) -> NDArray[np.object_]:
    """Each ID as a Python int. To make those anew is most of the time and memory of a list."""
    return np.arange(1 << num_bits).astype(object)


def hashed_cache_salt(request: pb.GenerateRequest) -> str:
    """The cache salt in hex, as vLLM's external caches need it, or empty if there is none."""
    return request.cache_salt and hashlib.blake2s(request.cache_salt.encode()).hexdigest()


def stop_ids(request: pb.GenerateRequest, model: pb.Model) -> set[int]:
    """The tokens that end a request: its own, and the model's unless it ignores those."""
    # Nothing can follow an end token in a grammar.
    ignores_ends = request.ignore_eos and not request.grammar.WhichOneof("kind")
    return {*request.stop_token_ids, *(() if ignores_ends else model.end_token_ids)}


def allowed_ranges(request: pb.GenerateRequest) -> list[range]:
    return merge_ranges(range(allowed.start, allowed.end) for allowed in request.allowed_ranges)


def merge_ranges(ranges: Iterable[range]) -> list[range]:
    """Sorts ranges, and joins those that overlap or touch."""
    merged: list[range] = []
    for current in sorted(ranges, key=lambda current: current.start):
        if merged and current.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, current.stop))
        else:
            merged.append(current)
    return merged


def clamp_factor(factor: float) -> float:
    """Bounds a temperature or penalty, so that the logits it scales stay within float32."""
    return min(max(factor, 1 / _MAX_FACTOR), _MAX_FACTOR)
