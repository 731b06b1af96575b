"""The base classes of a streaming decoder, which computes each sample once and has no seams."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from tokenwire_router.codec_layers.signals import History, PackedSignals

Samples = NDArray[np.float32]


class DecoderStream:
    """The decoder's state for one stream of codes.

    Its size, and the cost of a chunk, do not grow with the stream's length.
    """

    def __init__(self, decoder: "StreamingDecoder[Any]") -> None:
        self._decoder = decoder
        self.history: History = {}
        self.num_codes = 0
        self.is_finished = False

    def feed(self, semantic_codes: Sequence[int]) -> Samples:
        """Decodes the next codes, and gives the samples that are now final."""
        return self._decoder.step([(self, semantic_codes, False)])[0]

    def finish(self) -> Samples:
        """Ends the stream, and gives the samples that the look-ahead held back."""
        return self._decoder.step([(self, [], True)])[0]


S = TypeVar("S", bound=DecoderStream)


class Chunk(NamedTuple, Generic[S]):
    """The next codes of one stream, as an entry of a batch."""

    stream: S
    codes: Sequence[int]
    is_last: bool


class StreamingDecoder(ABC, Generic[S]):
    """Decodes codes to mono audio from -1 to 1, for any number of streams."""

    codebook_size: int

    @torch.inference_mode()
    def step(self, chunks: Sequence[tuple[S, Sequence[int], bool]]) -> list[Samples]:
        """Advances several streams as one batch, and gives the new samples of each.

        Each entry is a stream, its next codes, and whether those are its last.
        """
        batch = [Chunk(*chunk) for chunk in chunks]
        if not batch:
            return []
        streams = {chunk.stream for chunk in batch if not chunk.stream.is_finished}
        if len(streams) < len(batch):
            raise ValueError("A stream is finished, or stands in the batch twice.")
        check_codes((code for chunk in batch for code in chunk.codes), self.codebook_size)

        wave = self.advance(batch)
        for stream, codes, is_last in batch:
            stream.num_codes += len(codes)
            stream.is_finished = is_last
        return [samples.numpy() for samples in wave.with_rows(wave.rows.cpu()).split()]

    @abstractmethod
    def advance(self, batch: list[Chunk[S]]) -> PackedSignals:
        """Runs the layers over a batch, on the device. `num_codes` does not count the batch yet."""


class CodecBackend(Protocol):
    """The interface through which the codec process uses a codec. A `CodecSpec` names one."""

    decoder: StreamingDecoder[Any]
    fingerprint: str
    warm_up_conditioning: list[int]  # any that is valid, to warm up with

    def __init__(self, folder: Path, device: torch.device, lookahead: int) -> None: ...

    def stream(self, conditioning: list[int]) -> DecoderStream:
        """Starts a stream. `conditioning` is what its audio depends on besides its codes."""

    def clone(self, samples: Samples) -> list[int]:
        """Encodes a recording into the conditioning that gives its voice."""


def check_codes(codes: Iterable[int], codebook_size: int) -> None:
    if not all(0 <= code < codebook_size for code in codes):
        raise ValueError(f"Codes must be from 0 to {codebook_size - 1}.")
