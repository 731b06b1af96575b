"""Interprets a request's fields, so that every engine does so alike."""

import hashlib
from collections.abc import Iterable

from tokenwire_protos.v1 import worker_pb2 as pb

NO_TOKEN_ALLOWED = "Between them, allowed_ranges, min_tokens and grammar allow no token."

_MAX_FACTOR = 1e12


def prefill_ids(request: pb.GenerateRequest) -> list[int]:
    """The tokens to compute before the first new one: the prompt, then any resumed output."""
    token_ids = request.prompt_ids[:]
    token_ids += request.resumed_ids
    return token_ids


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
