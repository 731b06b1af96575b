"""Plays back fixed token sequences on a clock: for tests, benchmarks and sizing a router."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenwire_common.commands import require_extra
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.checkpoint import Checkpoint, ModelSizes, find_context_length
from tokenwire_worker.engines.base import Output, ReportStep, TokenCount, count_prompt_tokens
from tokenwire_worker.engines.replay_script import Reply, read_script

if TYPE_CHECKING:
    from PIL import Image

    from tokenwire_worker.images.store import StoredImage

log = logging.getLogger(__name__)

_PREFILL_CHUNK_S = 0.1
_PATCH_PIXELS = 32
# For a config that leaves its sizes to a model class, which this engine does not load.
_DEFAULT_SIZES = ModelSizes(context_length=1 << 17, vocab_size=1 << 20)


@dataclass(slots=True)
class _Playback:
    """One request's position in its sequence."""

    key: int
    reply: Reply
    position: int
    max_tokens: int
    first_token_at: float
    num_logprobs: int | None
    prefill: pb.Prefill | None  # what its first output reports
    prompt_logprobs: pb.PromptLogprobs | None  # likewise

    def advance(self, num_tokens: int) -> Output:
        start, sequence = self.position, self.reply.sequence
        self.position = min(start + num_tokens, self.max_tokens)
        output = Output(self.key, sequence[start : self.position], prefill=self.prefill)
        output.prompt_logprobs = self.prompt_logprobs
        self.prefill = self.prompt_logprobs = None
        if (num_top := self.num_logprobs) is not None:
            output.logprobs = [self.reply.logprobs_of(token, num_top) for token in output.token_ids]
        if self.position >= len(sequence):
            output.finish_reason = pb.FINISH_REASON_STOP
        elif self.position == self.max_tokens:
            output.finish_reason = pb.FINISH_REASON_LENGTH
        return output


class ReplayEngine:
    """An engine with no model, which plays what its script has for each request."""

    def __init__(self, checkpoint: Checkpoint, script_path: Path) -> None:
        config = checkpoint.text_config
        sizes = ModelSizes(
            find_context_length(config) or _DEFAULT_SIZES.context_length,
            config.get("vocab_size") or _DEFAULT_SIZES.vocab_size,
        )
        # It has no prefix cache, so it honours every cache salt.
        self.model = checkpoint.describe("replay", sizes, 0, [pb.FEATURE_CACHE_SALT])
        self._script = read_script(script_path, self.model)
        self.model.capacity = self._script.capacity
        self.model.features.extend(map(pb.Feature.Value, self._script.features))
        if self.model.max_audio_samples:  # every transcription uses these
            self.model.features.extend([pb.FEATURE_LOGPROBS, pb.FEATURE_ALLOWED_RANGES])
        if self._script.image_token_id is not None:
            require_extra("transformers", "PIL")
            from tokenwire_worker.images.store import ImageStore

            self.images = ImageStore(_count_patches)
            self.model.features.append(pb.FEATURE_IMAGES)
            self.model.image_token_id = self._script.image_token_id
            self.model.max_images = self._script.max_images
        self._prefilling: dict[int, _Playback] = {}  # in order of their first token
        self._decoding: dict[int, _Playback] = {}
        self._next_tick_at = math.inf
        self._changed = asyncio.Event()

    async def start(self) -> None:
        pass

    def submit(
        self, key: int, request: pb.GenerateRequest, images: "Sequence[StoredImage[Any]]" = ()
    ) -> None:
        reply = self._script.choose_reply(request)
        prefill_s = self._script.prefill_s if reply.prefill_s is None else reply.prefill_s
        is_scored = request.HasField("prompt_logprobs")
        self._prefilling[key] = _Playback(
            key,
            reply,
            position=len(request.resumed_ids),
            max_tokens=request.max_tokens,
            first_token_at=time.monotonic() + prefill_s,
            num_logprobs=request.logprobs if request.HasField("logprobs") else None,
            prefill=_show_images(request, images) if images else None,
            prompt_logprobs=reply.score_prompt(request) if is_scored else None,
        )
        if self._script.replies:  # whose delays may differ
            in_order = sorted(self._prefilling.values(), key=lambda each: each.first_token_at)
            self._prefilling = {playback.key: playback for playback in in_order}
        self._changed.set()

    def cancel(self, key: int) -> None:
        self._prefilling.pop(key, None)
        self._decoding.pop(key, None)
        self._changed.set()

    async def run(self, report: ReportStep) -> None:
        while True:
            await self._sleep_until_due()
            outputs = self._step(time.monotonic())
            report(outputs, pb.Load(running=len(self._prefilling) + len(self._decoding)))

    async def _sleep_until_due(self) -> None:
        now = time.monotonic()
        due_at = self._next_tick_at
        if first := next(iter(self._prefilling.values()), None):
            due_at = min(due_at, first.first_token_at, now + _PREFILL_CHUNK_S)
        if due_at <= now or self._changed.is_set():
            await asyncio.sleep(0)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if due_at == math.inf else due_at - now):
                    await self._changed.wait()
        self._changed.clear()

    def _step(self, now: float) -> list[Output]:
        step_s = self._script.step_s
        due: list[_Playback] = []
        if now >= self._next_tick_at:
            due += self._decoding.values()
            self._next_tick_at = max(self._next_tick_at + step_s, now)
        for playback in self._prefilling.values():
            if playback.first_token_at > now:
                break
            due.append(playback)

        outputs = [playback.advance(self._script.tokens_per_step) for playback in due]
        for playback, output in zip(due, outputs, strict=True):
            self._prefilling.pop(playback.key, None)
            if output.finish_reason:
                self._decoding.pop(playback.key, None)
            else:
                self._decoding[playback.key] = playback

        if not self._decoding:
            self._next_tick_at = math.inf
        elif self._next_tick_at == math.inf:
            self._next_tick_at = now + step_s
        return outputs


async def _count_patches(_: str, pixels: "Image.Image") -> TokenCount:
    return TokenCount(math.prod(math.ceil(side / _PATCH_PIXELS) for side in pixels.size))


def _show_images(request: pb.GenerateRequest, images: "Sequence[StoredImage[Any]]") -> pb.Prefill:
    """Logs the images that a model would have seen, and reports the prompt's length with them."""
    log.info("A request shows the images %s", " ".join(image.digest.hex() for image in images))
    length = count_prompt_tokens(request, images)
    return pb.Prefill(prompt_tokens=length, processed_tokens=length + len(request.resumed_ids))
