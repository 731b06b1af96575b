"""Reads the codec's part of a Spark-TTS checkpoint, in the layout that it is published in."""

from pathlib import Path

import torch
import yaml

from tokenwire_router.bicodec.spec import (
    GLOBAL_CODES_PER_VOICE,
    SAMPLE_RATE,
    SAMPLES_PER_TOKEN,
    SEMANTIC_CODEBOOK_SIZE,
    WEIGHTS_FILE,
)
from tokenwire_router.codec_layers.weights import Weights, check_config

UPSAMPLING_RATES = [8, 5, 4, 2]
PRENET_DEPTH = 12

# Widths are read from the tensors. These settings would change the computation itself.
_REQUIRED_CONFIG: dict[str, dict[str, object]] = {
    "config.yaml": {
        "sample_rate": SAMPLE_RATE,
        "latent_hop_length": SAMPLES_PER_TOKEN,
        "ref_segment_duration": 6,
        "volume_normalize": True,
    },
    "BiCodec/config.yaml": {
        "audio_tokenizer.decoder.rates": UPSAMPLING_RATES,
        "audio_tokenizer.decoder.kernel_sizes": [16, 11, 8, 4],
        "audio_tokenizer.prenet.vocos_num_layers": PRENET_DEPTH,
        "audio_tokenizer.prenet.sample_ratios": [1, 1],
        "audio_tokenizer.prenet.use_tanh_at_final": False,
        "audio_tokenizer.quantizer.codebook_size": SEMANTIC_CODEBOOK_SIZE,
        "audio_tokenizer.speaker_encoder.token_num": GLOBAL_CODES_PER_VOICE,
        "audio_tokenizer.speaker_encoder.fsq_levels": [4] * 6,
        "audio_tokenizer.speaker_encoder.fsq_num_quantizers": 1,
    },
}


def open_checkpoint(folder: Path | str, device: torch.device | str) -> Weights:
    """Checks a checkpoint's configs, and opens its weights."""
    for name, required in _REQUIRED_CONFIG.items():
        check_config(Path(folder, name), yaml.safe_load, required)
    return Weights.from_safetensors(Path(folder, WEIGHTS_FILE), device)
