"""Reads a SNAC checkpoint, in the layout that it is published in."""

import json
from pathlib import Path

import torch

from tokenwire_router.codec_layers.weights import CheckpointError, Weights, check_settings
from tokenwire_router.snac.constants import CODEBOOK_SIZE, CONFIG_FILE, SAMPLE_RATE, WEIGHTS_FILE

UPSAMPLING_RATES = [8, 8, 4, 2]

# Widths are read from the tensors. These settings change the computation itself, or its reach.
_REQUIRED_SETTINGS = {
    "sampling_rate": SAMPLE_RATE,
    "decoder_rates": UPSAMPLING_RATES,
    "attn_window_size": None,
    "codebook_size": CODEBOOK_SIZE,
    "vq_strides": [4, 2, 1],
    "noise": True,
    "depthwise": True,
}


def open_checkpoint(folder: Path | str, device: torch.device | str) -> Weights:
    check_settings(Path(folder, CONFIG_FILE), json.loads, _REQUIRED_SETTINGS)
    path = Path(folder, WEIGHTS_FILE)
    try:
        # It is a pickle, which could otherwise run any code.
        tensors = dict(torch.load(path, map_location="cpu", weights_only=True))
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error}") from error
    except Exception as error:  # of many types, and torch's message advises loading it unsafely
        message = f"Cannot read {path}: it is damaged, or holds more than tensors."
        raise CheckpointError(message) from error
    return Weights(path, tensors, torch.device(device))
