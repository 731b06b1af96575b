"""Streaming BiCodec decoding: from semantic codes and a voice to 16 kHz audio."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from tokenwire_router.bicodec.checkpoint import UPSAMPLING_RATES, open_checkpoint
from tokenwire_router.bicodec.constants import (
    DEFAULT_LOOKAHEAD,
    EXACT_LOOKAHEAD,
    GLOBAL_CODEBOOK_SIZE,
    GLOBAL_CODES_PER_VOICE,
    MIN_LOOKAHEAD,
    SEMANTIC_CODEBOOK_SIZE,
)
from tokenwire_router.bicodec.prenet import Prenet
from tokenwire_router.bicodec.winograd import WinogradConv
from tokenwire_router.codec_layers.layers import Conv, Layer, Upsample, Waveform, residual_units
from tokenwire_router.codec_layers.linear import Linear
from tokenwire_router.codec_layers.signals import Signals, Span
from tokenwire_router.codec_layers.streams import (
    Feed,
    Samples,
    Stream,
    StreamingDecoder,
    check_codes,
)
from tokenwire_router.codec_layers.weights import Weights


class DecoderStream(Stream):
    """One utterance, with what the decoder has made of its voice."""

    def __init__(
        self, decoder: "BiCodecDecoder", speaker: Tensor, style: Tensor, lookahead: int
    ) -> None:
        super().__init__(decoder)
        self.speaker = speaker
        self.style = style
        self.lookahead = lookahead


class BiCodecDecoder(StreamingDecoder[DecoderStream]):
    """The weights, which any number of streams share. Audio is 16 kHz mono, from -1 to 1."""

    codebook_size = SEMANTIC_CODEBOOK_SIZE

    def __init__(self, checkpoint: Path | str, device: torch.device | str = "cpu") -> None:
        weights = open_checkpoint(checkpoint, device)
        self.device = weights.device
        self._widen_digits = Linear.load(weights / "speaker_encoder.quantizer.project_out")
        self._to_speaker = Linear.load(weights / "speaker_encoder.project")
        self._prenet = Prenet(weights)
        self._generator = _wave_generator(weights / "decoder.model")

    def decode(self, semantic_codes: Sequence[int], global_codes: Sequence[int]) -> Samples:
        """A whole utterance at once."""
        return self.step([(self.stream(global_codes), semantic_codes, True)])[0]

    @torch.inference_mode()
    def stream(
        self, global_codes: Sequence[int], lookahead: int = DEFAULT_LOOKAHEAD
    ) -> DecoderStream:
        """Starts an utterance. A token's audio comes once `lookahead` later tokens are known."""
        if len(global_codes) != GLOBAL_CODES_PER_VOICE:
            raise ValueError(
                f"A voice has {GLOBAL_CODES_PER_VOICE} codes, not {len(global_codes)}."
            )
        if not MIN_LOOKAHEAD <= lookahead <= EXACT_LOOKAHEAD:
            raise ValueError(f"lookahead must be from {MIN_LOOKAHEAD} to {EXACT_LOOKAHEAD}.")
        check_codes(global_codes, GLOBAL_CODEBOOK_SIZE)
        codes = torch.tensor(global_codes, device=self.device)
        digits = codes[:, None] // 4 ** torch.arange(6, device=self.device) % 4
        speaker = self._to_speaker(self._widen_digits(digits / 2 - 1).T.reshape(1, -1))[0]
        return DecoderStream(self, speaker, self._prenet.style(speaker), lookahead)

    def advance(self, batch: list[Feed[DecoderStream]]) -> Signals:
        spans, codes = [], list[int]()
        for stream, new_codes, is_last in batch:
            # A short look-ahead is taken from the prenet alone, which runs on as if the stream
            # ended here. The generator still sees one continuous input, so there are no joins.
            closed = is_last or stream.lookahead < EXACT_LOOKAHEAD
            wait = 0 if is_last else stream.lookahead - MIN_LOOKAHEAD
            place = len(codes), stream.num_tokens, len(new_codes)
            spans.append(Span(stream.history, *place, closed, max_provisional=wait))
            codes += new_codes
        tokens = Signals(torch.tensor(codes, dtype=torch.int64).to(self.device), spans)

        rows, spans = self._prenet(tokens, [feed.stream.style for feed in batch])
        signals = Signals(rows, list(map(_settled, spans, batch)))
        rows.add_(signals.per_row(torch.stack([feed.stream.speaker for feed in batch])))
        for layer in self._generator:
            signals = layer(signals)
        return signals


def _wave_generator(model: Weights) -> list[Layer]:
    """The layers that make 320 samples of each token's feature vector."""
    layers: list[Layer] = [Conv((model / 0).normed_kernel(), model["0.bias"])]
    for stage, rate in enumerate(UPSAMPLING_RATES, start=1):
        block = model / stage / "block"
        layers += [Upsample(block, rate), *residual_units(block, 2, WinogradConv)]
    return [*layers, Waveform(model / 5, model / 6)]


def _settled(span: Span, feed: Feed[DecoderStream]) -> Span:
    """Those of the prenet's rows that will not be computed again."""
    length = span.length - span.provisional
    return Span(span.history, span.offset, span.position, length, feed.is_last)
