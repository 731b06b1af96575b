"""SNAC in the codec process."""

from pathlib import Path

import torch

from tokenwire_router.codec_layers.streams import Samples, ServedDecoder, Stream
from tokenwire_router.codec_layers.weights import fingerprint
from tokenwire_router.snac.constants import WEIGHTS_FILE
from tokenwire_router.snac.decoder import SnacDecoder


class ServedSnac(ServedDecoder):
    """It is always exact, so its look-ahead is not a choice."""

    decoder: SnacDecoder

    def __init__(self, folder: Path, device: torch.device, lookahead: int) -> None:
        self.decoder = SnacDecoder(folder, device)
        self.fingerprint = fingerprint(folder / WEIGHTS_FILE)
        self.plain_conditioning = [0]

    def stream(self, conditioning: list[int]) -> Stream:
        [seed] = conditioning
        return self.decoder.stream(seed)

    def clone(self, samples: Samples) -> list[int]:
        raise ValueError("SNAC has no codes for a voice.")
