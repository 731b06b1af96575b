"""Starts vLLM as `vllm serve` would, and says what the started engine can do."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from vllm import AsyncEngineArgs, AsyncLLMEngine
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext

from tokenwire_common.commands import StartupError
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.checkpoint import Checkpoint, ModelSizes
from tokenwire_worker.engines.base import EngineSettings, first_line
from tokenwire_worker.engines.vllm.arguments import parse_arguments

_PROCESSORS = (f"{__package__}.penalties:PenaltyProcessor", f"{__package__}.ranges:RangeProcessor")
_PROCESSORS_V1 = (
    f"{__package__}.processors_v1:PenaltyProcessorV1",
    f"{__package__}.processors_v1:RangeProcessorV1",
)


def launch(
    checkpoint: Checkpoint, settings: EngineSettings, stat_logger: Callable[..., Any]
) -> AsyncLLMEngine:
    """Starts vLLM's engine process, and waits until it has loaded the model."""
    # gRPC's threads do not survive a fork.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    arguments = parse_arguments(checkpoint, settings)
    config = configure(checkpoint, arguments)
    # vLLM ends its child processes when Python exits. So far SIGTERM would skip that, and a
    # KeyboardInterrupt would get lost in vLLM's wait for them.
    for stop_signal in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop_signal, lambda number, _: sys.exit(128 + number))
    with _explain_failure(checkpoint):
        return AsyncLLMEngine.from_vllm_config(
            config,
            stat_loggers=[stat_logger],
            enable_log_requests=arguments.enable_log_requests,
            disable_log_stats=True,
        )


def configure(checkpoint: Checkpoint, arguments: AsyncEngineArgs) -> VllmConfig:
    """Fetches the weights, and builds vLLM's config with our logits processors."""
    checkpoint.fetch_weights()
    with _explain_failure(checkpoint):
        # vLLM fits its batch limits to the GPU only if it is given a usage context.
        config = arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)
    if processors := _choose_processors(config):
        others = config.model_config.logits_processors or []
        config.model_config.logits_processors = [*others, *processors]
    return config


def find_sizes(config: VllmConfig) -> ModelSizes:
    return ModelSizes(config.model_config.max_model_len, config.model_config.get_vocab_size())


def find_features(llm: AsyncLLMEngine) -> Iterator[pb.Feature.ValueType]:
    """Lists the optional request features that this engine can honour."""
    yield from (pb.FEATURE_LOGPROBS, pb.FEATURE_PROMPT_LOGPROBS, pb.FEATURE_CACHE_SALT)
    # llguidance takes any tokenizer but Mistral's older ones.
    if llm.tokenizer is not None and getattr(llm.tokenizer, "is_tekken", True):
        yield pb.FEATURE_GRAMMAR
    if _choose_processors(llm.vllm_config):
        yield pb.FEATURE_ALLOWED_RANGES


@contextmanager
def _explain_failure(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # pydantic's own first line only counts the errors.
        cause = first_line(
            error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        )
        raise StartupError(f"vLLM cannot load {checkpoint.source}: {cause}") from error


def _choose_processors(config: VllmConfig) -> tuple[str, ...]:
    """Names the logits processors for penalties and allowed ranges, if this setup can use any."""
    parallel = config.parallel_config
    # The processors expect one whole row of logits for each request.
    if config.speculative_config or parallel.enable_batch_sharded_sampling:
        return ()
    # Followers are started by `vllm serve --headless`, and all nodes have to sample alike.
    has_remote_engines = parallel.data_parallel_size_local < parallel.data_parallel_size
    if parallel.nnodes > 1 or (has_remote_engines and not parallel.local_engines_only):
        return ()
    if not getattr(config, "use_v2_model_runner", True):
        return _PROCESSORS_V1
    return _PROCESSORS if current_platform.is_cuda_alike() else ()
