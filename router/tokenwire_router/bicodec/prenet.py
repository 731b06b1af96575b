"""BiCodec's prenet, which turns semantic codes into one feature vector each.

It is 5% of the decoder's work, and 85% of its receptive field.
"""

import torch
from torch import Tensor
from torch.nn import functional

from tokenwire_router.bicodec.checkpoint import PRENET_DEPTH
from tokenwire_router.codec_layers.layers import Conv, Depthwise, Linear
from tokenwire_router.codec_layers.signals import PackedSignals
from tokenwire_router.codec_layers.weights import Weights

# In training, the first two stacks each follow a resampler. At ratio 1 it sums three copies.
_RESAMPLER_GAIN = 3


class Prenet:
    """Embeds the codes, and runs three ConvNeXt stacks. The speaker sets the last one's norms."""

    def __init__(self, weights: Weights) -> None:
        quantizer, prenet = weights / "quantizer", weights / "prenet"
        widen = quantizer / "out_project"
        # All that comes before the first convolution is linear, so it folds into the codebook.
        vectors = functional.linear(
            quantizer["codebook.weight"], widen.normed_kernel()[:, :, 0], widen["bias"]
        )
        self._embedding = Linear.load(prenet / "linear_pre")(vectors)

        self._first_stacks: list[tuple[_Stack, Tensor]] = []
        for stack in (prenet / "downsample.0.1", prenet / "downsample.1.1"):
            affines = torch.stack([_affine(norm) for norm in _norms(stack, depth=2)])
            self._first_stacks.append((_Stack(stack, depth=2), affines[:, None]))

        backbone = prenet / "vocos_backbone"
        self._backbone = _Stack(backbone, PRENET_DEPTH)
        adaptive_norms = [
            n / part for n in _norms(backbone, PRENET_DEPTH) for part in ("scale", "shift")
        ]
        self._to_affines = Linear(
            torch.cat([norm["weight"] for norm in adaptive_norms]),
            torch.cat([norm["bias"] for norm in adaptive_norms]),
        )
        self._output = Linear.load(prenet / "linear")

    def speaker_affines(self, speaker: Tensor) -> Tensor:
        """The scale and shift that a speaker gives each backbone norm, as [norms, 2, channels]."""
        return self._to_affines(speaker[None]).view(PRENET_DEPTH + 1, 2, -1)

    def __call__(self, codes: PackedSignals, speaker_affines: list[Tensor]) -> PackedSignals:
        signals = codes.with_rows(self._embedding[codes.rows])
        for stack, affines in self._first_stacks:
            signals = stack(signals.with_rows(_RESAMPLER_GAIN * signals.rows), affines)
        signals = self._backbone(signals, torch.stack(speaker_affines, dim=1))
        return signals.with_rows(self._output(signals.rows))


class _Stack:
    """A convolution and `depth` ConvNeXt blocks, with layer norms whose affines are passed in."""

    def __init__(self, weights: Weights, depth: int) -> None:
        self._embed = Conv(weights["embed.weight"], weights["embed.bias"])
        self._blocks = [_ConvNeXtBlock(weights / "convnext" / n) for n in range(depth)]
        self._final_affine = _affine(weights / "final_layer_norm")[None]

    def __call__(self, signals: PackedSignals, affines: Tensor) -> PackedSignals:
        signals = self._embed(signals)
        signals = signals.with_rows(_normalize(signals, affines[0]))
        for block, affine in zip(self._blocks, affines[1:], strict=True):
            signals = block(signals, affine)
        return signals.with_rows(_normalize(signals, self._final_affine))


class _ConvNeXtBlock:
    """A residual block of a depthwise convolution, a layer norm and a two-layer MLP."""

    def __init__(self, weights: Weights) -> None:
        self._conv = Depthwise(weights["dwconv.weight"], weights["dwconv.bias"])
        self._expand = Linear.load(weights / "pwconv1")
        gain = weights["gamma"]
        self._contract = Linear(
            gain[:, None] * weights["pwconv2.weight"], gain * weights["pwconv2.bias"]
        )

    def __call__(self, signals: PackedSignals, affine: Tensor) -> PackedSignals:
        context = self._conv.context
        rows, spans = context.extend(signals)
        hidden = self._expand(_normalize(PackedSignals(self._conv.apply(rows), spans), affine))
        branch = self._contract(functional.gelu(hidden))
        return PackedSignals(branch.add_(rows[context.before : -context.before]), spans)


def _norms(stack: Weights, depth: int) -> list[Weights]:
    return [stack / "norm", *(stack / "convnext" / n / "norm" for n in range(depth))]


def _affine(norm: Weights) -> Tensor:
    return torch.stack([norm["weight"], norm["bias"]])


def _normalize(signals: PackedSignals, affine: Tensor) -> Tensor:
    """Applies a layer norm. `affine` is [streams, 2, channels], or has one entry for all."""
    scale, shift = (affine if len(affine) == 1 else signals.per_row(affine)).unbind(1)
    standard = functional.layer_norm(signals.rows, signals.rows.shape[1:], eps=1e-6)
    return torch.addcmul(shift, standard, scale)
