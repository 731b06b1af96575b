"""Loads a model, makes sure that it can be batched, and sizes its attention cache."""

import logging
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from tokenwire_common.commands import StartupError
from tokenwire_worker.checkpoint import Checkpoint, Sizes, find_context_length
from tokenwire_worker.engines.base import EngineSettings, first_line
from tokenwire_worker.engines.transformers.attention import KeyValueCache
from tokenwire_worker.engines.transformers.blocks import BLOCK_TOKENS, count_blocks
from tokenwire_worker.engines.transformers.memory import cache_budget_bytes
from tokenwire_worker.engines.transformers.runner import Runner
from tokenwire_worker.engines.transformers.scheduler import Chunk, Context

log = logging.getLogger(__name__)

_BATCHABLE_LAYERS = {"full_attention", "sliding_attention"}
_TRIAL_TOKENS = 8
_DEFAULT_CONTEXT_LENGTH = 2048  # as in vLLM, for a model that names none


def choose_device(wanted: str | None) -> torch.device:
    exists = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if wanted and not exists[wanted]:
        raise StartupError(f"torch finds no {wanted} device.")
    return torch.device(wanted or next(name for name in exists if exists[name]))


def load_runner(
    checkpoint: Checkpoint, device: torch.device, settings: EngineSettings, capacity: int
) -> tuple[Runner, Sizes]:
    """Gives the runner with its cache, and the model's sizes with the context cut to what fits."""
    # cuDNN's attention builds a plan for each new shape, and nearly every step has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = _load_model(checkpoint, device, settings)
    config = model.config.get_text_config()
    try:
        runner = _take_over(model, config.vocab_size)
    except Exception as error:  # a model that is not made for this can fail in any way
        raise StartupError(
            f"The transformers engine cannot batch {type(model).__name__}: {first_line(error)}. "
            "Try --engine vllm."
        ) from error

    length = find_context_length(config.to_dict()) or _DEFAULT_CONTEXT_LENGTH
    _allocate_cache(runner, capacity * count_blocks(length), cache_budget_bytes(model, settings))
    cache_tokens = runner.cache.num_blocks * BLOCK_TOKENS
    log.info("Running on %s in %s, with a cache of %d tokens", device, model.dtype, cache_tokens)

    for cause, limit in (_context_limits(model, runner) | {"the cache": cache_tokens}).items():
        if limit < length:
            log.warning("The context is cut to %d tokens by %s", limit, cause)
            length = limit
    return runner, Sizes(length, config.vocab_size)


def choose_dtype(checkpoint: Checkpoint, device: torch.device, wanted: str) -> str:
    if wanted != "auto":
        return wanted
    if device.type == "cpu":
        return "float32"  # most CPUs only emulate the 16-bit types
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float32" if checkpoint.fails_in_float16 else "float16"
    return "bfloat16"


def _load_model(
    checkpoint: Checkpoint, device: torch.device, settings: EngineSettings
) -> PreTrainedModel:
    folder, trust_remote_code = checkpoint.fetch_weights(), settings.trust_remote_code
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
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
def _take_over(model: PreTrainedModel, vocab_size: int) -> Runner:
    """Gives a runner only if, on a trial batch, it agrees with the model's own attention."""
    layer_types = getattr(model.config.get_text_config(), "layer_types", None) or ()
    if others := set(layer_types) - _BATCHABLE_LAYERS:
        raise NotImplementedError(f"it has {min(others)} layers")
    if not model.is_backend_compatible():
        raise NotImplementedError("its attention cannot be replaced")

    prompts = torch.randint(
        vocab_size, (2, _TRIAL_TOKENS), generator=torch.Generator().manual_seed(0)
    )
    expected = model(prompts.to(model.device), use_cache=False).logits[:, -1].float()

    runner = Runner(model, num_blocks=len(prompts))
    contexts = [Context(key, prompt, blocks=[key]) for key, prompt in enumerate(prompts.tolist())]
    for start, end in (0, 3), (3, _TRIAL_TOKENS - 1), (_TRIAL_TOKENS - 1, _TRIAL_TOKENS):
        logits = runner.run([Chunk(context, start, end) for context in contexts], ranges=None)
    error = (torch.stack(list(logits.values())) - expected).norm() / expected.norm()
    if not error < (1e-3 if model.dtype == torch.float32 else 0.1):
        raise NotImplementedError("its answers change when requests share a step")
    return runner


def _allocate_cache(runner: Runner, max_blocks: int, budget_bytes: int) -> None:
    block_bytes = runner.cache.bytes_per_token * BLOCK_TOKENS
    num_blocks = min(budget_bytes // block_bytes, max_blocks)
    if num_blocks < 1:
        raise StartupError(
            "No memory is left for the attention cache: "
            "raise --cache-gib or --gpu-memory-utilization."
        )
    try:
        # The first step allocates the cache, and is better failed now than with a request.
        runner.cache = KeyValueCache(num_blocks)
        runner.run([Chunk(Context(0, [0], blocks=[0]), 0, 1)], ranges=None)
    except RuntimeError as error:
        raise StartupError(f"Cannot allocate the attention cache: {first_line(error)}") from error


def _context_limits(model: PreTrainedModel, runner: Runner) -> dict[str, int]:
    """Lengths past which the model does something that a packed batch cannot reproduce."""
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
