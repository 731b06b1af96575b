"""The maker's `snac` package, on a checkpoint of ours and with our noise."""

import torch
from snac import SNAC
from snac.layers import NoiseBlock

from tokenwire_router.codec_layers.signals import PackedSignals, Span
from tokenwire_router.snac.noise import noise_for


def noise(seed, stage, length):
    return noise_for(
        PackedSignals(torch.empty(length), [Span({}, 0, 0, length, True)]), [seed], stage
    )


def load_model(folder):
    model = SNAC.from_config(folder / "config.json").eval()
    missing, unknown = model.load_state_dict(torch.load(folder / "pytorch_model.bin"), strict=False)
    assert not unknown and all("encoder." in name or ".in_proj." in name for name in missing)
    return model


def levels(codes, device="cpu"):
    frames = torch.tensor(codes, device=device).view(-1, 7)
    return [frames[:, slots].reshape(1, -1) for slots in ([0], [1, 4], [2, 3, 5, 6])]


@torch.inference_mode()
def decode(model, codes, seed):
    blocks = [module for module in model.modules() if isinstance(module, NoiseBlock)]
    hooks = [block.register_forward_hook(_with_noise(seed, n)) for n, block in enumerate(blocks)]
    try:
        return model.decode(levels(codes)).flatten().numpy()
    finally:
        for hook in hooks:
            hook.remove()


def _with_noise(seed, stage):
    def redo(block, inputs, _):
        [x] = inputs
        return x + noise(seed, stage, x.shape[2]) * block.linear(x)

    return redo
