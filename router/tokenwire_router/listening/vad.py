"""Voice activity detection: Silero's model, run in numpy on the weights in its makers' package."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits

SAMPLE_RATE = 16_000
FRAME_SAMPLES = 512

Samples = NDArray[np.int16]
Floats = NDArray[np.float32]

_CONTEXT_SAMPLES = 64
_STATE_SIZE = 128
# The model mirrors the end of a frame, and takes four windows of the result.
_MIRRORED = np.pad(np.arange(_CONTEXT_SAMPLES + FRAME_SAMPLES), (0, 64), "reflect")
_WINDOWS = _MIRRORED[128 * np.arange(4)[:, None] + np.arange(256)]
_MAX_FRAMES_AT_ONCE = 256
# The state drifts in a long silence, until it misses speech. So it starts afresh every 2 s of it.
_QUIET_PROBABILITY = 0.1
_QUIET_FRAMES_TO_RESET = 64


class VoiceDetector:
    """Says how likely each 32 ms of one 16 kHz stream is to be speech, however it is split."""

    def __init__(self) -> None:
        self._unjudged = np.zeros(_CONTEXT_SAMPLES, np.int16)  # after the last frame's end
        self._state = np.zeros(2 * _STATE_SIZE + 1, np.float32)

    def feed(self, samples: Samples) -> Floats:
        """Returns a probability for each frame that these samples complete."""
        block = _MAX_FRAMES_AT_ONCE * FRAME_SAMPLES
        starts = range(0, len(samples) or 1, block)
        return np.concatenate([feed_together([self], [samples[s : s + block]])[0] for s in starts])

    def finish(self) -> Floats:
        """Returns the probability of the last frame, if it is not whole, padded with silence."""
        num_missing = (_CONTEXT_SAMPLES - len(self._unjudged)) % FRAME_SAMPLES
        return self.feed(np.zeros(num_missing, np.int16))

    def _take_frames(self, samples: Samples) -> list[Samples]:
        joined = np.concatenate([self._unjudged, samples])
        width = _CONTEXT_SAMPLES + FRAME_SAMPLES
        starts = range(0, len(joined) - width + 1, FRAME_SAMPLES)
        self._unjudged = joined[len(starts) * FRAME_SAMPLES :].copy()
        return [joined[start : start + width] for start in starts]


def feed_together(detectors: Sequence[VoiceDetector], samples: Sequence[Samples]) -> list[Floats]:
    """Feeds each detector its samples in one batch, which costs far less than a call for each."""
    frames = [d._take_frames(s) for d, s in zip(detectors, samples, strict=True)]
    counts = np.array([len(own) for own in frames])
    starts = np.cumsum(counts) - counts
    probabilities = np.empty(counts.sum(), np.float32)
    if len(probabilities):
        model = load_model()
        features = model.encode(np.array([frame for own in frames for frame in own]))
        states = np.array([detector._state for detector in detectors])
        for step in range(counts.max()):
            live = np.flatnonzero(counts > step)
            rows = starts[live] + step
            probabilities[rows], states[live] = model.step(features[rows], states[live])
        for detector, state in zip(detectors, states, strict=True):
            detector._state = state
    return [probabilities[s : s + n] for s, n in zip(starts.tolist(), counts.tolist(), strict=True)]


class _Silero:
    """The network: a Fourier basis, four convolutions and an LSTM cell."""

    def __init__(self, weights: dict[str, Floats]) -> None:
        self._basis = weights["stft_conv.weight"][:, 0].T / np.float32(32768)
        self._layers = [
            _as_dense(weights[f"conv{n}.weight"], weights[f"conv{n}.bias"], length, stride)
            for n, length, stride in [(1, 4, 1), (2, 4, 2), (3, 2, 2), (4, 1, 1)]
        ]
        self._input_weight = weights["lstm_cell.weight_ih"].T
        self._hidden_weight = weights["lstm_cell.weight_hh"].T
        self._gate_bias = weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"]
        self._head = weights["final_conv.weight"].ravel()
        self._head_bias = weights["final_conv.bias"]

    def encode(self, frames: Samples) -> Floats:
        """Computes what each frame adds to the LSTM's gates, which no earlier frame affects."""
        windows = frames[:, _WINDOWS].reshape(-1, _WINDOWS.shape[1]).astype(np.float32)
        power = np.square(windows @ self._basis).reshape(len(windows), 2, -1)
        x = np.sqrt(power[:, 0] + power[:, 1]).reshape(len(frames), -1)
        for weight, bias in self._layers:
            x = np.maximum(x @ weight + bias, 0)
        features: Floats = x @ self._input_weight + self._gate_bias
        return features

    def step(self, features: Floats, states: Floats) -> tuple[Floats, Floats]:
        """Moves each stream on by a frame. A state is the LSTM's, and a count of quiet frames."""
        hidden, cell, num_quiet = states[:, :_STATE_SIZE], states[:, _STATE_SIZE:-1], states[:, -1]
        gates = (features + hidden @ self._hidden_weight).reshape(-1, 4, _STATE_SIZE)
        opened = _sigmoid(gates)
        cell[:] = opened[:, 1] * cell + opened[:, 0] * np.tanh(gates[:, 2])
        hidden[:] = opened[:, 3] * np.tanh(cell)
        probabilities = _sigmoid(np.maximum(hidden, 0) @ self._head + self._head_bias)
        num_quiet[:] = (num_quiet + 1) * (probabilities < _QUIET_PROBABILITY)
        states[num_quiet == _QUIET_FRAMES_TO_RESET] = 0
        return probabilities, states


@cache
def load_model() -> _Silero:
    """Reads the weights. Their package is not imported, since it would import torch."""
    # These products are small, and BLAS's idle threads would spin on every core between them.
    threadpool_limits(1, "blas")
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return _Silero(load_file(str(path)))


def _as_dense(weight: Floats, bias: Floats, length: int, stride: int) -> tuple[Floats, Floats]:
    """Writes a padded convolution of width 3 over `length` steps as one matrix and its bias."""
    num_out, num_in, _ = weight.shape
    centres = range(0, length, stride)
    padded = np.zeros((length + 2, num_in, len(centres), num_out), np.float32)
    for index, centre in enumerate(centres):
        padded[centre : centre + 3, :, index] = weight.T
    return padded[1:-1].reshape(length * num_in, -1), np.tile(bias, len(centres))


def _sigmoid(x: Floats) -> Floats:
    result: Floats = 0.5 * np.tanh(0.5 * x) + 0.5
    return result
