"""Reads a codec's checkpoint, and refuses one that this implementation cannot run."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor


class CheckpointError(ValueError):
    """The folder does not hold a codec that this implementation can run."""


@dataclass(frozen=True)
class Weights:
    """A checkpoint's tensors under one name prefix. `weights / "norm"` goes one level down."""

    path: Path
    tensors: Mapping[str, Tensor]
    device: torch.device
    prefix: str = ""

    @classmethod
    def from_safetensors(cls, path: Path, device: torch.device | str) -> Self:
        try:
            return cls(path, load_file(path), torch.device(device))
        except (OSError, SafetensorError) as error:
            raise CheckpointError(f"Cannot read {path}: {error}") from error

    def __truediv__(self, name: str | int) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        if (tensor := self.tensors.get(self.prefix + name)) is None:
            raise CheckpointError(f"{self.path} has no tensor {self.prefix}{name}.")
        # A copy, so that the mapped file does not stay in memory beside the rearranged weights.
        return tensor.to(self.device, torch.float32, copy=True)

    def normed_kernel(self) -> Tensor:
        """The kernel of a convolution with weight norm, from its stored length and direction."""
        if f"{self.prefix}parametrizations.weight.original0" in self.tensors:
            length, direction = (self[f"parametrizations.weight.original{n}"] for n in (0, 1))
        else:
            length, direction = self["weight_g"], self["weight_v"]
        norm: Tensor = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True)
        return direction * (length / norm)


def fingerprint(weights_file: Path) -> str:
    """The SHA-256 of a codec's weights, which tells whether a voice's codes were made for it."""
    with weights_file.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_config(
    path: Path, parse: Callable[[bytes], object], required: Mapping[str, object]
) -> None:
    """Refuses a config file that lacks the `required` values, whose keys are dotted paths."""
    try:
        settings = parse(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise CheckpointError(f"Cannot read {path}: {' '.join(str(error).split())}") from error
    for key, expected in required.items():
        value = settings
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value != expected:
            raise CheckpointError(f"{path} sets {key} to {value}; only {expected} is supported.")
