"""Encodes the codec's samples as one continuous audio file."""

import math
from contextlib import suppress
from fractions import Fraction
from typing import IO, cast

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from tokenwire_router.audio.formats import AudioFormat

Samples = NDArray[np.float32]

_NO_SAMPLES: Samples = np.zeros(0, np.float32)


class AudioEncoder:
    """Changes the tempo and the sample rate of samples at `source_rate`, and encodes them.

    The file is `header`, then the format's padding any number of times, then all that `feed` and
    `finish` give. With a seekable `file`, everything is written there instead, and its header gets
    true sizes.
    """

    def __init__(
        self,
        audio_format: AudioFormat,
        source_rate: int,
        sample_rate: int,
        speed: float = 1,
        file: IO[bytes] | None = None,
    ) -> None:
        self._tempo = _Tempo(speed, source_rate) if speed != 1 else None
        self._resampler: soxr.ResampleStream | _Downsampler | None = None
        if sample_rate > source_rate:
            self._resampler = soxr.ResampleStream(source_rate, sample_rate, num_channels=1)
        elif sample_rate < source_rate:
            self._resampler = _Downsampler(source_rate, sample_rate)
        self._sample_rate = sample_rate
        self._num_samples = 0

        self._pipe = _Pipe()
        options = {"fflags": "+bitexact", "flush_packets": "1", **audio_format.container_options}
        self._container = av.open(
            file or self._pipe, "w", format=audio_format.container, container_options=options
        )
        stream = self._container.add_stream(
            audio_format.codec, sample_rate, dict(audio_format.codec_options), layout="mono"
        )
        self._stream = cast(av.AudioStream, stream)
        self._container.start_encoding()
        self.header = self._pipe.take(audio_format.padding_offset)

    def feed(self, samples: Samples) -> bytes:
        self._encode(samples, is_last=False)
        return self._pipe.take()

    def finish(self) -> bytes:
        self._encode(_NO_SAMPLES, is_last=True)
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._pipe.take()

    def _encode(self, samples: Samples, *, is_last: bool) -> None:
        if self._tempo:
            samples = self._tempo.finish() if is_last else self._tempo.feed(samples)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=is_last)
        if len(samples):
            pcm = np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16)
            frame = _frame(pcm, "s16", self._sample_rate, self._num_samples)
            self._num_samples += len(pcm)
            self._container.mux(self._stream.encode(frame))


class _Downsampler:
    """Lowers the sample rate with FFmpeg, which holds back 12 ms at 8 kHz where soxr holds 115.

    Its filter is set to match soxr's. FFmpeg ignores the cut-off when it raises a rate, so soxr
    does that.
    """

    def __init__(self, source_rate: int, sample_rate: int) -> None:
        options = {"filter_size": "192", "kaiser_beta": "14", "cutoff": "0.957"}
        self._resampler = av.AudioResampler(rate=sample_rate, options=options, threads=1)
        self._source_rate = source_rate
        self._sample_rate = sample_rate
        # FFmpeg mirrors the sound at its ends, so it is given a second of silence at each.
        self._silence = np.zeros(source_rate, np.float32)
        self._num_in = 0
        self._num_out = 0
        self.resample_chunk(self._silence, last=False)

    def resample_chunk(self, samples: Samples, last: bool) -> Samples:
        end = round((self._num_in + len(samples)) * self._sample_rate / self._source_rate)
        if last:
            samples = np.concatenate([samples, self._silence])
        if not len(samples):
            return samples
        frames = self._resampler.resample(_frame(samples, "flt", self._source_rate, self._num_in))
        out = np.concatenate([_NO_SAMPLES, *(frame.to_ndarray()[0] for frame in frames)])
        start = self._num_out
        self._num_in += len(samples)
        self._num_out += len(out)
        return out[max(0, self._sample_rate - start) : end - start]


class _Tempo:
    """Changes the speed of the audio, and keeps its pitch."""

    def __init__(self, speed: float, sample_rate: int) -> None:
        # One atempo filter refuses less than 0.5, and skips samples above 2.
        factors = [speed] if 0.5 <= speed <= 2 else [math.sqrt(speed)] * 2
        self._graph = graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(sample_rate=sample_rate, format="flt", layout="mono"),
            *(graph.add("atempo", str(factor)) for factor in factors),
            graph.add("abuffersink"),
        ).configure()
        self._speed = speed
        self._sample_rate = sample_rate
        self._num_in = 0
        self._num_out = 0

    def feed(self, samples: Samples) -> Samples:
        parts = [_NO_SAMPLES]
        # atempo holds back as much as the frame that it was given, so frames are kept short.
        size = self._sample_rate // 50
        for start in range(0, len(samples), size):
            block = samples[start : start + size]
            self._graph.push(_frame(block, "flt", self._sample_rate, self._num_in + start))
            with suppress(av.BlockingIOError):
                while frame := self._graph.pull():
                    parts.append(cast(Samples, frame.to_ndarray()[0]))
        self._num_in += len(samples)
        self._num_out += sum(map(len, parts))
        return np.concatenate(parts)

    def finish(self) -> Samples:
        # Silence pushes out what atempo still holds, and the length comes out exact.
        num_left = max(0, round(self._num_in / self._speed) - self._num_out)
        return self.feed(np.zeros(self._sample_rate, np.float32))[:num_left]


class _Pipe:
    """Collects a muxer's output. It cannot seek, which has the muxer write sizes as unknown."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes) -> int:
        self._written += data
        return len(data)

    def take(self, num_bytes: int | None = None) -> bytes:
        taken = bytes(self._written[:num_bytes])
        del self._written[:num_bytes]
        return taken


def _frame(
    samples: Samples | NDArray[np.int16], sample_format: str, sample_rate: int, position: int
) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(samples[None], sample_format, "mono")
    frame.sample_rate = sample_rate
    frame.time_base = Fraction(1, sample_rate)
    frame.pts = position
    return frame
