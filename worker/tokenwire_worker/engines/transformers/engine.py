"""The step loop. Each step runs on a thread; requests join and leave between steps."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import MAX_IMAGES
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import EngineSettings, Output, ReportStep
from tokenwire_worker.engines.grammars import GrammarCompiler
from tokenwire_worker.engines.rules import merge_ranges
from tokenwire_worker.engines.transformers.block_pool import BlockPool
from tokenwire_worker.engines.transformers.loading import choose_device, load_runner
from tokenwire_worker.engines.transformers.prompt_images import ImageLayout
from tokenwire_worker.engines.transformers.request_state import RequestState
from tokenwire_worker.engines.transformers.sampler import sample
from tokenwire_worker.engines.transformers.scheduler import Chunk, Scheduler
from tokenwire_worker.engines.transformers.whisper import load_whisper
from tokenwire_worker.images.store import StoredImage

CAPACITY = 64
_FEATURES = (
    pb.FEATURE_ALLOWED_RANGES,
    pb.FEATURE_LOGPROBS,
    pb.FEATURE_GRAMMAR,
    pb.FEATURE_CACHE_SALT,
    pb.FEATURE_RESUMED_GRAMMAR,
    pb.FEATURE_PROMPT_LOGPROBS,
)

# Running requests get one token a step, so prefill is rationed to keep steps short.
_PREFILL_TOKENS_ON_CPU = 256
_PREFILL_TOKENS_ON_GPU = 1024


class TransformersEngine:
    """The engine that batches requests over a transformers model: schedule, run, sample."""

    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings) -> None:
        device = choose_device(settings.device)
        is_cpu = device.type == "cpu"
        prefill_tokens = _PREFILL_TOKENS_ON_CPU if is_cpu else _PREFILL_TOKENS_ON_GPU
        if checkpoint.family.kind == pb.MODEL_KIND_WHISPER:
            loaded = load_whisper(checkpoint, device, settings, CAPACITY, prefill_tokens)
            self._runner, self._scheduler, sizes = loaded
        else:
            self._runner, sizes = load_runner(checkpoint, device, settings, CAPACITY)
            pool = BlockPool(self._runner.cache.num_blocks)
            self._scheduler = Scheduler(pool, CAPACITY, prefill_tokens)
        self.model = checkpoint.describe("transformers", sizes, self._scheduler.capacity, _FEATURES)
        if vision := self._runner.vision:
            self.images = vision.store
            self.model.features.append(pb.FEATURE_IMAGES)
            self.model.image_token_id, self.model.max_images = vision.placeholder, MAX_IMAGES
        self._grammars = GrammarCompiler(checkpoint, self.model)
        self._requests: dict[int, RequestState] = {}

        # A step may be running, so changes wait here until it ends.
        self._compiling: dict[int, asyncio.Task[None]] = {}
        self._new_requests: dict[int, RequestState] = {}
        self._cancels: list[int] = []
        self._early_finishes: list[Output] = []
        self._has_work = asyncio.Event()

    async def start(self) -> None:
        pass

    def submit(
        self, key: int, request: pb.GenerateRequest, images: Sequence[StoredImage[ImageLayout]] = ()
    ) -> None:
        vision = self._runner.vision
        shown = vision.expand(request, images) if vision and images else None
        state = RequestState(key, request, self.model, shown)
        if request.grammar.WhichOneof("kind"):
            self._compiling[key] = asyncio.create_task(self._compile(state, request))
        else:
            self._new_requests[key] = state
            self._has_work.set()

    def cancel(self, key: int) -> None:
        if compiling := self._compiling.pop(key, None):
            compiling.cancel()
        self._new_requests.pop(key, None)
        if key in self._requests:
            self._cancels.append(key)

    async def run(self, report: ReportStep) -> None:
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1, "step") as thread:
            while True:
                if not self._requests:
                    await self._has_work.wait()
                self._has_work.clear()
                outputs = self._apply_changes()
                if chunks := self._scheduler.schedule():
                    outputs += await loop.run_in_executor(thread, self._step, chunks)
                for output in outputs:
                    if output.finish_reason:
                        self._remove(output.key)
                report(outputs, self._scheduler.load)

    async def _compile(self, state: RequestState, request: pb.GenerateRequest) -> None:
        key = state.sequence.key
        try:
            state.sampling_state.grammar = grammar = await self._grammars.compile(request)
            if grammar.is_stopped():  # the resumed tokens complete it
                self._early_finishes.append(Output(key, finish_reason=pb.FINISH_REASON_STOP))
            else:
                self._new_requests[key] = state
        except Exception as error:
            self._early_finishes.append(Output.from_exception(key, error))
        del self._compiling[key]
        self._has_work.set()

    def _apply_changes(self) -> list[Output]:
        """Applies the submits and cancels since the last step, and gives what needed no step."""
        for key in self._cancels:
            self._remove(key)
        for state in self._new_requests.values():
            self._scheduler.add(state.sequence)
        self._requests |= self._new_requests
        finishes = self._early_finishes
        self._cancels, self._new_requests, self._early_finishes = [], {}, []
        return finishes

    def _remove(self, key: int) -> None:
        self._requests.pop(key, None)
        self._scheduler.remove(key)

    @torch.inference_mode()
    def _step(self, chunks: list[Chunk]) -> list[Output]:
        """Runs the model on the chunks, and samples a token for each that ends its sequence."""
        outputs: list[Output] = []
        if vision := self._runner.vision:
            chunks, outputs = vision.encode(chunks)
            if not chunks:
                return outputs
        needs = [self._requests[c.sequence.key].needed_ranges for c in chunks if c.is_last]
        ranges = merge_ranges(wanted for need in needs for wanted in need) if all(needs) else None
        logits = self._runner.run(chunks, ranges)
        sampled = {}
        if logits:
            requests = [self._requests[chunk.sequence.key].sampling_state for chunk in logits]
            batch = torch.stack(list(logits.values()))
            sampled = dict(zip(logits, sample(batch, requests), strict=True))
        for chunk in chunks:
            self._scheduler.commit(chunk)
            outputs.append(self._requests[chunk.sequence.key].advance(sampled.get(chunk)))
        return outputs
