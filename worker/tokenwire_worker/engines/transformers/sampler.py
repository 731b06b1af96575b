"""Chooses a step's tokens as one batch, and waits for the device once.

Every operation keeps to its row, so no request can affect another.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import MAX_TOP_LOGPROBS, RequestError
from tokenwire_worker.engines.rules import NO_TOKEN_ALLOWED, clamp_factor
from tokenwire_worker.engines.transformers.sampling_state import SamplingState, TokenValues
from tokenwire_worker.engines.transformers.transfer import upload

# Sorting a vocabulary is slow, and top_p is nearly always reached within this many tokens.
_LIKELY_NUCLEUS_SIZE = 256


@dataclass(slots=True)
class SampledToken:
    """The token that was sampled for one request."""

    token_id: int
    highest_logit: float
    logprobs: pb.TokenLogprobs | None

    def check(self) -> None:
        """Raises if there was nothing to choose from, so that `token_id` means nothing."""
        if (logit := self.highest_logit) == -math.inf:
            raise RequestError(NO_TOKEN_ALLOWED)
        if not math.isfinite(logit):
            raise RequestError(f"The model gave a logit of {logit}.", code=pb.ERROR_CODE_INTERNAL)


def sample(logits: Tensor, requests: Sequence[SamplingState]) -> list[SampledToken]:
    """Samples a token for each request from its row of float32 `logits`, which it overwrites."""
    wants_logprobs = any(each.num_logprobs is not None for each in requests)
    logprobs = logits.log_softmax(dim=1) if wants_logprobs else None
    _apply_penalties_and_masks(logits, requests)
    highest, token_ids = _choose(logits, requests)

    # One table makes one copy to the host. float32 holds every token ID exactly.
    columns = [token_ids, highest]
    if logprobs is not None:
        top = logprobs.topk(min(MAX_TOP_LOGPROBS, logprobs.shape[1]))
        columns += [logprobs.gather(1, token_ids[:, None]), top.indices, top.values]
    table = torch.column_stack(columns).tolist()
    return [
        SampledToken(int(token_id), highest_logit, _read_logprobs(rest, request.num_logprobs))
        for (token_id, highest_logit, *rest), request in zip(table, requests, strict=True)
    ]


def _apply_penalties_and_masks(logits: Tensor, requests: Sequence[SamplingState]) -> None:
    if biases := _combine([each.biases for each in requests], logits.device):
        logits[biases.indices] += biases.values
    if penalties := _combine([each.repetition_penalties for each in requests], logits.device):
        seen = logits[penalties.indices]
        logits[penalties.indices] = seen * torch.where(
            seen > 0, 1 / penalties.values, penalties.values
        )
    if presence_and_frequency_penalties := _combine(
        [each.presence_and_frequency_penalties for each in requests], logits.device
    ):
        logits[presence_and_frequency_penalties.indices] -= presence_and_frequency_penalties.values
    if min_tokens_mask := _combine([each.min_tokens_mask for each in requests], logits.device):
        logits[min_tokens_mask.indices] = min_tokens_mask.values

    masks = {row: each.forbidden_by_grammar() for row, each in enumerate(requests)}
    if forbidden := {row: mask for row, mask in masks.items() if mask is not None}:
        rows = upload(torch.tensor(list(forbidden)), logits.device)
        mask = upload(torch.stack(list(forbidden.values())), logits.device)
        logits[rows] = logits[rows].masked_fill_(mask, -math.inf)


@dataclass(slots=True)
class _BatchValues:
    """The `TokenValues` of a whole batch, on the device."""

    indices: tuple[Tensor, Tensor]  # rows and columns
    values: Tensor


def _combine(
    values_of_row: Sequence[TokenValues | None], device: torch.device
) -> _BatchValues | None:
    by_row = {row: each for row, each in enumerate(values_of_row) if each}
    if not by_row:
        return None
    rows = torch.cat([torch.full_like(each.token_ids, row) for row, each in by_row.items()])
    token_ids, values = (
        upload(torch.cat(parts), device) for parts in zip(*by_row.values(), strict=True)
    )
    return _BatchValues((upload(rows, device), token_ids), values)


class _SamplingMode(NamedTuple):
    """The costly sampling work that a request needs. Those that need the same are batched."""

    is_random: bool = False
    top_k: bool = False
    top_p: bool = False

    @classmethod
    def of(cls, request: SamplingState) -> "_SamplingMode":
        if not request.temperature:
            return cls()
        return cls(True, request.sampling.top_k > 0, 0 < request.sampling.top_p < 1)


def _choose(logits: Tensor, requests: Sequence[SamplingState]) -> tuple[Tensor, Tensor]:
    """Gives each row's highest allowed logit, and the token sampled from its allowed ranges."""
    groups = defaultdict(list)
    for row, request in enumerate(requests):
        groups[request.ranges, _SamplingMode.of(request)].append(row)

    highest = logits.new_empty(len(requests))
    token_ids = logits.new_empty(len(requests), dtype=torch.long)
    for (ranges, mode), members in groups.items():
        rows = upload(torch.tensor(members), logits.device)
        allowed = _list_token_ids(ranges, logits.device) if ranges else None
        candidates = logits[rows] if allowed is None else logits[rows[:, None], allowed]
        highest[rows], chosen = _draw(candidates, [requests[row] for row in members], mode)
        token_ids[rows] = chosen if allowed is None else allowed[chosen]
    return highest, token_ids


def _draw(
    logits: Tensor, requests: Sequence[SamplingState], mode: _SamplingMode
) -> tuple[Tensor, Tensor]:
    """Applies temperature, min-p, top-k and top-p, and gives each row's top logit and its draw."""
    highest, likeliest = logits.max(dim=1)
    if not mode.is_random:
        return highest, likeliest

    def column(values: Iterable[float]) -> Tensor:
        return upload(torch.tensor(list(values))[:, None], logits.device)

    temperatures = column(clamp_factor(each.temperature) for each in requests)
    weights = ((logits - highest[:, None]) / temperatures).softmax(dim=1)
    settings = [each.sampling for each in requests]
    if any(each.min_p for each in settings):
        shares = column(each.min_p for each in settings)
        _drop_below(weights, weights.amax(dim=1, keepdim=True) * shares)
    if mode.top_k:
        ranks = [min(each.top_k, weights.shape[1]) - 1 for each in settings]
        _drop_below(weights, weights.topk(max(ranks) + 1).values.gather(1, column(ranks)))
    if mode.top_p:
        _drop_below(
            weights, _find_top_p_thresholds(weights, column(each.top_p for each in settings))
        )
    return highest, _sample_gumbel_max(weights, [each.draw_seed for each in requests])


def _drop_below(weights: Tensor, lowest: Tensor) -> None:
    weights.masked_fill_(weights < lowest, 0)


def _find_top_p_thresholds(weights: Tensor, top_p: Tensor) -> Tensor:
    """The weight of the last of the fewest tokens that make up `top_p` of each row's total."""
    wanted = top_p * weights.sum(dim=1, keepdim=True)
    if not weights.is_cpu:  # a GPU sorts quickly, and to ask whether it must is to wait for it
        return _find_threshold(weights.sort(descending=True).values, wanted)
    ranked = weights.topk(min(_LIKELY_NUCLEUS_SIZE, weights.shape[1])).values
    thresholds = _find_threshold(ranked, wanted)
    is_wide = ranked.sum(dim=1) < wanted[:, 0]
    ranked = weights[is_wide].sort(descending=True).values
    thresholds[is_wide] = _find_threshold(ranked, wanted[is_wide])
    return thresholds


def _find_threshold(ranked: Tensor, wanted: Tensor) -> Tensor:
    return ranked.gather(1, (ranked.cumsum(dim=1)[:, :-1] < wanted).sum(dim=1, keepdim=True))


def _sample_gumbel_max(weights: Tensor, seeds: Sequence[int]) -> Tensor:
    """Draws a column of each row by the Gumbel-max trick, which rounding errors rarely change."""
    uniform = torch.empty_like(weights)
    generator = torch.Generator(weights.device)
    for row, seed in zip(uniform, seeds, strict=True):
        row.uniform_(generator=generator.manual_seed(seed))
    return (weights / -uniform.clamp_(min=torch.finfo().tiny).log_()).argmax(dim=1)


@lru_cache(maxsize=64)
def _list_token_ids(ranges: tuple[range, ...], device: torch.device) -> Tensor:
    return torch.cat([torch.arange(each.start, each.stop, device=device) for each in ranges])


def _read_logprobs(values: list[float], num_top: int | None) -> pb.TokenLogprobs | None:
    if num_top is None:
        return None
    logprob, *top = values
    top_ids, top_logprobs = top[: len(top) // 2], top[len(top) // 2 :]
    return pb.TokenLogprobs(
        logprob=logprob, top_ids=map(int, top_ids[:num_top]), top_logprobs=top_logprobs[:num_top]
    )
