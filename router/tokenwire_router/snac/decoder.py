"""Streaming SNAC decoding: from frames of seven codes to 24 kHz audio."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tokenwire_router.codec_layers.layers import Depthwise, Upsample, Waveform, residual_units
from tokenwire_router.codec_layers.linear import Linear
from tokenwire_router.codec_layers.signals import Signals, Span
from tokenwire_router.codec_layers.streams import Feed, Samples, Stream, StreamingDecoder
from tokenwire_router.codec_layers.weights import Weights
from tokenwire_router.snac.checkpoint import UPSAMPLING_RATES, open_checkpoint
from tokenwire_router.snac.constants import CODEBOOK_SIZE, CODES_PER_FRAME
from tokenwire_router.snac.noise import noise_for

# A frame has four steps. These are the slots of each one's coarse, middle and fine code.
_SLOTS_BY_STEP = ((0, 1, 2), (0, 1, 3), (0, 4, 5), (0, 4, 6))
_NUM_LEVELS = 3


class SnacStream(Stream):
    """One utterance, with the seed of its noise."""

    def __init__(self, decoder: "SnacDecoder", seed: int) -> None:
        super().__init__(decoder)
        self.seed = seed
        self.unfinished_frame: list[int] = []


class SnacDecoder(StreamingDecoder[SnacStream]):
    """The weights, which any number of streams share. Audio is 24 kHz mono, from -1 to 1.

    Codes come in the order that a model writes them, seven to a frame, and may be cut anywhere.
    """

    codebook_size = CODEBOOK_SIZE

    def __init__(self, checkpoint: Path | str, device: torch.device | str = "cpu") -> None:
        weights = open_checkpoint(checkpoint, device)
        self.device = weights.device
        levels = [weights / "quantizer.quantizers" / n for n in range(_NUM_LEVELS)]
        self._codebooks = torch.cat([level["codebook.weight"] for level in levels])
        # The sum of the levels' projections, as one product.
        self._to_latent = Linear(
            torch.cat([(level / "out_proj").normed_kernel()[:, :, 0] for level in levels], dim=1),
            torch.stack([level["out_proj.bias"] for level in levels]).sum(0),
        )
        model = weights / "decoder.model"
        self._opening = Depthwise((model / 0).normed_kernel(), model["0.bias"])
        self._widen = Linear((model / 1).normed_kernel()[:, :, 0], model["1.bias"])
        self._stages = [_Stage(model, n) for n in range(len(UPSAMPLING_RATES))]
        self._waveform = Waveform(model / 6, model / 7)

    def decode(self, codes: Sequence[int], seed: int = 0) -> Samples:
        """A whole utterance at once."""
        return self.step([(self.stream(seed), codes, True)])[0]

    def stream(self, seed: int = 0) -> SnacStream:
        """Starts an utterance. Its audio is exact, and begins with the third frame."""
        return SnacStream(self, seed)

    def advance(self, batch: list[Feed[SnacStream]]) -> Signals:
        signals = self._opening(self._latents(batch))
        signals = signals.with_rows(self._widen(signals.rows))
        for stage in self._stages:
            signals = stage(signals, [feed.stream.seed for feed in batch])
        return self._waveform(signals)

    def _latents(self, batch: list[Feed[SnacStream]]) -> Signals:
        steps: list[list[int]] = []
        spans = []
        for stream, new_codes, is_last in batch:
            codes = [*stream.unfinished_frame, *new_codes]
            end = len(codes) - len(codes) % CODES_PER_FRAME
            stream.unfinished_frame = codes[end:]
            offset = len(steps)
            steps += (
                [codes[start + slot] + level * CODEBOOK_SIZE for level, slot in enumerate(slots)]
                for start in range(0, end, CODES_PER_FRAME)
                for slots in _SLOTS_BY_STEP
            )
            position = stream.num_tokens // CODES_PER_FRAME * len(_SLOTS_BY_STEP)
            spans.append(Span(stream.history, offset, position, len(steps) - offset, is_last))
        entries = torch.tensor(steps or [[0] * _NUM_LEVELS])  # a product needs at least one row
        return Signals(self._to_latent(self._codebooks[entries.to(self.device)].flatten(1)), spans)


class _Stage:
    """Upsamples, adds noise as loud as the signal asks for, and refines the result."""

    def __init__(self, model: Weights, number: int) -> None:
        block = model / (2 + number) / "block"
        self._number = number
        self._upsample = Upsample(block, UPSAMPLING_RATES[number])
        self._noise_gain = Linear((block / "2.linear").normed_kernel()[:, :, 0])
        self._units = residual_units(block, 3, Depthwise)

    def __call__(self, signals: Signals, seeds: list[int]) -> Signals:
        signals = self._upsample(signals)
        noise = noise_for(signals, seeds, self._number)
        signals.rows.addcmul_(self._noise_gain(signals.rows), noise[:, None])
        for unit in self._units:
            signals = unit(signals)
        return signals
