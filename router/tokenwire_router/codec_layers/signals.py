"""Packs a batch of streams into one matrix, and carries each layer's context between chunks.

A signal has one row per time step. The streams' rows stand one after another, each with the rows
around it that a layer needs, and the layer runs over them all as if they were one signal. What it
makes where two streams meet is left as a gap, which the next layer skips. So a layer is the same
few operations however many streams there are, and needs no table of indices.
"""

from typing import NamedTuple

import torch
from torch import Tensor

History = dict["ConvContext", Tensor]  # the rows that each layer keeps from a stream's last chunk


class Span(NamedTuple):
    """Where one stream's rows lie in the packed matrix, and in the stream."""

    history: History
    offset: int  # of its first row, in the matrix
    position: int  # of that row, in the stream
    length: int
    # Zeros follow these rows, because the stream ends here or is treated as if it did.
    closed: bool
    # This many of the last rows depend on such an assumed end, and will be computed again.
    provisional: int = 0
    # A row with this many after it is kept as it is, even if it depends on an assumed end.
    max_provisional: int = 0


class PackedSignals(NamedTuple):
    """The signals of several streams as one matrix, with a span for each stream."""

    rows: Tensor
    spans: list[Span]

    def with_rows(self, rows: Tensor) -> "PackedSignals":
        return PackedSignals(rows, self.spans)

    def split(self) -> list[Tensor]:
        return [self.rows[span.offset : span.offset + span.length] for span in self.spans]

    def per_row(self, per_stream: Tensor) -> Tensor:
        """Repeats each stream's entry for each of its rows, and for the gap after them."""
        if len(self.spans) == 1:
            return per_stream.expand(len(self.rows), *per_stream.shape[1:])
        edges = torch.tensor([0, *(span.offset for span in self.spans[1:]), len(self.rows)])
        counts = edges.clamp(max=len(self.rows)).diff().to(per_stream.device, non_blocking=True)
        return per_stream.repeat_interleave(counts, dim=0, output_size=len(self.rows))


class ConvContext:
    """Gives a convolution the `before` and `after` rows of each step, across chunk boundaries.

    The layer makes `extra_steps` past the end of its input. The steps of a batch are rounded up to
    a `multiple`, and there is always at least one.
    """

    def __init__(self, before: int, after: int, extra_steps: int = 0, multiple: int = 1) -> None:
        self.before = before
        self.size = before + after
        self._end_padding = after + extra_steps
        self.multiple = multiple

    def extend(self, signals: PackedSignals) -> PackedSignals:
        """Puts each stream's history and padding around its new rows, and updates the history.

        It returns the layer's input, with the spans of the layer's output. Output row n reads from
        input row n on.
        """
        zeros = signals.rows.new_zeros(self.size + self.multiple, signals.rows.shape[1])
        start_padding, end_padding = zeros[: self.before], zeros[: self._end_padding]
        parts, spans, kept = [], [], []
        offset = 0
        for span, new in zip(signals.spans, signals.split(), strict=True):
            past = span.history.get(self, start_padding)
            parts += [past, new, end_padding] if span.closed else [past, new]
            known = past.shape[0] + span.length
            settled = known - span.provisional
            size = known + self._end_padding * span.closed
            length = max(0, size - self.size)
            settled_length = max(0, settled - self.size, length - span.max_provisional)

            position = span.position - past.shape[0] + self.before
            limits = length - settled_length, span.max_provisional
            spans.append(Span(span.history, offset, position, length, span.closed, *limits))
            kept.append(slice(offset + settled_length, offset + settled))
            offset += size

        num_steps = max(1, offset - self.size)
        num_steps += -num_steps % self.multiple
        rows = torch.cat([*parts, zeros[: num_steps + self.size - offset]])
        # A copy, or the history would keep the whole batch alive.
        tails = torch.cat([rows[part] for part in kept])
        sizes = [part.stop - part.start for part in kept]
        for span, tail in zip(spans, tails.split_with_sizes(sizes), strict=True):
            span.history[self] = tail
        return PackedSignals(rows, spans)
