"""Regroups vLLM's one stream per request into one report per engine step."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress

from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.inputs import tokens_input
from vllm.v1.metrics.loggers import StatLoggerBase
from vllm.v1.metrics.stats import SchedulerStats

from tokenwire_common.grammars import check_grammar
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import EngineSettings, Output, ReportStep, TokenCount, first_line
from tokenwire_worker.engines.grammars import GrammarCompiler
from tokenwire_worker.engines.rules import (
    NO_TOKEN_ALLOWED,
    allowed_ranges,
    hashed_cache_salt,
    prefill_ids,
)
from tokenwire_worker.engines.vllm.adapters import VllmAdapters
from tokenwire_worker.engines.vllm.launch import find_features, find_sizes, launch
from tokenwire_worker.engines.vllm.translation import (
    to_output,
    to_prompt_logprobs,
    to_sampling_params,
)
from tokenwire_worker.engines.vllm.trial import resumes_grammars
from tokenwire_worker.engines.vllm.vision import VllmVision
from tokenwire_worker.engines.vllm.whisper import render_whisper
from tokenwire_worker.images.store import StoredImage

_LIVENESS_POLL_S = 1
_IMAGE_RETRIES = 2

_Images = Sequence[StoredImage[TokenCount]]


class _ImageNotSent(Exception):
    """vLLM took its engine to have an image that it lacks, and will send it the next time.

    That happens after a request is cancelled between being rendered and being added.
    """


class _StepStatLogger(StatLoggerBase):
    """A stat logger that signals each engine step, even one that gives no token."""

    def __init__(self, on_step: Callable[[], None]) -> None:
        self.stats = SchedulerStats()
        self._on_step = on_step

    def record(self, scheduler_stats: SchedulerStats | None, *_: object, **__: object) -> None:
        self.stats = scheduler_stats or self.stats
        self._on_step()

    def log_engine_initialized(self) -> None:
        pass


class VllmEngine:
    """The engine that runs vLLM's `AsyncLLM`, with one task reading each request's outputs."""

    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings) -> None:
        self._readers: dict[int, asyncio.Task[None]] = {}
        self._outputs: list[Output] = []
        self._has_step = asyncio.Event()
        self._stat_loggers: list[_StepStatLogger] = []  # one for each data-parallel rank

        self._adapters = VllmAdapters(checkpoint, settings.trust_remote_code)
        self._llm = launch(checkpoint, settings, self._add_stat_logger)
        config = self._llm.vllm_config
        capacity = config.scheduler_config.max_num_seqs * len(self._stat_loggers)
        features = find_features(self._llm)
        self.model = checkpoint.describe("vllm", find_sizes(config), capacity, features)
        self._grammars = GrammarCompiler(checkpoint, self.model)
        self._vision = VllmVision(self._llm)
        self.images = self._vision.store

    async def start(self) -> None:
        await self._adapters.load(self._llm)
        model, num_ranks = self.model, len(self._stat_loggers)
        needs_trial = model.kind == pb.MODEL_KIND_TEXT and pb.FEATURE_GRAMMAR in model.features
        if needs_trial and await resumes_grammars(self._llm, model, num_ranks):
            model.features.append(pb.FEATURE_RESUMED_GRAMMAR)
        await self._vision.declare(model)

    def submit(self, key: int, request: pb.GenerateRequest, images: _Images = ()) -> None:
        self._readers[key] = asyncio.create_task(self._serve(key, request, images))

    def cancel(self, key: int) -> None:
        if reader := self._readers.pop(key, None):
            reader.cancel()  # vLLM aborts a request whose reader is cancelled

    async def run(self, report: ReportStep) -> None:
        try:
            while not self._llm.errored:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LIVENESS_POLL_S):
                        await self._has_step.wait()
                    # vLLM wakes a step's readers before its loggers, so its outputs are all in.
                    self._has_step.clear()
                    outputs, self._outputs = self._outputs, []
                    report(outputs, self._measure_load())
            raise RuntimeError("vLLM's engine process ended; the worker's log says why")
        finally:
            self._llm.shutdown()

    def _add_stat_logger(self, *_: object, **__: object) -> _StepStatLogger:
        self._stat_loggers.append(_StepStatLogger(self._has_step.set))
        return self._stat_loggers[-1]

    def _measure_load(self) -> pb.Load:
        ranks = [logger.stats for logger in self._stat_loggers]
        return pb.Load(
            running=sum(rank.num_running_reqs for rank in ranks),
            waiting=sum(rank.num_waiting_reqs + rank.num_skipped_waiting_reqs for rank in ranks),
            cache_usage=sum(rank.kv_cache_usage for rank in ranks) / len(ranks),
        )

    async def _serve(self, key: int, request: pb.GenerateRequest, images: _Images) -> None:
        try:
            for _ in range(_IMAGE_RETRIES if images else 0):
                with suppress(_ImageNotSent):
                    return await self._read(key, request, images, may_retry=True)
            await self._read(key, request, images)
        except Exception as error:
            if not self._llm.errored:  # or else `run` raises, which fails every request
                self._outputs.append(Output.from_exception(key, _to_request_error(error)))
            self._has_step.set()
        finally:
            self._readers.pop(key, None)

    async def _read(
        self, key: int, request: pb.GenerateRequest, images: _Images, may_retry: bool = False
    ) -> None:
        if has_grammar := request.grammar.WhichOneof("kind"):
            request.grammar.lark = await check_grammar(request.grammar)
        if images:
            prompt, request = await self._vision.render(request, images)
        elif self.model.kind == pb.MODEL_KIND_WHISPER:
            prompt = await render_whisper(self._llm, request, self.model)
        else:
            prompt = tokens_input(
                prefill_ids(request), cache_salt=hashed_cache_salt(request) or None
            )
        params = to_sampling_params(request, self.model)
        ranges = allowed_ranges(request) if pb.FEATURE_ALLOWED_RANGES in self.model.features else []
        is_first = True
        adapter = self._adapters.requests.get(request.model)
        results = self._llm.generate(prompt, params, str(key), lora_request=adapter)
        async with aclosing(results):
            async for result in results:
                if may_retry and is_first and result.outputs[0].finish_reason == "error":
                    raise _ImageNotSent
                if has_grammar and result.outputs[0].finish_reason == "error":
                    await self._grammars.compile(request)  # raises the cause, which vLLM withholds
                output = to_output(key, request, result)
                if ranges and not all(any(t in r for r in ranges) for t in output.token_ids):
                    raise RequestError(NO_TOKEN_ALLOWED)
                if is_first:
                    output.prefill = pb.Prefill(
                        cached_tokens=result.num_cached_tokens,
                        processed_tokens=len(request.prompt_ids) + len(request.resumed_ids),
                        prompt_tokens=len(request.prompt_ids) if images else 0,
                    )
                    if request.HasField("prompt_logprobs"):
                        packing = asyncio.to_thread(to_prompt_logprobs, request, result)
                        output.prompt_logprobs = await packing
                        self._has_step.set()  # its own step has been reported meanwhile
                    is_first = False
                self._outputs.append(output)


def _to_request_error(error: Exception) -> Exception:
    if isinstance(error, VLLMClientError):
        return RequestError(first_line(error))
    if isinstance(error, GracefulHTTPError):
        return RequestError(first_line(error), code=pb.ERROR_CODE_OVERLOADED)
    return error
