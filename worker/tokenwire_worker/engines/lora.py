"""Loads an adapter's weights, and checks that each of them fits a layer of the model."""

import re
from collections import defaultdict
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from tokenwire_worker.adapters import MERGE_INSTEAD, Adapter, refusal
from tokenwire_worker.engines.base import first_line

_KEY = re.compile(r"base_model\.model\.(?P<layer>.+)\.lora_(?P<half>[AB])\.weight")
_OTHER_BASE = "Was it trained on another model?"


class LoraLayer(NamedTuple):
    """What an adapter adds to one layer's output: `scale * x @ a.T @ b.T`."""

    module: nn.Module
    a: Tensor
    b: Tensor
    scale: float


def read_weights(adapter: Adapter) -> dict[str, dict[str, Tensor]]:
    """Gives an adapter's matrices A and B, by the name of their layer."""
    halves: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in _read_tensors(adapter).items():
        if not (found := _KEY.fullmatch(key)):
            reason = f"it holds {key}, which is not LoRA on a linear layer. {MERGE_INSTEAD}"
            raise refusal(adapter.name, reason)
        if not tensor.isfinite().all():
            raise refusal(adapter.name, f"{key} holds NaN or infinity.")
        halves[found["layer"]][found["half"]] = tensor
    if not halves:
        raise refusal(adapter.name, f"{adapter.weights_path} holds no weights.")
    return halves


def load_layers(adapter: Adapter, model: PreTrainedModel) -> list[LoraLayer]:
    """Pairs all of an adapter's weights with layers of `model`, which may be on the meta device."""
    modules = dict(model.named_modules())
    # An encoder's results are cached for all adapters alike, and the head may skip rows.
    in_decoder = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    layers = []
    for name, pair in read_weights(adapter).items():
        if not (module := modules.get(name)):
            raise refusal(adapter.name, f"the model has no layer {name}. {_OTHER_BASE}")
        if module not in in_decoder or ".experts" in name or not (sizes := _find_sizes(module)):
            reason = f"it changes {name}, but only the decoder's dense linear layers may change."
            raise refusal(adapter.name, f"{reason} {MERGE_INSTEAD}")
        rank = adapter.config.rank_of(name)
        for half, shape in {"A": (rank, sizes[0]), "B": (sizes[1], rank)}.items():
            if half not in pair:
                raise refusal(adapter.name, f"it lacks lora_{half} of {name}.")
            if (found_shape := tuple(pair[half].shape)) != shape:
                reason = f"lora_{half} of {name} has the shape {found_shape}, not {shape}."
                raise refusal(adapter.name, f"{reason} {_OTHER_BASE}")
        layers.append(LoraLayer(module, pair["A"], pair["B"], adapter.config.scale_of(name)))
    return layers


def _read_tensors(adapter: Adapter) -> dict[str, Tensor]:
    path = adapter.weights_path
    try:
        if path.suffix == ".safetensors":
            tensors = load_file(path)
        else:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        # Copies, since a mapped file may be written to later.
        return {key: tensor.to(torch.float32, copy=True) for key, tensor in tensors.items()}
    except Exception as error:  # safetensors, pickle and torch each have their own
        raise refusal(adapter.name, f"{path} cannot be read: {first_line(error)}") from error


def _find_sizes(module: nn.Module) -> tuple[int, int] | None:
    """The widths of a linear layer's input and output, or None for any other module."""
    if isinstance(module, nn.Linear):
        return module.in_features, module.out_features
    return (module.nx, module.nf) if isinstance(module, Conv1D) else None
