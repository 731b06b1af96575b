"""Parses what follows `--` with vLLM's own parser, with the worker's flags as its defaults."""

from typing import Any, NoReturn

import torch
from vllm import AsyncEngineArgs
from vllm.config import StructuredOutputsConfig
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser

from tokenwire_common.commands import StartupError
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import GIB, EngineSettings
from tokenwire_worker.engines.vllm.adapters import choose_lora_defaults, fit_slots

_FOLLOWER = "a worker is always the first node, so start the others with `vllm serve --headless`"
_REVISION = "the worker fetches the model, so give --revision before '--'"
_SAMPLING = "sampling defaults come from the model's generation_config.json"
# The arguments that would not do what they do for `vllm serve`, each with the reason.
REFUSED_ARGUMENTS = {
    "model": "give --model before '--'",
    "tokenizer": "routers use the tokenizer of --model, so put it in that folder",
    "revision": _REVISION,
    "code_revision": _REVISION,
    "tokenizer_revision": _REVISION,
    "download_dir": "the worker fetches the model, so set HF_HUB_CACHE",
    "hf_token": "the worker fetches the model, so set HF_TOKEN",
    "ignore_patterns": "the worker fetches the model, and only its safetensors weights",
    "served_model_name": "give --served-name before '--'",
    "generation_config": _SAMPLING,
    "override_generation_config": _SAMPLING,
    "aggregate_engine_logging": "vLLM's statistics are not logged, so use --metrics-port",
    "data_parallel_multi_port_external_lb": "a worker has one port, so start one for each rank",
    "lora_target_modules": "an adapter is applied whole",
    "max_cpu_loras": "every adapter stays loaded",
    "headless": _FOLLOWER,
    "node_rank": _FOLLOWER,
}

# Given the cache's size, vLLM takes what it needs, but still checks that this share is free.
_MIN_GPU_MEMORY_UTILIZATION = 0.01
_IMAGES_ONLY = {"video": 0, "audio": 0}


class _Parser(FlexibleArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StartupError(f"vLLM does not accept what follows '--': {message}")


def parse_arguments(checkpoint: Checkpoint, settings: EngineSettings) -> AsyncEngineArgs:
    """Builds vLLM's engine arguments, and refuses those that would have no effect."""
    parser = AsyncEngineArgs.add_cli_args(_Parser())
    parser.add_argument("--headless", action="store_true")
    parser.set_defaults(**_choose_defaults(checkpoint, settings))
    given = parser.parse_args(list(settings.vllm_arguments))
    for name, reason in REFUSED_ARGUMENTS.items():
        if getattr(given, name) != parser.get_default(name):
            _refuse(name, reason)
    is_utilization_given = given.gpu_memory_utilization != settings.gpu_memory_utilization
    if given.kv_cache_memory_bytes and not is_utilization_given:
        given.gpu_memory_utilization = _MIN_GPU_MEMORY_UTILIZATION
    arguments = AsyncEngineArgs.from_cli_args(given)
    if checkpoint.adapters:
        fit_slots(arguments, len(checkpoint.adapters))
    _configure_grammars(arguments.structured_outputs_config)
    return arguments


def _choose_defaults(checkpoint: Checkpoint, settings: EngineSettings) -> dict[str, Any]:
    defaults = {
        "model": str(checkpoint.folder),
        "dtype": settings.dtype,
        "gpu_memory_utilization": settings.gpu_memory_utilization,
        "kv_cache_memory_bytes": int(settings.cache_gib * GIB) if settings.cache_gib else None,
        "trust_remote_code": settings.trust_remote_code,
        "max_model_len": -1,  # the longest that fits the cache
        # Room for an encoder is kept only where requests carry its input.
        "limit_mm_per_prompt": {} if checkpoint.family.max_audio_samples else _IMAGES_ONLY,
        "mm_processor_cache_gb": 2,  # of which there are three, one of them for measuring
        **choose_lora_defaults(checkpoint.adapters),
    }
    lacks_bfloat16 = torch.bfloat16 not in current_platform.supported_dtypes
    if settings.dtype == "auto" and lacks_bfloat16 and checkpoint.fails_in_float16:
        defaults["dtype"] = "float32"
    # Mistral ships two formats. vLLM prefers Mistral's own, but routers read Hugging Face's.
    consolidated = set(checkpoint.folder.glob("consolidated*.safetensors"))
    if consolidated and consolidated != set(checkpoint.folder.glob("*.safetensors")):
        defaults |= dict.fromkeys(["tokenizer_mode", "config_format", "load_format"], "hf")
    return defaults


def _configure_grammars(config: StructuredOutputsConfig) -> None:
    """Has llguidance enforce each grammar from the first token, since it covers reasoning too."""
    has_json_options = config.disable_any_whitespace or config.disable_additional_properties
    if config.backend not in ("auto", "guidance") or has_json_options:
        reason = "grammars go to llguidance as Lark, so no other backend or JSON option applies"
        _refuse("structured_outputs_config", reason)
    config.backend = "guidance"
    config.enable_in_reasoning = True


def _refuse(name: str, reason: str) -> NoReturn:
    raise StartupError(f"--{name.replace('_', '-')} cannot follow '--': {reason}.")
