"""Turns a request's audio into what a real engine's feature extractor takes."""

import numpy as np
from numpy.typing import NDArray


def to_waveform(audio: bytes) -> NDArray[np.float32]:
    """Converts 16-bit PCM to samples from -1 to 1."""
    return np.asarray(np.frombuffer(audio, "<i2") / 32768, dtype=np.float32)
