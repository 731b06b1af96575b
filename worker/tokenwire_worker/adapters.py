"""LoRA adapters as peft saves them. Reading one's config and digest needs no torch."""

import hashlib
import json
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from tokenwire_common.commands import StartupError
from tokenwire_common.hub import fetch_checkpoint
from tokenwire_common.text_files import decode_text
from tokenwire_worker.families import SPARK_FOLDER

log = logging.getLogger(__name__)

CONFIG_FILE = "adapter_config.json"
MERGE_INSTEAD = "Merge it with peft's merge_and_unload(), and give the result as --model."

_WEIGHTS_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_TEMPLATE_FILE = "chat_template.jinja"
# peft gains a variant with most releases, so any other setting is refused unless it is off.
# These say which layers were trained, as the weights do too, or they matter only in training.
_HARMLESS_SETTINGS = {
    *("auto_mapping", "base_model_name_or_path", "peft_version", "revision", "task_type"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("fan_in_fan_out", "ensure_weight_tying", "inference_mode", "runtime_config"),
    *("lora_dropout", "megatron_core", "qalora_group_size", "eva_config", "velora_config"),
    *("loraplus_lr_ratio", "unsloth_fixed", "unsloth_training_method"),
}
# The values that leave plain LoRA. The other ways to initialize one change the base's weights.
_PLAIN_VALUES: dict[str, tuple[object, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}

_Rank = Annotated[int, msgspec.Meta(ge=1)]
_T = TypeVar("_T")


class LoraConfig(msgspec.Struct, frozen=True):
    """The settings that say how an adapter's weights are applied."""

    r: _Rank
    lora_alpha: float
    use_rslora: bool | None = None
    rank_pattern: dict[str, _Rank] | None = None
    alpha_pattern: dict[str, float] | None = None

    @property
    def max_rank(self) -> int:
        return max([self.r, *(self.rank_pattern or {}).values()])

    def rank_of(self, layer: str) -> int:
        return _match(self.rank_pattern, layer, self.r)

    def scale_of(self, layer: str) -> float:
        rank, alpha = self.rank_of(layer), _match(self.alpha_pattern, layer, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


@dataclass(frozen=True)
class Adapter:
    """One --lora: the name that clients ask for, and its files."""

    name: str
    weights_path: Path
    config: LoraConfig
    digest: str

    def check_unchanged(self) -> None:
        """Refuses files that were replaced, as by a running training, since they were digested."""
        if read_adapter(self.name, str(self.weights_path.parent)).digest != self.digest:
            raise refusal(self.name, "its files changed while the worker was starting.")


def refusal(name: str, reason: str) -> StartupError:
    return StartupError(f"Cannot serve the adapter {name!r}: {reason}")


def read_adapter(name: str, source: str) -> Adapter:
    """Reads the adapter in a folder or on the hub, and refuses one that is not plain LoRA."""
    files = (CONFIG_FILE, *_WEIGHTS_FILES, _TEMPLATE_FILE)
    root = fetch_checkpoint(source, [*files, *(f"{SPARK_FOLDER}/{file}" for file in files)])
    folder = root / SPARK_FOLDER if (root / SPARK_FOLDER / CONFIG_FILE).is_file() else root
    try:
        settings = msgspec.json.decode(decode_text((folder / CONFIG_FILE).read_bytes()), type=dict)
        _refuse_variants(name, settings)
        config = msgspec.convert(settings, LoraConfig)
        for pattern in (*(config.rank_pattern or ()), *(config.alpha_pattern or ())):
            re.compile(f"({pattern})")
    except (OSError, UnicodeError, msgspec.MsgspecError, re.error) as error:
        raise refusal(name, f"{folder / CONFIG_FILE} cannot be read: {error}") from error
    if not (path := next(filter(Path.is_file, map(folder.joinpath, _WEIGHTS_FILES)), None)):
        raise refusal(name, f"{folder} has no {_WEIGHTS_FILES[0]}.")
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError as error:
        raise refusal(name, f"{path} cannot be read: {error.strerror}.") from error
    # Not the config's own bytes: peft lists the target modules in a new order at each save.
    digest.update(json.dumps([value or None for value in msgspec.structs.astuple(config)]).encode())
    return Adapter(name, path, config, digest.hexdigest())


def warn_of_own_template(adapter: Adapter, tokenizer_files: Mapping[str, bytes]) -> None:
    """Warns if the adapter was saved with a chat template other than the one that is served."""
    path = adapter.weights_path.with_name(_TEMPLATE_FILE)
    if path.is_file():
        config = json.loads(tokenizer_files.get("tokenizer_config.json", b"{}"))
        served = tokenizer_files.get(_TEMPLATE_FILE, b"").decode() or config.get("chat_template")
        if path.read_text(errors="replace").split() != str(served).split():
            log.warning(
                "The adapter %s gets the chat template of its base, not its own. "
                "To use that for both, add --chat-template %s",
                adapter.name,
                path,
            )


def _refuse_variants(name: str, settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        is_known = key in _HARMLESS_SETTINGS or key in LoraConfig.__struct_fields__
        if value and not is_known and value not in _PLAIN_VALUES.get(key, ()):
            found = f"{key}: {json.dumps(value)[:100]}"
            raise refusal(name, f"it is not plain LoRA, as its config has {found}. {MERGE_INSTEAD}")


def _match(patterns: Mapping[str, _T] | None, layer: str, default: _T) -> _T:
    """The value of the first pattern that ends the layer's name, which is peft's rule."""
    found = (v for key, v in (patterns or {}).items() if re.match(rf"(.*\.)?({key})$", layer))
    return next(found, default)
