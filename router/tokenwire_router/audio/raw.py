"""Decodes headerless audio as it is recorded: 16-bit PCM or G.711, to another sample rate."""

import math
from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

_HALF_WIDTH_S = 0.001  # of the low-pass filter, and so the delay
_GRAIN = 2.0**-20  # with weights this coarse, sums are exact in whatever order they are added


class RawDecoder:
    """Turns bytes of FFmpeg's `codec` into 16-bit samples. Any split gives the same samples.

    It holds back under 1 ms, or 20 ms at a rate such as 22,050. soxr would keep up to 120 ms, by
    which every reply would be late.
    """

    def __init__(self, codec: str, source_rate: int, rate: int) -> None:
        self._table = None if codec == "pcm_s16le" else _decoding_table(codec)
        self._filter = _polyphase_filter(source_rate, rate)
        self._step = source_rate // _steps_per_second(source_rate, rate)
        self._recent = np.zeros(len(self._filter) - self._step)
        self._half_sample = b""
        self.bytes_per_second = source_rate * (2 if self._table is None else 1)

    def feed(self, data: bytes) -> bytes:
        joined = np.concatenate([self._recent, self._decode(data)])
        width = len(self._filter)
        num_steps = (len(joined) - width) // self._step + 1
        self._recent = joined[num_steps * self._step :].copy()
        strides = self._step * joined.itemsize, joined.itemsize
        windows = np.ndarray((num_steps, width), joined.dtype, joined, strides=strides)
        samples: NDArray[np.float64] = np.rint(windows.copy() @ self._filter)
        return samples.clip(-32768, 32767).astype("<i2").tobytes()

    def _decode(self, data: bytes) -> NDArray[np.int16]:
        if self._table is not None:
            return self._table[np.frombuffer(data, np.uint8)]
        data = self._half_sample + data
        self._half_sample = data[len(data) & ~1 :]
        return np.frombuffer(data, "<i2", len(data) // 2)


@cache
def _decoding_table(codec: str) -> NDArray[np.int16]:
    """The sample that each byte of G.711 stands for."""
    decoder = av.AudioCodecContext.create(codec, "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout = 8_000, "mono"
    [frame] = decoder.decode(av.Packet(bytes(range(256))))
    return np.array(frame.to_ndarray()[0], np.int16)


@cache
def _polyphase_filter(source_rate: int, rate: int) -> NDArray[np.float64]:
    """A windowed sinc, with a column for each sample that one step through the source gives."""
    steps_per_second = _steps_per_second(source_rate, rate)
    if source_rate == rate:
        return np.eye(rate // steps_per_second)
    num_earlier = math.ceil(2 * _HALF_WIDTH_S * source_rate)
    source_times = np.arange(-num_earlier, source_rate // steps_per_second) / source_rate
    times = np.arange(rate // steps_per_second) / rate - _HALF_WIDTH_S
    offsets = source_times[:, None] - times
    window = np.cos(np.pi / 2 * np.clip(offsets / _HALF_WIDTH_S, -1, 1)) ** 2
    weights = np.sinc(offsets * 0.95 * min(source_rate, rate)) * window
    return np.asarray(np.rint(weights / weights.sum(axis=0) / _GRAIN) * _GRAIN)


def _steps_per_second(source_rate: int, rate: int) -> int:
    """A step is a whole number of samples at both rates, and no less than a millisecond."""
    return math.gcd(source_rate, rate, 1000)
