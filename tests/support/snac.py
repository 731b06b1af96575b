"""Builds SNAC checkpoints in the published layout, with seeded weights. Their audio is noise."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tokenwire_router.snac.spec import CODEBOOK_SIZE, CODES_PER_FRAME, FIRST_CODE_ID

PUBLISHED_CONFIG = {
    "sampling_rate": 24000,
    "encoder_dim": 48,
    "encoder_rates": [2, 4, 8, 8],
    "decoder_dim": 1024,
    "decoder_rates": [8, 8, 4, 2],
    "attn_window_size": None,
    "codebook_size": 4096,
    "codebook_dim": 8,
    "vq_strides": [4, 2, 1],
    "noise": True,
    "depthwise": True,
}
SMALL_CONFIG = PUBLISHED_CONFIG | {"encoder_dim": 2, "decoder_dim": 128}


def random_codes(num_frames, seed=0):
    codes = np.random.default_rng(seed).integers(CODEBOOK_SIZE, size=num_frames * CODES_PER_FRAME)
    return codes.tolist()


def code_ids(codes, first_id=FIRST_CODE_ID):
    """The tokens with which a model writes these codes."""
    return [first_id + n % CODES_PER_FRAME * CODEBOOK_SIZE + code for n, code in enumerate(codes)]


@cache
def snac_checkpoint():
    """A small checkpoint that lasts as long as this process."""
    folder = Path(tempfile.mkdtemp(prefix="snac-"))
    atexit.register(shutil.rmtree, folder)
    return write_snac(folder)


def write_snac(folder, config=SMALL_CONFIG, seed=1):
    """The encoder, which decoding does not read, is left out."""
    import torch

    random = np.random.default_rng(seed)
    tensors = {
        name: torch.from_numpy(random.uniform(low, high, shape).astype(np.float32))
        for name, shape, (low, high) in _tensors(config)
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(tensors, folder / "pytorch_model.bin")
    return folder


def _tensors(config):
    """Each one's name, shape and range. The gains keep the final tanh from saturating."""
    latent, width = 16 * config["encoder_dim"], config["decoder_dim"]
    for level in (f"quantizer.quantizers.{n}" for n in range(3)):
        yield f"{level}.codebook.weight", (CODEBOOK_SIZE, 8), (-1, 1)
        yield from _convolution(f"{level}.out_proj", (latent, 8, 1), latent)
    yield from _convolution("decoder.model.0", (latent, 1, 7), latent)
    yield from _convolution("decoder.model.1", (width, latent, 1), width)
    for stage, rate in enumerate(config["decoder_rates"], start=2):
        block = f"decoder.model.{stage}.block"
        yield _snake(f"{block}.0", width)
        yield from _convolution(f"{block}.1", (width, width // 2, 2 * rate), width // 2)
        width //= 2
        yield from _convolution(f"{block}.2.linear", (width, width, 1), None, gain=0.3)
        for unit in (f"{block}.{n}.block" for n in (3, 4, 5)):
            yield _snake(f"{unit}.0", width)
            yield from _convolution(f"{unit}.1", (width, 1, 7), width)
            yield _snake(f"{unit}.2", width)
            yield from _convolution(f"{unit}.3", (width, width, 1), width, gain=0.4)
    yield _snake("decoder.model.6", width)
    yield from _convolution("decoder.model.7", (1, width, 7), 1, gain=0.1)


def _convolution(name, shape, num_biases, gain=1):
    yield f"{name}.parametrizations.weight.original0", (shape[0], 1, 1), (0.7 * gain, 1.3 * gain)
    yield f"{name}.parametrizations.weight.original1", shape, (-0.1, 0.1)
    if num_biases:
        yield f"{name}.bias", (num_biases,), (-0.1, 0.1)


def _snake(name, width):
    return f"{name}.alpha", (1, width, 1), (0.5, 1.5)
