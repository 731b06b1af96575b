"""Turns an uploaded recording of any length into mono samples, a few seconds at a time."""

from collections.abc import Iterator
from itertools import chain, groupby

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from tokenwire_router.audio.containers import MIN_RATE, frame_format
from tokenwire_router.audio.demuxer import bad_recording, damaged, read_frames
from tokenwire_router.runtime.limits import MAX_RECORDING_HOURS

Block = NDArray[np.float32]  # samples by channels

_MIN_SECONDS = 0.1
_MAX_SECONDS = MAX_RECORDING_HOURS * 3600
_MAX_VALUES = _MAX_SECONDS * 48_000 * 2
_MAX_FORMAT_CHANGES = 1000
_BLOCK_SECONDS = 4
_BLOCK_VALUES = 1 << 19
# A quiet recording is turned up, since both the voice detector and the model miss words in it.
_SILENT_PEAK, _QUIET_PEAK, _USUAL_PEAK = 0.001, 0.05, 0.3
_SILENT_CHANNEL = 1e-3  # of the loudest one's energy
_OPPOSITE_PHASE = -0.2  # a correlation


class RecordingDecoder:
    """Reads a file twice: first to refuse it or learn how to mix it, and then for its samples.

    Both readings are generators whose steps are short, to be taken on a thread.
    """

    def __init__(self, data: bytes) -> None:
        self.duration_s = 0.0
        self._data = data
        self._peak = 0.0
        self._products: dict[int, NDArray[np.float64]] = {}  # of the channels, by their number

    def check(self) -> Iterator[float]:
        """Reads the whole file, and yields the seconds so far. Raises what is wrong with it."""
        num_values = 0
        for rate, block in self._blocks():
            if not np.isfinite(peak := np.abs(block).max(initial=0)):
                raise damaged(self.duration_s, "it holds values that are not finite numbers")
            self.duration_s += len(block) / rate
            self._peak = max(self._peak, float(peak))
            num_values += block.size
            if self.duration_s > _MAX_SECONDS or num_values > _MAX_VALUES:
                detail = "" if self.duration_s > _MAX_SECONDS else " of stereo at 48 kHz"
                limit = f"{MAX_RECORDING_HOURS} hours{detail}"
                raise bad_recording(
                    f"The recording is longer than the limit of {limit}.", "audio_too_long"
                )
            if (num_channels := block.shape[1]) > 1:
                block = _within_full_scale(block)
                products = self._products.setdefault(num_channels, np.zeros((num_channels,) * 2))
                products += block.T @ block
            yield self.duration_s
        if self.duration_s < _MIN_SECONDS:
            message = f"The recording has {self.duration_s:.2f} s, and needs {_MIN_SECONDS} s."
            raise bad_recording(message, "audio_too_short")

    def samples(self, sample_rate: int) -> Iterator[NDArray[np.int16]]:
        """Yields the recording as 16-bit mono. `check` must have run to its end."""
        weights = {n: _mixing_weights(products) for n, products in self._products.items()}
        weights[1] = np.ones(1, np.float32)
        gain = 1 if self._peak >= _QUIET_PEAK else _USUAL_PEAK / max(self._peak, _SILENT_PEAK)
        for rate, blocks in groupby(self._blocks(), lambda pair: pair[0]):
            resampler = soxr.ResampleStream(rate, sample_rate, 1)
            for _, block in blocks:
                mono = _within_full_scale(block) @ (gain * weights[block.shape[1]])
                yield _to_int16(mono if rate == sample_rate else resampler.resample_chunk(mono))
            yield _to_int16(resampler.resample_chunk(np.zeros(0, np.float32), last=True))

    def _blocks(self) -> Iterator[tuple[int, Block]]:
        """Yields the audio with its rate, and silence for the pauses in its timestamps."""
        rate, form, num_changes = MIN_RATE, None, 0
        for kind, run in groupby(read_frames(self._data), _kind_of):
            if not kind:
                num_samples = round(sum(s for s in run if isinstance(s, float)) * rate)
                for start in range(0, num_samples, step := _BLOCK_SECONDS * MIN_RATE):
                    yield rate, np.zeros((min(step, num_samples - start), 1), np.float32)
                continue
            rate, num_changes, form = kind[0], num_changes + (kind != form), kind
            if rate < MIN_RATE:
                raise bad_recording(f"The recording's rate of {rate} Hz is too low.")
            if num_changes > _MAX_FORMAT_CHANGES:
                raise bad_recording("The recording is damaged: its format keeps changing.")
            for block in _regroup(frame for frame in run if isinstance(frame, av.AudioFrame)):
                yield rate, block


def _kind_of(frame: av.AudioFrame | float) -> tuple[int, str, str] | None:
    return None if isinstance(frame, float) else frame_format(frame)


def _regroup(frames: Iterator[av.AudioFrame]) -> Iterator[Block]:
    """Joins frames of one format into blocks, since numpy's cost is by the call."""
    first = next(frames)
    num_channels = first.layout.nb_channels
    size = min(_BLOCK_SECONDS * first.sample_rate, _BLOCK_VALUES // num_channels)
    to_float = av.AudioResampler(format="flt", frame_size=size)
    try:
        for frame in chain([first], frames, [None]):
            for block in to_float.resample(frame):
                yield np.asarray(block.to_ndarray(), np.float32).reshape(-1, num_channels)
    except av.FFmpegError as error:
        raise bad_recording(f"The recording's format cannot be read ({error.strerror}).") from None


def _mixing_weights(products: NDArray[np.float64]) -> NDArray[np.float32]:
    """Weights for a mix in which no speaker is left out, and no channel cancels another."""
    energies = products.diagonal()
    loudest = energies.argmax()
    is_opposite = products[loudest] < _OPPOSITE_PHASE * np.sqrt(energies * energies[loudest])
    num_sounding = np.count_nonzero(energies >= _SILENT_CHANNEL * energies[loudest])
    return np.where(is_opposite, -1, 1).astype(np.float32) / np.float32(num_sounding)


def _within_full_scale(block: Block) -> Block:
    """Turns down floating-point audio that is too loud for 16 bits."""
    peak = np.abs(block).max(initial=0)
    return block / peak if peak > 1 else block


def _to_int16(samples: NDArray[np.float32]) -> NDArray[np.int16]:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
