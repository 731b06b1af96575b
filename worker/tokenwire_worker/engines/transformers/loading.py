"""Loads a model, makes sure that it can be batched, and sizes its KV cache."""

import logging
import os
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedModel
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

from tokenwire_common.commands import StartupError
from tokenwire_worker.adapters import Adapter, refusal
from tokenwire_worker.checkpoint import Checkpoint, ModelSizes, find_context_length
from tokenwire_worker.engines.base import GIB, EngineSettings, first_line
from tokenwire_worker.engines.transformers.attention import KVCache
from tokenwire_worker.engines.transformers.block_pool import BLOCK_SIZE, count_blocks
from tokenwire_worker.engines.transformers.image_trial import ImageTrial
from tokenwire_worker.engines.transformers.model_runner import ModelRunner, check_logits
from tokenwire_worker.engines.transformers.scheduler import Chunk, TokenSequence

log = logging.getLogger(__name__)

_SUPPORTED_LAYER_TYPES = {"full_attention", "sliding_attention"}
_TRIAL_TOKENS = 8
_DEFAULT_CONTEXT_LENGTH = 2048  # as in vLLM, for a model that names none
_MAX_DEFAULT_CACHE_BYTES = 4 * GIB
_STEP_RESERVE_ON_GPU = 3 * GIB // 2  # activations, logits, masks and the driver's own share
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_device(wanted: str | None) -> torch.device:
    """Gives the device that --device names, or else the fastest that there is."""
    exists = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if wanted and not exists[wanted]:
        raise StartupError(f"torch finds no {wanted} device.")
    return torch.device(wanted or next(name for name in exists if exists[name]))


def load_runner(
    checkpoint: Checkpoint, device: torch.device, settings: EngineSettings, capacity: int
) -> tuple[ModelRunner, ModelSizes]:
    """Loads the model runner with its cache, and cuts the context length to what fits."""
    model = load_model(checkpoint, device, settings, choose_auto_class(checkpoint))
    config = model.config.get_text_config()
    image_trial = ImageTrial(model, checkpoint.folder, settings.trust_remote_code)
    try:
        runner = _make_verified_runner(model, config.vocab_size)
    except Exception as error:  # a model that is not made for this can fail in any way
        raise StartupError(
            f"The transformers engine cannot batch {type(model).__name__}: {first_line(error)}. "
            "Try --engine vllm."
        ) from error
    image_trial.run(runner)
    for adapter in checkpoint.adapters:
        _load_adapter(runner, adapter)

    length = find_context_length(config.to_dict()) or _DEFAULT_CONTEXT_LENGTH
    budget = cache_budget_bytes(model, settings, runner.adapters.num_bytes)
    tokens_that_fit = budget // runner.cache.bytes_per_token
    allocate_cache(runner, min(tokens_that_fit // BLOCK_SIZE, capacity * count_blocks(length)))
    cache_tokens = runner.cache.num_blocks * BLOCK_SIZE
    log.info("Running on %s in %s, with a cache of %d tokens", device, model.dtype, cache_tokens)

    for cause, limit in (_context_limits(model, runner) | {"the cache": cache_tokens}).items():
        if limit < length:
            log.warning("The context is cut to %d tokens by %s", limit, cause)
            length = limit
    return runner, ModelSizes(length, config.vocab_size)


def choose_dtype(checkpoint: Checkpoint, device: torch.device, wanted: str) -> str:
    if wanted != "auto":
        return wanted
    if device.type == "cpu":
        return "float32"  # most CPUs only emulate the 16-bit types
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float32" if checkpoint.fails_in_float16 else "float16"
    return "bfloat16"


def choose_auto_class(checkpoint: Checkpoint) -> Any:
    """Gives the class that loads the model. The causal one lacks most of those that see."""
    sees = checkpoint.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    if sees and checkpoint.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def load_model(
    checkpoint: Checkpoint, device: torch.device, settings: EngineSettings, auto_class: Any
) -> PreTrainedModel:
    # cuDNN's attention builds a plan for each new shape, and nearly every step has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    folder, trust_remote_code = checkpoint.fetch_weights(), settings.trust_remote_code
    try:
        loaded: Any = auto_class.from_pretrained(
            folder,
            dtype=choose_dtype(checkpoint, device, settings.dtype),
            trust_remote_code=trust_remote_code,
            use_safetensors=True,
            output_loading_info=True,
        )
        model: PreTrainedModel = loaded[0].to(device)
    except Exception as error:  # transformers, safetensors and torch each have their own
        if not trust_remote_code and "trust_remote_code" in str(error):
            message = f"The model in {folder} has code of its own: --trust-remote-code runs it."
            raise StartupError(message) from error
        raise StartupError(f"Cannot load the model in {folder}: {first_line(error)}") from error
    # transformers fills missing weights with random numbers.
    if missing := loaded[1]["missing_keys"]:
        raise StartupError(f"The weights in {folder} lack {min(missing)}.")
    return model


@torch.inference_mode()
def _make_verified_runner(model: PreTrainedModel, vocab_size: int) -> ModelRunner:
    """Makes a model runner, and checks on a trial batch that it matches the unchanged model."""
    layer_types = getattr(model.config.get_text_config(), "layer_types", None) or ()
    if others := set(layer_types) - _SUPPORTED_LAYER_TYPES:
        raise NotImplementedError(f"it has {min(others)} layers")
    if not model.is_backend_compatible():
        raise NotImplementedError("its attention cannot be replaced")

    prompts = torch.randint(
        vocab_size, (2, _TRIAL_TOKENS), generator=torch.Generator().manual_seed(0)
    )
    expected = model(prompts.to(model.device), use_cache=False).logits[:, -1].float()

    runner = ModelRunner(model, num_blocks=len(prompts))
    sequences = [
        TokenSequence(key, prompt, block_table=[key]) for key, prompt in enumerate(prompts.tolist())
    ]
    for start, end in (0, 3), (3, _TRIAL_TOKENS - 1), (_TRIAL_TOKENS - 1, _TRIAL_TOKENS):
        logits = runner.run([Chunk(sequence, start, end) for sequence in sequences], ranges=None)
    check_logits(torch.stack(list(logits.values())), expected, model.dtype)
    return runner


def _load_adapter(runner: ModelRunner, adapter: Adapter) -> None:
    """Loads an adapter and tries it, since a failure in a later step would end the engine."""
    sequence = TokenSequence(0, [0] * _TRIAL_TOKENS, adapter=adapter.name, block_table=[0])
    try:
        runner.adapters.load(adapter)
        runner.run([Chunk(sequence, 0, _TRIAL_TOKENS)], ranges=None)
    except RuntimeError as error:
        raise refusal(adapter.name, f"{first_line(error)}.") from error


def cache_budget_bytes(
    model: PreTrainedModel, settings: EngineSettings, adapter_bytes: int = 0
) -> int:
    """How much memory the KV cache may take."""
    if settings.cache_gib:
        return int(settings.cache_gib * GIB)
    weights: int = model.get_memory_footprint() + adapter_bytes
    share = settings.gpu_memory_utilization
    if model.device.type == "cuda":
        free, total = torch.cuda.mem_get_info(model.device)
        return min(int(total * share) - weights, free) - _STEP_RESERVE_ON_GPU
    if model.device.type == "mps":
        # This memory is also the computer's, so the CPU's modest default holds too.
        spare = int(torch.mps.recommended_max_memory() * share) - weights - _STEP_RESERVE_ON_GPU
        return min(spare, _MAX_DEFAULT_CACHE_BYTES)
    return min((_system_memory_bytes() - weights) // 4, _MAX_DEFAULT_CACHE_BYTES)


def _system_memory_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    limits = [path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.is_file()]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(limit) for limit in limits if limit.isdigit())])


def allocate_cache(runner: ModelRunner, num_blocks: int) -> None:
    if num_blocks < 1:
        raise StartupError(
            "No memory is left for the attention cache: "
            "raise --cache-gib or --gpu-memory-utilization."
        )
    try:
        # The first step allocates the cache, and is better failed now than with a request.
        runner.cache = KVCache(num_blocks)
        runner.run([Chunk(TokenSequence(0, [0], block_table=[0]), 0, 1)], ranges=None)
    except RuntimeError as error:
        raise StartupError(f"Cannot allocate the attention cache: {first_line(error)}") from error


def _context_limits(model: PreTrainedModel, runner: ModelRunner) -> dict[str, int]:
    """The context lengths past which a packed batch would differ from the model, by cause."""
    config = model.config.get_text_config()
    limits = {}
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits["LongRoPE, which rescales a whole batch"] = rope["original_max_position_embeddings"]
    window = getattr(config, "sliding_window", None)
    only_full_attention = set(getattr(config, "layer_types", None) or ()) == {"full_attention"}
    if window and not only_full_attention and not any(runner.windows):
        limits["a sliding window that the model's layers do not declare"] = window
    return limits
