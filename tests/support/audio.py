"""Ways to make, convert and compare audio."""

import io
import shutil
import subprocess
import tempfile
import wave
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

_HEADERLESS = {
    "pcm": ("-f", "s16le", "-ar", 24_000),
    "ulaw": ("-f", "mulaw", "-ar", 8_000),
    "alaw": ("-f", "alaw", "-ar", 8_000),
}


def snr_db(samples, reference):
    assert len(samples) == len(reference)
    error = np.mean((np.asarray(samples, np.float64) - reference) ** 2)
    return 10 * np.log10(np.var(reference) / max(error, 1e-30))


def assert_same_waveform(samples, reference):
    assert len(samples) == len(reference)
    np.testing.assert_allclose(samples, reference, rtol=0, atol=1e-4)


def chunked(codes, sizes):
    position = 0
    for size in cycle(sizes):
        if position >= len(codes):
            return
        yield codes[position : position + size]
        position += size


def decode_in_chunks(stream, codes, sizes):
    return np.concatenate([*map(stream.feed, chunked(codes, sizes)), stream.finish()])


def tone(seconds, hertz=440, rate=16_000):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype("f4")


def pitch_hz(samples, rate):
    spectrum = np.abs(np.fft.rfft((samples - samples.mean()) * np.hanning(len(samples))))
    return np.argmax(spectrum) * rate / len(samples)


def from_pcm(data):
    return np.frombuffer(data, "<i2") / 32768


def ffmpeg(data, *output_flags, input_flags=()):
    """Converts a file with the ffmpeg program, which must have nothing to complain about."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source"), Path(folder, "target")
        source.write_bytes(data)
        command = ["ffmpeg", "-v", "error", *input_flags, "-i", source, *output_flags, target]
        result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return target.read_bytes()


def play(data, response_format, rate=24_000):
    """The samples that a player gets from a file, at `rate`."""
    raw = _HEADERLESS.get(response_format, ())
    return from_pcm(ffmpeg(data, "-f", "s16le", "-ar", rate, input_flags=raw))


def to_wav(samples, rate=16_000):
    """`samples` is [samples] or [samples, channels]."""
    with io.BytesIO() as file:
        with wave.open(file, "wb") as wav:
            wav.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
            wav.writeframes(np.rint(samples * 32768).astype("<i2").tobytes())
        return file.getvalue()


def flac_length(data):
    """The number of samples that a FLAC file's header states. 0 means unknown."""
    return int.from_bytes(data[22:26])
