"""Attention over a paged cache, for the chunks of many requests packed into one row of tokens.

Everything else in a transformer treats each token alone, so with this function plugged in, the
model's own forward pass serves a whole batch without padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from tokenwire_worker.engines.transformers.block_pool import BLOCK_SIZE, count_blocks
from tokenwire_worker.engines.transformers.scheduler import Chunk
from tokenwire_worker.engines.transformers.transfer import upload

IMPLEMENTATION = "tokenwire"

# Decoding requests attend in groups, padded to the longest. These bound the copy and the padding.
_MAX_GROUP_TOKENS = {"cpu": 2048}
_MAX_GROUP_TOKENS_ON_GPU = 65_536
_MAX_LENGTH_RATIO = 1.5

_UNSUPPORTED_OPTIONS = ("softcap", "s_aux", "position_bias", "head_mask", "indices")


class KVCache:
    """Every layer's keys and values, as [slot, head, channel].

    A layer's tensors are allocated when it first attends.
    """

    def __init__(self, num_blocks: int) -> None:
        self.num_blocks = num_blocks
        self._num_slots = num_blocks * BLOCK_SIZE
        self._layers: list[tuple[Tensor, Tensor]] = []

    @property
    def bytes_per_token(self) -> int:
        return sum(keys[0].nbytes + values[0].nbytes for keys, values in self._layers)

    def store(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Writes new keys and values to their slots, and gives the layer's whole cache."""
        if layer == len(self._layers):
            keys, values = (new.new_empty(self._num_slots, *new.shape[1:]) for new in (key, value))
            self._layers.append((keys, values))
        keys, values = self._layers[layer]
        return keys.index_copy_(0, slots, key), values.index_copy_(0, slots, value)


@dataclass(frozen=True, slots=True)
class _AttentionGroup:
    """The rows of one attention call: a prefill chunk, or one token of several requests."""

    rows: slice
    slots: Tensor  # [request * position]
    num_requests: int
    mask: Tensor | None

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """Attends to the cache. `query` and the result are [token, key head, group, channel]."""
        query = query[self.rows]
        key, value = (
            stored.index_select(0, self.slots).unflatten(0, (self.num_requests, -1)).transpose(1, 2)
            for stored in (keys, values)
        )
        # Both layouts let query heads share a key head without a copy of it, on every backend.
        if len(query) == self.num_requests:
            return scaled_dot_product_attention(query, key, value, self.mask, scale=scale)
        key, value = (x.transpose(0, 1).expand(-1, query.shape[2], -1, -1) for x in (key, value))
        query = query.permute(1, 2, 0, 3)
        output = scaled_dot_product_attention(query, key, value, self.mask, scale=scale)
        return output.permute(2, 0, 1, 3)


class PackedBatch:
    """Computes attention for one step's chunks, layer by layer.

    It needs the fewest groups if single tokens come together, sorted by length.
    """

    def __init__(self, chunks: Sequence[Chunk], cache: KVCache, device: torch.device) -> None:
        self.chunks = chunks
        self._cache = cache
        self._device = device
        self._slots = {chunk: _find_slots(chunk) for chunk in chunks}
        self._new_slots = upload(torch.cat([self._slots[c][c.start :] for c in chunks]), device)
        self._groups: dict[int | None, list[_AttentionGroup]] = {}
        self._layer = 0

    @property
    def windows(self) -> set[int | None]:
        """The sliding windows that layers have asked for."""
        return set(self._groups)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Caches the next layer's keys and values, and attends. All are [token, head, channel]."""
        keys, values = self._cache.store(self._layer, self._new_slots, key, value)
        self._layer += 1
        if window not in self._groups:
            self._groups[window] = list(self._make_groups(window, query.dtype))
        query = query.unflatten(1, (key.shape[1], -1))
        outputs = [group.attend(query, keys, values, scale) for group in self._groups[window]]
        return torch.cat(outputs).flatten(1, 2)

    def _make_groups(self, window: int | None, dtype: torch.dtype) -> Iterator[_AttentionGroup]:
        row = 0
        for chunks in self._split(window):
            first = torch.tensor([_first_visible(chunk, window) for chunk in chunks])
            length = max(_num_visible(chunk, window) for chunk in chunks)
            positions = first[:, None] + torch.arange(length)
            # Padding repeats a request's own last slot: an unwritten one might hold a NaN.
            slots = torch.cat(
                [
                    self._slots[chunk][visible.clamp(max=chunk.end - 1)]
                    for chunk, visible in zip(chunks, positions, strict=True)
                ]
            )
            queries = torch.stack([torch.arange(chunk.start, chunk.end) for chunk in chunks])
            queries, positions, slots = (
                upload(x, self._device) for x in (queries, positions, slots)
            )
            horizons, lead = queries, chunks[0]
            if (images := lead.sequence.images) and lead.num_tokens > 1:
                horizons = upload(images.find_horizons(lead.start, lead.end, window), self._device)
            mask = _make_mask(queries, horizons, positions, window, dtype)
            yield _AttentionGroup(slice(row, row + queries.numel()), slots, len(chunks), mask)
            row += queries.numel()

    def _split(self, window: int | None) -> Iterator[list[Chunk]]:
        """Groups neighbouring single tokens whose sequences have about the same length."""
        max_tokens = _MAX_GROUP_TOKENS.get(self._device.type, _MAX_GROUP_TOKENS_ON_GPU)
        group = [self.chunks[0]]
        for chunk in self.chunks[1:]:
            length = _num_visible(chunk, window)
            if (
                chunk.num_tokens == group[0].num_tokens == 1
                and length <= _num_visible(group[0], window) * _MAX_LENGTH_RATIO + BLOCK_SIZE
                and length * (len(group) + 1) <= max_tokens
            ):
                group.append(chunk)
            else:
                yield group
                group = [chunk]
        yield group


def _find_slots(chunk: Chunk) -> Tensor:
    """Gives the cache slot of each position up to the chunk's end."""
    blocks = torch.tensor(chunk.sequence.block_table[: count_blocks(chunk.end)])
    return (blocks[:, None] * BLOCK_SIZE + torch.arange(BLOCK_SIZE)).flatten()[: chunk.end]


def _first_visible(chunk: Chunk, window: int | None) -> int:
    return max(0, chunk.start - window + 1) if window else 0


def _num_visible(chunk: Chunk, window: int | None) -> int:
    return chunk.end - _first_visible(chunk, window)


def _make_mask(
    queries: Tensor, horizons: Tensor, keys: Tensor, window: int | None, dtype: torch.dtype
) -> Tensor | None:
    """Builds the additive mask from query and key positions, all [request, position].

    A query sees up to its horizon, which is its own position except inside some models' images.
    """
    if queries.numel() == 1:
        return None
    queries, keys = queries[:, None, :, None], keys[:, None, None, :]
    hidden = keys > horizons[:, None, :, None]
    if window:
        hidden |= keys <= queries - window
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def _packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_batch: PackedBatch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """The attention function that transformers calls in each layer."""
    if attention_mask is not None:
        raise NotImplementedError("its attention has a mask of its own")
    for name in _UNSUPPORTED_OPTIONS:
        if options.get(name) is not None:
            raise NotImplementedError(f"its attention uses {name}")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return packed_batch.attend(query, key, value, scaling, sliding_window)[None], None


AttentionInterface.register(IMPLEMENTATION, _packed_attention)
