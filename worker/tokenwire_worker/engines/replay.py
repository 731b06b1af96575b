"""Plays back fixed token sequences on a clock: for tests, benchmarks and sizing a router."""

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from tokenwire_common.commands import StartupError
from tokenwire_common.text_files import decode_text
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError, check_token_ids
from tokenwire_worker.checkpoint import Checkpoint, ModelSizes, find_context_length
from tokenwire_worker.engines.base import Output, ReportStep

_PREFILL_CHUNK_S = 0.1
# For a config that leaves its sizes to a model class, which this engine does not load.
_DEFAULT_SIZES = ModelSizes(context_length=1 << 17, vocab_size=1 << 20)


class Script(msgspec.Struct, forbid_unknown_fields=True):
    """The --replay file: the token sequences to play, and their timing."""

    sequences: Annotated[list[list[Annotated[int, msgspec.Meta(ge=0)]]], msgspec.Meta(min_length=1)]
    prefill_s: Annotated[float, msgspec.Meta(ge=0)] = 0
    step_s: Annotated[float, msgspec.Meta(ge=0)] = 0.02
    tokens_per_step: Annotated[int, msgspec.Meta(ge=1)] = 1
    capacity: Annotated[int, msgspec.Meta(ge=1, le=16_384)] = 16_384  # what routers are told
    # More for it to declare. It never reads a grammar, so the sequences have to fit.
    features: list[Literal["FEATURE_GRAMMAR", "FEATURE_RESUMED_GRAMMAR"]] = []


def read_script(path: Path, model: pb.Model) -> Script:
    try:
        script = msgspec.json.decode(decode_text(path.read_bytes()), type=Script)
        for sequence in script.sequences:
            check_token_ids("a sequence", sequence, model)
    except (OSError, UnicodeError, msgspec.DecodeError, RequestError) as error:
        raise StartupError(f"Cannot use the replay file {path}: {error}") from error
    return script


@dataclass(slots=True)
class _Playback:
    """One request's position in its sequence."""

    key: int
    sequence: list[int]
    position: int
    max_tokens: int
    first_token_at: float

    def advance(self, num_tokens: int) -> Output:
        start = self.position
        self.position = min(start + num_tokens, self.max_tokens)
        output = Output(self.key, self.sequence[start : self.position])
        if self.position >= len(self.sequence):
            output.finish_reason = pb.FINISH_REASON_STOP
        elif self.position == self.max_tokens:
            output.finish_reason = pb.FINISH_REASON_LENGTH
        return output


class ReplayEngine:
    """An engine with no model, which plays the script's sequence that a request's seed picks."""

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
        self._prefilling: dict[int, _Playback] = {}  # in order of their first token
        self._decoding: dict[int, _Playback] = {}
        self._next_tick_at = math.inf
        self._changed = asyncio.Event()

    async def start(self) -> None:
        pass

    def submit(self, key: int, request: pb.GenerateRequest) -> None:
        sequences = self._script.sequences
        self._prefilling[key] = _Playback(
            key,
            sequences[request.sampling.seed % len(sequences)],
            position=len(request.resumed_ids),
            max_tokens=request.max_tokens,
            first_token_at=time.monotonic() + self._script.prefill_s,
        )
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
