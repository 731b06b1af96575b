"""Has vLLM load LoRA adapters, and makes sure that it applies them.

vLLM skips the weights that match no layer, and pads those that are too small, without an error.
"""

from collections.abc import Sequence
from typing import Any, get_args

import torch
from transformers import AutoConfig
from vllm import AsyncEngineArgs, AsyncLLMEngine, SamplingParams
from vllm.config.lora import MaxLoRARanks
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform

from tokenwire_common.commands import StartupError
from tokenwire_worker.adapters import MERGE_INSTEAD, Adapter, refusal
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import first_line
from tokenwire_worker.engines.lora import load_layers, read_weights
from tokenwire_worker.engines.transformers.loading import choose_auto_class

_MAX_ADAPTERS_IN_A_STEP = 16  # each takes room on the GPU, at the largest rank
# vLLM gives these names to the layers of the few models whose own names it does not keep.
_USUAL_LAYERS = {"qkv_proj", "o_proj", "gate_up_proj", "down_proj"}
_TRIAL_PROMPT = range(1, 9)


def choose_lora_defaults(adapters: Sequence[Adapter]) -> dict[str, Any]:
    """The engine arguments with which vLLM holds all these adapters."""
    if not adapters:
        return {}
    widest = max(adapters, key=lambda adapter: adapter.config.max_rank)
    ranks = get_args(MaxLoRARanks)
    if widest.config.max_rank > max(ranks):
        raise refusal(widest.name, f"its rank is above vLLM's limit of {max(ranks)}.")
    layers = {name.rpartition(".")[2] for adapter in adapters for name in read_weights(adapter)}
    return {
        "enable_lora": True,
        # By default vLLM adapts the head too, and then dies if a mixed step scores a prompt.
        "lora_target_modules": sorted(layers | _USUAL_LAYERS),
        "max_loras": _MAX_ADAPTERS_IN_A_STEP,
        "max_lora_rank": min(rank for rank in ranks if rank >= widest.config.max_rank),
    }


def fit_slots(arguments: AsyncEngineArgs, num_adapters: int) -> None:
    """Sets how many adapters vLLM keeps loaded, which is all, and how many a step may use."""
    if current_platform.is_cuda_alike():
        arguments.max_cpu_loras = num_adapters
        arguments.max_loras = min(arguments.max_loras, num_adapters)
    else:
        # In a mixed step, the CPU's kernels give the base the last slot's adapter. So that one
        # must stay empty.
        arguments.max_loras = arguments.max_cpu_loras = num_adapters + 1


class VllmAdapters:
    """A checkpoint's adapters. Making this checks their weights, before vLLM's slow start."""

    def __init__(self, checkpoint: Checkpoint, trust_remote_code: bool) -> None:
        self._adapters = checkpoint.adapters
        self.requests = {
            adapter.name: LoRARequest(adapter.name, number, str(adapter.weights_path.parent))
            for number, adapter in enumerate(self._adapters, 1)
        }
        outline = _outline(checkpoint, trust_remote_code) if self._adapters else None
        self._untrained = {
            adapter.name
            for adapter in self._adapters
            if outline is not None
            and not any(each.scale and each.b.any() for each in load_layers(adapter, outline))
        }

    async def load(self, llm: AsyncLLMEngine) -> None:
        """Loads each one now, since a load that fails under a request would end the engine."""
        base_answer = await _answer(llm, None) if self._adapters else None
        for adapter in self._adapters:
            try:
                await llm.add_lora(self.requests[adapter.name])
                answer = await _answer(llm, self.requests[adapter.name])
            except Exception as error:
                raise refusal(adapter.name, f"vLLM says: {first_line(error)}") from error
            if answer == base_answer and adapter.name not in self._untrained:
                raise refusal(adapter.name, f"vLLM applies none of its layers. {MERGE_INSTEAD}")
            adapter.check_unchanged()


def _outline(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """The model's layers without their weights, under the names that peft knows them by."""
    try:
        config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trust_remote_code)
        with torch.device("meta"):
            auto_class = choose_auto_class(checkpoint)
            return auto_class.from_config(config, trust_remote_code=trust_remote_code)
    except Exception as error:  # a model's own code may raise anything
        message = f"Cannot check adapters against {checkpoint.source}: {first_line(error)}"
        raise StartupError(message) from error


async def _answer(llm: AsyncLLMEngine, adapter: LoRARequest | None) -> dict[int, float]:
    """The likeliest tokens after a trial prompt, with their log probabilities."""
    prompt = tokens_input(list(_TRIAL_PROMPT))
    params = SamplingParams(max_tokens=1, temperature=0, logprobs=5, detokenize=False)
    *_, last = [r async for r in llm.generate(prompt, params, "trial", lora_request=adapter)]
    return {token_id: entry.logprob for token_id, entry in last.outputs[0].logprobs[0].items()}
