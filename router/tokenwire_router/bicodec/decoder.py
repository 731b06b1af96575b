"""Streaming BiCodec decoding: from semantic codes and a voice to 16 kHz audio."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from tokenwire_router.bicodec.checkpoint import UPSAMPLING_RATES, open_checkpoint
from tokenwire_router.bicodec.prenet import Prenet
from tokenwire_router.bicodec.speaker import SpeakerEncoder
from tokenwire_router.bicodec.spec import (
    DEFAULT_LOOKAHEAD,
    EXACT_LOOKAHEAD,
    GLOBAL_CODEBOOK_SIZE,
    GLOBAL_CODES_PER_VOICE,
    MIN_LOOKAHEAD,
    SEMANTIC_CODEBOOK_SIZE,
    WEIGHTS_FILE,
)
from tokenwire_router.bicodec.winograd import WinogradConv
from tokenwire_router.codec_layers.layers import (
    Conv,
    Layer,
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
    check_codes,
)
from tokenwire_router.codec_layers.weights import Weights, fingerprint


class BiCodecStream(DecoderStream):
    """One stream's state, with its voice's speaker embedding and the prenet's affines."""

    def __init__(
        self, decoder: "BiCodecDecoder", speaker: Tensor, affines: Tensor, lookahead: int
    ) -> None:
        super().__init__(decoder)
        self.speaker = speaker
        self.affines = affines
        self.lookahead = lookahead


class BiCodecDecoder(StreamingDecoder[BiCodecStream]):
    """Decodes semantic codes to 16 kHz mono audio from -1 to 1, for any number of streams."""

    codebook_size = SEMANTIC_CODEBOOK_SIZE

    def __init__(self, checkpoint: Path | str, device: torch.device | str = "cpu") -> None:
        weights = open_checkpoint(checkpoint, device)
        self.device = weights.device
        self._project_digits = Linear.load(weights / "speaker_encoder.quantizer.project_out")
        self._to_speaker = Linear.load(weights / "speaker_encoder.project")
        self._prenet = Prenet(weights)
        self._generator = _wave_generator(weights / "decoder.model")

    def decode(self, semantic_codes: Sequence[int], global_codes: Sequence[int]) -> Samples:
        """Decodes all the codes at once, with no streaming."""
        return self.step([(self.stream(global_codes), semantic_codes, True)])[0]

    @torch.inference_mode()
    def stream(
        self, global_codes: Sequence[int], lookahead: int = DEFAULT_LOOKAHEAD
    ) -> BiCodecStream:
        """Starts a stream. A code's audio comes once `lookahead` later codes are known."""
        if len(global_codes) != GLOBAL_CODES_PER_VOICE:
            raise ValueError(
                f"A voice has {GLOBAL_CODES_PER_VOICE} codes, not {len(global_codes)}."
            )
        if not MIN_LOOKAHEAD <= lookahead <= EXACT_LOOKAHEAD:
            raise ValueError(f"lookahead must be from {MIN_LOOKAHEAD} to {EXACT_LOOKAHEAD}.")
        check_codes(global_codes, GLOBAL_CODEBOOK_SIZE)
        codes = torch.tensor(global_codes, device=self.device)
        digits = codes[:, None] // 4 ** torch.arange(6, device=self.device) % 4
        speaker = self._to_speaker(self._project_digits(digits / 2 - 1).T.reshape(1, -1))[0]
        return BiCodecStream(self, speaker, self._prenet.speaker_affines(speaker), lookahead)

    def advance(self, batch: list[Chunk[BiCodecStream]]) -> PackedSignals:
        spans, codes = [], list[int]()
        for stream, new_codes, is_last in batch:
            # A short look-ahead is taken from the prenet alone, which runs on as if the stream
            # ended here. The generator still sees one continuous input, so there are no joins.
            closed = is_last or stream.lookahead < EXACT_LOOKAHEAD
            wait = 0 if is_last else stream.lookahead - MIN_LOOKAHEAD
            place = len(codes), stream.num_codes, len(new_codes)
            spans.append(Span(stream.history, *place, closed, max_provisional=wait))
            codes += new_codes
        tokens = PackedSignals(torch.tensor(codes, dtype=torch.int64).to(self.device), spans)

        rows, spans = self._prenet(tokens, [chunk.stream.affines for chunk in batch])
        signals = PackedSignals(rows, list(map(_final_rows, spans, batch)))
        rows.add_(signals.per_row(torch.stack([chunk.stream.speaker for chunk in batch])))
        for layer in self._generator:
            signals = layer(signals)
        return signals


def _wave_generator(model: Weights) -> list[Layer]:
    """Loads the layers that make 320 samples of each code's feature vector."""
    layers: list[Layer] = [Conv((model / 0).normed_kernel(), model["0.bias"])]
    for stage, rate in enumerate(UPSAMPLING_RATES, start=1):
        block = model / stage / "block"
        layers += [Upsample(block, rate), *residual_units(block, 2, WinogradConv)]
    return [*layers, Waveform(model / 5, model / 6)]


def _final_rows(span: Span, chunk: Chunk[BiCodecStream]) -> Span:
    """Narrows a span of the prenet's output to the rows that will not be computed again."""
    length = span.length - span.provisional
    return Span(span.history, span.offset, span.position, length, chunk.is_last)


class BiCodecBackend(CodecBackend):
    """BiCodec in the codec process: its decoder, and its speaker encoder for cloning."""

    decoder: BiCodecDecoder

    def __init__(self, folder: Path, device: torch.device, lookahead: int) -> None:
        self.decoder = BiCodecDecoder(folder, device)
        self.fingerprint = fingerprint(folder / WEIGHTS_FILE)
        self.warm_up_conditioning = [0] * GLOBAL_CODES_PER_VOICE
        self._speaker_encoder = SpeakerEncoder(folder)
        self._lookahead = lookahead

    def stream(self, conditioning: list[int]) -> DecoderStream:
        return self.decoder.stream(conditioning, self._lookahead)

    def clone(self, samples: Samples) -> list[int]:
        return self._speaker_encoder.encode(samples)
