"""Puts images' tokens into a prompt, and says where in it each image is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from tokenwire_worker.engines.transformers.block_pool import BLOCK_SIZE
from tokenwire_worker.images.store import StoredImage


class ImageLayout(NamedTuple):
    """The tokens that stand for one image, with indexes and positions counted from its first."""

    token_ids: list[int]
    positions: Tensor | None  # [axis, token], if the model has rotary positions in several axes
    bidirectional: list[range]  # runs of tokens that all attend to each other

    @property
    def num_tokens(self) -> int:
        return len(self.token_ids)


class ImageSpan(NamedTuple):
    """The indexes of a prompt, from `start` up to `end`, that an image takes."""

    image: StoredImage[ImageLayout]
    start: int
    end: int


@dataclass
class PromptImages:
    """The images in one prompt, and what they change in its caching, positions and attention."""

    spans: list[ImageSpan]
    is_causal_without_window: bool = False  # whether only sliding layers look ahead in an image
    block_salts: dict[int, bytes] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._bidirectional: list[range] = []
        for image, start, _ in self.spans:
            # A block's hash covers all before it, so an image's first block salts the rest.
            block, salt = start // BLOCK_SIZE, f"{start}:{image.key}".encode()
            self.block_salts[block] = self.block_salts.get(block, b"") + salt
            runs = image.layout.bidirectional
            self._bidirectional += (range(start + run.start, start + run.stop) for run in runs)
        self._end = self.spans[-1].end
        self._positions, self._next_position = self._number_tokens()

    def find_spans(self, start: int, end: int) -> list[ImageSpan]:
        """The images that have a token from `start` up to `end`."""
        if start >= self._end:
            return []
        return [span for span in self.spans if span.start < end and start < span.end]

    def find_chunk_end(self, end: int) -> int:
        """The first index from `end` on at which a chunk may end."""
        if end >= self._end:
            return end
        return next((run.stop for run in self._bidirectional if run.start < end < run.stop), end)

    def find_horizons(self, start: int, end: int, window: int | None) -> Tensor:
        """The last index that each token from `start` up to `end` attends to, as [1, token]."""
        horizons = torch.arange(start, end)
        if start < self._end and (window or not self.is_causal_without_window):
            for run in self._bidirectional:
                horizons[max(run.start - start, 0) : max(run.stop - start, 0)] = run.stop - 1
        return horizons[None]

    def find_positions(self, start: int, end: int) -> Tensor:
        """The rotary positions, as [axis, token], from `start` up to `end`."""
        after = torch.arange(min(max(start, self._end), end), end) + self._next_position - self._end
        return torch.cat([self._positions[:, start:end], after.expand(len(self._positions), -1)], 1)

    def _number_tokens(self) -> tuple[Tensor, int]:
        """Gives the positions up to the last image's end, and the one that text goes on from."""
        pieces, index, position = [], 0, 0
        for image, start, end in self.spans:
            if (own := image.layout.positions) is None:
                return torch.arange(self._end)[None], self._end
            pieces.append(torch.arange(position, position + start - index).expand(len(own), -1))
            pieces.append(own + position + start - index)
            index, position = end, int(pieces[-1].max()) + 1
        return torch.cat(pieces, 1), position


def expand_prompt(
    prompt_ids: list[int],
    placeholder: int,
    images: Sequence[StoredImage[ImageLayout]],
    merges: Mapping[tuple[int, int], int],
) -> tuple[list[int], list[ImageSpan]]:
    """Replaces each placeholder by its image's tokens.

    `merges` has the pairs of tokens that become one where an image's tokens meet their neighbours.
    """
    token_ids: list[int] = []
    spans, index = [], 0

    def append(piece: list[int]) -> None:
        if token_ids and piece and (pair := (token_ids[-1], piece[0])) in merges:
            token_ids[-1], piece = merges[pair], piece[1:]
        token_ids.extend(piece)

    for image in images:
        found = prompt_ids.index(placeholder, index)
        append(prompt_ids[index:found])
        append(image.layout.token_ids)
        spans.append(ImageSpan(image, len(token_ids) - image.layout.num_tokens, len(token_ids)))
        index = found + 1
    append(prompt_ids[index:])
    return token_ids, spans
