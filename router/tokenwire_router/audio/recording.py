"""Reads the recording from which a voice is cloned, in any common format."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

import av
import numpy as np
import soxr
from av.container import InputContainer
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tokenwire_router.audio.containers import (
    MIN_RATE,
    USUAL_FORMATS,
    default_track,
    frame_format,
    open_container,
)
from tokenwire_router.runtime.limits import MAX_VOICE_SAMPLE_S

MIN_SECONDS = 1

_MAX_VALUES = 32 << 20  # a minute of stereo at 192 kHz fits
_SILENCE = 0.0005  # -66 dB of full scale
_BLOCKS_PER_SECOND = 50
_MARGIN_BLOCKS = 15


class RecordingError(ValueError):
    """A recording cannot be cloned. The message is for whoever uploaded it."""


def read_recording(data: bytes, sample_rate: int, seconds: float) -> NDArray[np.float32]:
    """Decodes an audio file, and gives the `seconds` with the most speech as mono samples."""
    try:
        with open_container(data) as container:
            runs = groupby(_frames(container), frame_format)
            parts = [_to_mono(list(run), sample_rate) for _, run in runs]
    except av.FFmpegError as error:
        raise RecordingError(
            f"The sample is not an audio file that can be read: send {USUAL_FORMATS} "
            f"({error.strerror})."
        ) from error
    if not parts:
        raise RecordingError("The sample holds no audio.")

    samples = _find_speech(np.concatenate(parts), sample_rate // _BLOCKS_PER_SECOND, seconds)
    if len(samples) < MIN_SECONDS * sample_rate:
        raise RecordingError(
            f"The sample is too short: it has {len(samples) / sample_rate:.2f} s of sound, and "
            f"needs at least {MIN_SECONDS} s."
        )
    return samples


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Yields the decoded frames, up to the limits on a recording's length and size."""
    seconds = 0.0
    num_values = 0
    for frame in _decodable_frames(container):
        if frame.sample_rate < MIN_RATE:
            raise RecordingError(f"The sample's rate of {frame.sample_rate} Hz is too low.")
        yield frame
        seconds += frame.samples / frame.sample_rate
        num_values += frame.samples * frame.layout.nb_channels
        if seconds >= MAX_VOICE_SAMPLE_S or num_values >= _MAX_VALUES:
            return


def _decodable_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Decodes the default track, and skips damaged packets as a player does."""
    if not (track := default_track(container)):
        return
    with suppress(av.FFmpegError):
        for packet in container.demux(track):
            with suppress(av.FFmpegError):
                yield from packet.decode()


def _to_mono(frames: list[av.AudioFrame], sample_rate: int) -> NDArray[np.float32]:
    """Resamples the first channel that is nearly the loudest. Mixing could cancel the voice out."""
    to_float = av.AudioResampler(format="flt")
    converted = [part for frame in [*frames, None] for part in to_float.resample(frame)]
    interleaved = np.concatenate([frame.to_ndarray()[0] for frame in converted])
    if not np.isfinite(interleaved).all():
        raise RecordingError("The sample holds values that are not finite numbers.")
    channels = interleaved.reshape(-1, frames[0].layout.nb_channels)
    loudness = channels.std(axis=0, dtype=np.float64)
    mono = channels[:, np.argmax(loudness >= loudness.max() / 2)].astype(np.float32)
    if (rate := frames[0].sample_rate) != sample_rate:
        mono = soxr.resample(mono, rate, sample_rate, "VHQ")
    return mono


def _find_speech(samples: NDArray[np.float32], block: int, seconds: float) -> NDArray[np.float32]:
    """Cuts out the `seconds` with the most speech, leaving out taps, hiss and waiting."""
    num_blocks = len(samples) // block
    if not num_blocks:
        return samples
    loudness = samples[: num_blocks * block].reshape(-1, block).std(axis=1, dtype=np.float64)
    if loudness.max() < _SILENCE:
        raise RecordingError("The sample is silent.")
    loudness = np.median(sliding_window_view(np.pad(loudness, 2, "edge"), 5), axis=1)  # no clicks
    # The level that is kept up for half a second in all is the voice's, whatever bangs there are.
    voice = max(np.sort(loudness)[-_BLOCKS_PER_SECOND // 2 :][0], _SILENCE)
    noise = np.percentile(loudness, 10)
    is_audible = loudness > np.clip(2 * noise, voice / 30, voice / 10)

    start, end = _audible_span(is_audible, 0, num_blocks + 1)
    width = round(seconds * _BLOCKS_PER_SECOND)
    if end - start > width:
        scores = sliding_window_view(np.minimum(loudness[start:end], voice), width).sum(axis=1)
        start += int(np.argmax(scores >= 0.95 * scores.max()))  # the first that is about the best
        start, end = _audible_span(is_audible, start, start + width)
    return samples[start * block : end * block]


def _audible_span(is_audible: NDArray[np.bool_], start: int, end: int) -> tuple[int, int]:
    """Narrows a span of blocks to its sound, with a margin."""
    audible = start + np.flatnonzero(is_audible[start:end])
    if not len(audible):
        return start, start
    return max(start, audible[0] - _MARGIN_BLOCKS), min(end, audible[-1] + 1 + _MARGIN_BLOCKS)
