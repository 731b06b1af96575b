"""BiCodec's speaker encoder, which clones a voice from a recording."""

import math
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tokenwire_router.bicodec.checkpoint import open_checkpoint
from tokenwire_router.bicodec.spec import SAMPLE_RATE, SAMPLES_PER_TOKEN, SPEAKER_CLIP_S
from tokenwire_router.codec_layers.weights import Weights

_CLIP_SAMPLES = SPEAKER_CLIP_S * SAMPLE_RATE
_FFT_SIZE = 1024
_WINDOW_SIZE = 640
_NUM_MELS = 128
_NUM_HEADS = 8


class SpeakerEncoder:
    """Encodes a recording into the 32 global codes of its speaker.

    It runs once per voice, so it works on the CPU and reads its weights as it goes.
    """

    def __init__(self, checkpoint: Path | str) -> None:
        self._weights = open_checkpoint(checkpoint, "cpu") / "speaker_encoder"

    @torch.inference_mode()
    def encode(self, samples: NDArray[np.float32]) -> list[int]:
        """Gives the codes of 16 kHz mono audio. It uses 6 seconds, and repeats a shorter clip."""
        features = _ecapa(
            self._weights / "speaker_encoder", mel_spectrogram(normalize_volume(samples))
        )
        latents = _perceiver(self._weights / "perceiver_sampler", features.T)
        return _quantize(_linear(self._weights / "quantizer.project_in", latents))


def normalize_volume(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Brings a recording to the loudness that the codec was trained on."""
    signal = samples.astype(np.float64)
    magnitudes = np.sort(np.abs(signal))
    if magnitudes[-1] < 0.1:
        signal *= 0.1 / max(magnitudes[-1], 0.001)
    audible = magnitudes[magnitudes > 0.01]
    if len(audible) > 10:
        loud = audible[int(0.9 * len(audible)) : int(0.99 * len(audible))]
        signal *= np.clip(0.2 / loud.mean(), 0.1, 10)
        signal /= max(1, np.abs(signal).max())
    return signal.astype(np.float32)


def mel_spectrogram(samples: NDArray[np.float32]) -> Tensor:
    """The linear-magnitude mel spectrogram of a 6-second clip, as [mels, frames]."""
    clip = torch.from_numpy(np.resize(samples, _CLIP_SAMPLES))
    window = torch.hann_window(_WINDOW_SIZE)
    spectrum = torch.stft(
        clip, _FFT_SIZE, SAMPLES_PER_TOKEN, _WINDOW_SIZE, window, return_complex=True
    )
    return _mel_filters() @ spectrum.abs()


def _mel_filters() -> Tensor:
    """Slaney's mel filter bank: triangles of equal area from 10 Hz, linear to 1 kHz, then log."""
    log_step = math.log(6.4) / 27
    highest = 15 + math.log(SAMPLE_RATE / 2 / 1000) / log_step
    mels = np.linspace(10 * 3 / 200, highest, _NUM_MELS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * log_step))[:, None]
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    bins = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(min=0)
    return torch.from_numpy(triangles * 2 / (high - low)).float()


def _ecapa(weights: Weights, mel: Tensor) -> Tensor:
    """Runs the ECAPA-TDNN layers, which give a feature vector for each frame."""
    signal = _conv_relu_norm(weights / "layer1.conv", weights / "layer1.bn", mel)
    stages = []
    for dilation in (2, 3, 4):
        signal = signal + _res2_block(weights / f"layer{dilation}.se_res2block", signal, dilation)
        stages.append(signal)
    return _conv(weights / "conv", torch.cat(stages)).relu()


def _res2_block(weights: Weights, signal: Tensor, dilation: int) -> Tensor:
    groups = list(_conv_relu_norm(weights / "0.conv", weights / "0.bn", signal).chunk(8))
    for n in range(7):  # the last group passes through
        group = groups[n] + groups[n - 1] if n else groups[n]
        groups[n] = _conv_relu_norm(weights / "1.convs" / n, weights / "1.bns" / n, group, dilation)
    mixed = _conv_relu_norm(weights / "2.conv", weights / "2.bn", torch.cat(groups))
    gate = _linear(weights / "3.linear2", _linear(weights / "3.linear1", mixed.mean(1)).relu())
    return mixed * gate.sigmoid()[:, None]


def _perceiver(weights: Weights, features: Tensor) -> Tensor:
    """Runs the Perceiver resampler, which reduces the frames' features to 32 latents."""
    context = _linear(weights / "proj_context", features)
    latents = weights["latents"]
    for layer in (weights / "layers.0", weights / "layers.1"):
        latents = latents + _attend(layer / 0, latents, torch.cat([latents, context]))
        value, gate = _linear(layer / "1.0", latents).chunk(2, dim=1)
        latents = latents + _linear(layer / "1.2", value * functional.gelu(gate))
    return functional.normalize(latents) * math.sqrt(latents.shape[1]) * weights["norm.gamma"]


def _attend(weights: Weights, latents: Tensor, context: Tensor) -> Tensor:
    queries = latents @ weights["to_q.weight"].T
    keys, values = (context @ weights["to_kv.weight"].T).chunk(2, dim=1)
    queries, keys, values = (
        part.reshape(len(part), _NUM_HEADS, -1).transpose(0, 1) for part in (queries, keys, values)
    )
    heads = functional.scaled_dot_product_attention(queries, keys, values)
    return heads.transpose(0, 1).flatten(1) @ weights["to_out.weight"].T


def _quantize(latents: Tensor) -> list[int]:
    """Rounds each of a latent's six values to one of four levels: the digits of its code."""
    half_range = 1.5015
    bounded = half_range * torch.tanh(latents + math.atanh(0.5 / half_range)) - 0.5
    digits = bounded.round().long() + 2
    return [int(code) for code in digits @ 4 ** torch.arange(6)]


def _conv_relu_norm(conv: Weights, norm: Weights, signal: Tensor, dilation: int = 1) -> Tensor:
    active = _conv(conv, signal, dilation).relu()
    return functional.batch_norm(
        active[None], norm["running_mean"], norm["running_var"], norm["weight"], norm["bias"]
    )[0]


def _conv(weights: Weights, signal: Tensor, dilation: int = 1) -> Tensor:
    return functional.conv1d(
        signal, weights["weight"], weights["bias"], padding="same", dilation=dilation
    )


def _linear(weights: Weights, rows: Tensor) -> Tensor:
    return functional.linear(rows, weights["weight"], weights["bias"])
