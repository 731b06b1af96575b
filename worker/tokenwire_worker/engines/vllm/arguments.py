"""vLLM's own command line, with our settings as its defaults."""

import logging
from argparse import Namespace
from typing import Any, NoReturn

import torch
from vllm import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser

from tokenwire_common.commands import StartupError
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import GIB, EngineSettings

log = logging.getLogger(__name__)

_NO_FOLLOWER = "a worker is always the first node, so start the others with `vllm serve --headless`"
_OUR_REVISION = "--revision before '--'"
# The worker fetches and names the model. vLLM may need these for a draft model or a tokenizer.
_OURS_IN_PLACE_OF = {
    "revision": _OUR_REVISION,
    "code_revision": _OUR_REVISION,
    "tokenizer_revision": _OUR_REVISION,
    "download_dir": "HF_HUB_CACHE",
    "hf_token": "HF_TOKEN",
    "served_model_name": "--served-name",
}

# Given the cache's size, vLLM takes what it needs, yet still insists that its share be free.
_NOMINAL_SHARE = 0.01


class _Parser(FlexibleArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StartupError(f"vLLM does not accept what follows '--': {message}")


def parse_arguments(checkpoint: Checkpoint, settings: EngineSettings) -> AsyncEngineArgs:
    parser = AsyncEngineArgs.add_cli_args(_Parser())
    parser.add_argument("--headless", action="store_true")
    parser.set_defaults(**_choose_defaults(checkpoint, settings))
    given = parser.parse_args(list(settings.vllm_arguments))
    _check_for_no_effect(given)
    if given.kv_cache_memory_bytes:
        given.gpu_memory_utilization = _NOMINAL_SHARE
    arguments = AsyncEngineArgs.from_cli_args(given)
    arguments.structured_outputs_config.backend = "guidance"
    return arguments


def _choose_defaults(checkpoint: Checkpoint, settings: EngineSettings) -> dict[str, Any]:
    defaults = {
        "model": str(checkpoint.folder),
        "dtype": settings.dtype,
        "gpu_memory_utilization": settings.gpu_memory_utilization,
        "kv_cache_memory_bytes": int(settings.cache_gib * GIB) if settings.cache_gib else None,
        "trust_remote_code": settings.trust_remote_code,
        "max_model_len": -1,  # the longest that fits the cache
        "language_model_only": True,  # no request has an image, so none needs room
    }
    lacks_bfloat16 = torch.bfloat16 not in current_platform.supported_dtypes
    if settings.dtype == "auto" and lacks_bfloat16 and checkpoint.fails_in_float16:
        defaults["dtype"] = "float32"
    # Mistral ships two formats. vLLM prefers Mistral's own, but routers read Hugging Face's.
    own_copy = set(checkpoint.folder.glob("consolidated*.safetensors"))
    if own_copy and own_copy != set(checkpoint.folder.glob("*.safetensors")):
        defaults |= dict.fromkeys(["tokenizer_mode", "config_format", "load_format"], "hf")
    return defaults


def _check_for_no_effect(given: Namespace) -> None:
    for name in "headless", "node_rank":
        if getattr(given, name):
            raise StartupError(f"{_flag(name)} cannot follow '--': {_NO_FOLLOWER}.")
    for name, ours in _OURS_IN_PLACE_OF.items():
        if getattr(given, name):
            log.warning("vLLM's %s has no effect on the worker's model. Use %s", _flag(name), ours)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
