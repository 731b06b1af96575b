"""BiCodec in the codec process."""

from pathlib import Path

import torch

from tokenwire_router.bicodec.constants import GLOBAL_CODES_PER_VOICE, WEIGHTS_FILE
from tokenwire_router.bicodec.decoder import BiCodecDecoder
from tokenwire_router.bicodec.speaker import SpeakerEncoder
from tokenwire_router.codec_layers.streams import Samples, ServedDecoder, Stream
from tokenwire_router.codec_layers.weights import fingerprint


class ServedBiCodec(ServedDecoder):
    decoder: BiCodecDecoder

    def __init__(self, folder: Path, device: torch.device, lookahead: int) -> None:
        self.decoder = BiCodecDecoder(folder, device)
        self.fingerprint = fingerprint(folder / WEIGHTS_FILE)
        self.plain_conditioning = [0] * GLOBAL_CODES_PER_VOICE
        self._speaker_encoder = SpeakerEncoder(folder)
        self._lookahead = lookahead

    def stream(self, conditioning: list[int]) -> Stream:
        return self.decoder.stream(conditioning, self._lookahead)

    def clone(self, samples: Samples) -> list[int]:
        return self._speaker_encoder.encode(samples)
