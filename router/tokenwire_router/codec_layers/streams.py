"""What streaming decoders have in common. Each sample is computed once, so there are no seams."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from tokenwire_router.codec_layers.signals import History, Signals

Samples = NDArray[np.float32]


class Stream:
    """One utterance's state. Its size, and the cost of a chunk, do not grow with its length."""

    def __init__(self, decoder: "StreamingDecoder[Any]") -> None:
        self._decoder = decoder
        self.history: History = {}
        self.num_tokens = 0
        self.is_finished = False

    def feed(self, semantic_codes: Sequence[int]) -> Samples:
        return self._decoder.step([(self, semantic_codes, False)])[0]

    def finish(self) -> Samples:
        return self._decoder.step([(self, [], True)])[0]


S = TypeVar("S", bound=Stream)


class Feed(NamedTuple, Generic[S]):
    """One stream's part in a step."""

    stream: S
    codes: Sequence[int]
    is_last: bool


class StreamingDecoder(ABC, Generic[S]):
    """The weights, which any number of streams share. Audio is mono, from -1 to 1."""

    codebook_size: int

    @torch.inference_mode()
    def step(self, chunks: Sequence[tuple[S, Sequence[int], bool]]) -> list[Samples]:
        """Advances several streams as one batch, and gives the new samples of each.

        Each entry is a stream, its next codes, and whether those are its last.
        """
        batch = [Feed(*chunk) for chunk in chunks]
        if not batch:
            return []
        streams = {feed.stream for feed in batch if not feed.stream.is_finished}
        if len(streams) < len(batch):
            raise ValueError("A stream is finished, or stands in the batch twice.")
        check_codes((code for feed in batch for code in feed.codes), self.codebook_size)

        wave = self.advance(batch)
        for stream, codes, is_last in batch:
            stream.num_tokens += len(codes)
            stream.is_finished = is_last
        return [samples.numpy() for samples in wave.with_rows(wave.rows.cpu()).split()]

    @abstractmethod
    def advance(self, batch: list[Feed[S]]) -> Signals:
        """The part of a step that runs on the device. `num_tokens` does not count `batch` yet."""


class ServedDecoder(Protocol):
    """A decoder as the codec process uses it. A `CodecSpec` names one."""

    decoder: StreamingDecoder[Any]
    fingerprint: str
    plain_conditioning: list[int]  # any that is valid, to warm up with

    def __init__(self, folder: Path, device: torch.device, lookahead: int) -> None: ...

    def stream(self, conditioning: list[int]) -> Stream:
        """Starts an utterance. `conditioning` is all that its audio depends on, but its codes."""

    def clone(self, samples: Samples) -> list[int]:
        """The conditioning that gives the voice of a recording."""


def check_codes(codes: Iterable[int], codebook_size: int) -> None:
    if not all(0 <= code < codebook_size for code in codes):
        raise ValueError(f"Codes must be from 0 to {codebook_size - 1}.")
