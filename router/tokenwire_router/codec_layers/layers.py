"""The layers of the streaming decoders. They work on matrices with one row per time step."""

from collections.abc import Callable
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn import functional

from tokenwire_router.codec_layers.signals import ConvContext, PackedSignals, Span
from tokenwire_router.codec_layers.weights import Weights

Layer = Callable[[PackedSignals], PackedSignals]

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_MIN_PACKED_VALUES = 600_000
# How many values a residual unit takes at a time. On a CPU their temporaries then stay in the
# cache, and on a GPU they do not grow with the batch.
_CPU_BLOCK_VALUES = 1 << 19
_GPU_BLOCK_VALUES = 1 << 23


class Linear:
    """A linear layer that is fast on few rows. `weight` is [out, in].

    A decoder's largest matrices meet the fewest rows, and then a plain product on a CPU spends as
    long rearranging the weights as multiplying. So those are laid out for oneDNN once. This is the
    router's only use of torch's private operators.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._bias = bias
        if _HAS_ONEDNN and weight.is_cpu and weight.numel() >= _MIN_PACKED_VALUES:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64)
        else:
            self._weight = weight.T.contiguous().T  # the order in which a product reads it

    @classmethod
    def load(cls, weights: Weights) -> Self:
        return cls(weights["weight"], weights["bias"])

    def __call__(self, rows: Tensor) -> Tensor:
        if not self._weight.is_mkldnn:
            return functional.linear(rows, self._weight, self._bias)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._weight, self._bias, "none", [], ""
        )
        return product


class Convolution(Protocol):
    """The dilated convolution of a `ResidualUnit`, which each codec chooses."""

    context: ConvContext

    def __init__(self, kernel: Tensor, bias: Tensor, dilation: int) -> None: ...

    def apply(self, rows: Tensor) -> Tensor:
        """Convolves rows that have their context, and gives `context.size` fewer."""


class Conv:
    """A convolution that keeps the length. `kernel` is [out, in, taps]."""

    def __init__(self, kernel: Tensor, bias: Tensor) -> None:
        self._num_taps = kernel.shape[2]
        self._product = Linear(kernel.transpose(1, 2).flatten(1), bias)
        self._context = ConvContext(self._num_taps // 2, self._num_taps // 2)

    def __call__(self, signals: PackedSignals) -> PackedSignals:
        rows, spans = self._context.extend(signals)
        return PackedSignals(self._product(_windows(rows, self._num_taps)), spans)


class Depthwise:
    """A depthwise convolution that keeps the length. `kernel` is [channels, 1, taps]."""

    def __init__(self, kernel: Tensor, bias: Tensor, dilation: int = 1) -> None:
        self._taps = kernel[:, 0].T.contiguous().unbind()
        self._bias = bias
        self._dilation = dilation
        half_width = dilation * (kernel.shape[2] // 2)
        self.context = ConvContext(half_width, half_width)

    def __call__(self, signals: PackedSignals) -> PackedSignals:
        rows, spans = self.context.extend(signals)
        return PackedSignals(self.apply(rows), spans)

    def apply(self, rows: Tensor) -> Tensor:
        # As fast on a CPU as torch's convolution, which makes a new plan for each length.
        length = len(rows) - self.context.size
        result = torch.addcmul(self._bias, rows[:length], self._taps[0])
        for n, tap in enumerate(self._taps[1:], start=1):
            result.addcmul_(rows.narrow(0, n * self._dilation, length), tap)
        return result


class Snake:
    """The Snake activation, x + sin²(ax) / a.

    It maps 0 to 0, so it may be applied after zero padding.
    """

    def __init__(self, weights: Weights) -> None:
        self._frequency = weights["alpha"].flatten()
        self._gain = 1 / (self._frequency + 1e-9)

    def __call__(self, rows: Tensor) -> Tensor:
        wave = (rows * self._frequency).sin_().square_()
        return torch.addcmul(rows, wave, self._gain, out=wave)


class Upsample:
    """Upsamples by `rate`, with Snake and a transposed convolution.

    That is computed as an ordinary convolution which makes `rate` rows at each step.

    The output starts `(taps - rate) / 2` rows into the first step's, and ends as far into those of
    one step past the end.
    """

    def __init__(self, block: Weights, rate: int) -> None:
        self._snake = Snake(block / 0)
        kernel = (block / 1).normed_kernel()  # [in, out, taps]
        num_taps = kernel.shape[2]
        self._rate = rate
        self._shift = (num_taps - rate) // 2
        self._num_steps = -(-num_taps // rate)
        self._context = ConvContext(self._num_steps - 1, 0, extra_steps=1)
        padded = functional.pad(kernel, (0, self._num_steps * rate - num_taps))
        by_step = padded.view(*kernel.shape[:2], self._num_steps, rate).flip(2)
        matrix = by_step.permute(3, 1, 2, 0).flatten(2).flatten(0, 1)
        self._product = Linear(matrix, block["1.bias"].repeat(rate))

    def __call__(self, signals: PackedSignals) -> PackedSignals:
        rows, spans = self._context.extend(signals)
        steps = self._product(_windows(self._snake(rows), self._num_steps))
        return PackedSignals(
            steps.view(len(steps) * self._rate, -1), list(map(self._upsampled, spans))
        )

    def _upsampled(self, span: Span) -> Span:
        """Where a stream's rows lie in the output, with the padding trimmed from both ends."""
        rate = self._rate
        first = span.position * rate - self._shift
        end = first + span.length * rate - (rate - self._shift) * span.closed
        position = max(0, first)
        length = max(0, end - position)
        offset = span.offset * rate + (position - first if length else 0)
        return Span(span.history, offset, position, length, span.closed)


class ResidualUnit:
    """Adds Snake, a dilated convolution, Snake and a mix of the channels to its input."""

    def __init__(self, weights: Weights, convolution: type[Convolution], dilation: int) -> None:
        self._first_snake = Snake(weights / 0)
        self._conv = convolution((weights / 1).normed_kernel(), weights["1.bias"], dilation)
        self._second_snake = Snake(weights / 2)
        mix = (weights / 3).normed_kernel()[:, :, 0]
        self._mix = Linear(mix, weights["3.bias"])
        block_rows = (_CPU_BLOCK_VALUES if mix.is_cpu else _GPU_BLOCK_VALUES) // len(mix)
        self._block_rows = block_rows + -block_rows % self._conv.context.multiple

    def __call__(self, signals: PackedSignals) -> PackedSignals:
        # The history holds the unit's raw input, which serves the skip path as well.
        context = self._conv.context
        rows, spans = context.extend(signals)
        output = rows.new_empty(len(rows) - context.size, rows.shape[1])
        for start in range(0, len(output), self._block_rows):
            end = start + self._block_rows
            block = rows[start : end + context.size]
            branch = self._mix(self._second_snake(self._conv.apply(self._first_snake(block))))
            torch.add(branch, block[context.before : -context.before], out=output[start:end])
        return PackedSignals(output, spans)


def residual_units(block: Weights, first: int, convolution: type[Convolution]) -> list[Layer]:
    """Loads the three units that end a decoder's stage. `first` is the first one's index."""
    return [
        ResidualUnit(block / n / "block", convolution, dilation)
        for n, dilation in enumerate((1, 3, 9), start=first)
    ]


class Waveform:
    """The output layer: Snake, a convolution to one channel, and tanh.

    It multiplies first, so that the history holds a value for each tap and not for each channel.
    """

    def __init__(self, snake: Weights, conv: Weights) -> None:
        self._snake = Snake(snake)
        taps = conv.normed_kernel()[0].T
        self._num_taps = len(taps)
        self._product = Linear(taps)
        self._bias = conv["bias"]
        self._context = ConvContext(self._num_taps // 2, self._num_taps // 2)

    def __call__(self, signals: PackedSignals) -> PackedSignals:
        products = signals.with_rows(self._product(self._snake(signals.rows)))
        rows, spans = self._context.extend(products)
        sums = rows.unfold(0, self._num_taps, 1).diagonal(dim1=1, dim2=2).sum(1)
        return PackedSignals(sums.add_(self._bias).tanh_(), spans)


def _windows(rows: Tensor, count: int) -> Tensor:
    """Concatenates each row with those that follow it, `count` in all."""
    return rows.unfold(0, count, 1).transpose(1, 2).contiguous().flatten(1)
