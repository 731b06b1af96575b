"""Streaming SNAC decoding: from frames of seven codes to 24 kHz audio."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from tokenwire_router.codec_layers.layers import (
    Depthwise,
    Linear,
    Upsample,
    Waveform,
    residual_units,
)
from tokenwire_router.codec_layers.signals import PackedSignals, Span
from tokenwire_router.codec_layers.streams import (
    Chunk,
    CodecBackend,
    DecoderStream,
    Samples,
    StreamingDecoder,
)
from tokenwire_router.codec_layers.weights import (
    CheckpointError,
    Weights,
    check_config,
    fingerprint,
)
from tokenwire_router.snac.noise import noise_for
from tokenwire_router.snac.spec import (
    CODEBOOK_SIZE,
    CODES_PER_FRAME,
    CONFIG_FILE,
    SAMPLE_RATE,
    WEIGHTS_FILE,
)

_UPSAMPLING_RATES = [8, 8, 4, 2]
# A frame has four steps. These are the slots of each one's coarse, middle and fine code.
_SLOTS_BY_STEP = ((0, 1, 2), (0, 1, 3), (0, 4, 5), (0, 4, 6))
_NUM_LEVELS = 3

# Widths are read from the tensors. These settings would change the computation itself.
_REQUIRED_CONFIG = {
    "sampling_rate": SAMPLE_RATE,
    "decoder_rates": _UPSAMPLING_RATES,
    "attn_window_size": None,
    "codebook_size": CODEBOOK_SIZE,
    "vq_strides": [4, 2, 1],
    "noise": True,
    "depthwise": True,
}


def _open_checkpoint(folder: Path | str, device: torch.device | str) -> Weights:
    """Checks a checkpoint's config, and opens its weights."""
    check_config(Path(folder, CONFIG_FILE), json.loads, _REQUIRED_CONFIG)
    path = Path(folder, WEIGHTS_FILE)
    try:
        # It is a pickle, which could otherwise run any code.
        tensors = dict(torch.load(path, map_location="cpu", weights_only=True))
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error}") from error
    except Exception as error:  # of many types, and torch's message advises loading it unsafely
        message = f"Cannot read {path}: it is damaged, or holds more than tensors."
        raise CheckpointError(message) from error
    return Weights(path, tensors, torch.device(device))


class SnacStream(DecoderStream):
    """One stream's state, with the seed of its noise and the codes of an unfinished frame."""

    def __init__(self, decoder: "SnacDecoder", seed: int) -> None:
        super().__init__(decoder)
        self.seed = seed
        self.unfinished_frame: list[int] = []


class SnacDecoder(StreamingDecoder[SnacStream]):
    """Decodes SNAC codes to 24 kHz mono audio from -1 to 1, for any number of streams.

    Codes come in the order that a model writes them, seven to a frame, and may be cut anywhere.
    """

    codebook_size = CODEBOOK_SIZE

    def __init__(self, checkpoint: Path | str, device: torch.device | str = "cpu") -> None:
        weights = _open_checkpoint(checkpoint, device)
        self.device = weights.device
        levels = [weights / "quantizer.quantizers" / n for n in range(_NUM_LEVELS)]
        self._codebooks = torch.cat([level["codebook.weight"] for level in levels])
        # The sum of the levels' projections, as one product.
        self._to_latent = Linear(
            torch.cat([(level / "out_proj").normed_kernel()[:, :, 0] for level in levels], dim=1),
            torch.stack([level["out_proj.bias"] for level in levels]).sum(0),
        )
        model = weights / "decoder.model"
        self._first_conv = Depthwise((model / 0).normed_kernel(), model["0.bias"])
        self._expand = Linear((model / 1).normed_kernel()[:, :, 0], model["1.bias"])
        self._stages = [_Stage(model, n) for n in range(len(_UPSAMPLING_RATES))]
        self._waveform = Waveform(model / 6, model / 7)

    def decode(self, codes: Sequence[int], seed: int = 0) -> Samples:
        """Decodes all the codes at once, with no streaming."""
        return self.step([(self.stream(seed), codes, True)])[0]

    def stream(self, seed: int = 0) -> SnacStream:
        """Starts a stream. Its audio is exact, and begins with the third frame."""
        return SnacStream(self, seed)

    def advance(self, batch: list[Chunk[SnacStream]]) -> PackedSignals:
        signals = self._first_conv(self._latents(batch))
        signals = signals.with_rows(self._expand(signals.rows))
        for stage in self._stages:
            signals = stage(signals, [chunk.stream.seed for chunk in batch])
        return self._waveform(signals)

    def _latents(self, batch: list[Chunk[SnacStream]]) -> PackedSignals:
        """Embeds each whole frame as four latent rows, and keeps the other codes for later."""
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
            position = stream.num_codes // CODES_PER_FRAME * len(_SLOTS_BY_STEP)
            spans.append(Span(stream.history, offset, position, len(steps) - offset, is_last))
        entries = torch.tensor(steps or [[0] * _NUM_LEVELS])  # a product needs at least one row
        return PackedSignals(
            self._to_latent(self._codebooks[entries.to(self.device)].flatten(1)), spans
        )


class _Stage:
    """One of the four stages: upsampling, noise with a learnt gain, and residual units."""

    def __init__(self, model: Weights, number: int) -> None:
        block = model / (2 + number) / "block"
        self._number = number
        self._upsample = Upsample(block, _UPSAMPLING_RATES[number])
        self._noise_gain = Linear((block / "2.linear").normed_kernel()[:, :, 0])
        self._units = residual_units(block, 3, Depthwise)

    def __call__(self, signals: PackedSignals, seeds: list[int]) -> PackedSignals:
        signals = self._upsample(signals)
        noise = noise_for(signals, seeds, self._number)
        signals.rows.addcmul_(self._noise_gain(signals.rows), noise[:, None])
        for unit in self._units:
            signals = unit(signals)
        return signals


class SnacBackend(CodecBackend):
    """SNAC in the codec process. It is always exact, so it ignores `lookahead`."""

    decoder: SnacDecoder

    def __init__(self, folder: Path, device: torch.device, lookahead: int) -> None:
        self.decoder = SnacDecoder(folder, device)
        self.fingerprint = fingerprint(folder / WEIGHTS_FILE)
        self.warm_up_conditioning = [0]

    def stream(self, conditioning: list[int]) -> DecoderStream:
        [seed] = conditioning
        return self.decoder.stream(seed)

    def clone(self, samples: Samples) -> list[int]:
        raise ValueError("SNAC has no codes for a voice.")
