"""Keeps a codec process running, and feeds it batches from all the utterances being spoken."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np

from tokenwire_router.codec_layers.spec import CodecSpec
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.speech import codec_messages as messages
from tokenwire_router.speech.codec_process import CodecFailed, CodecProcess
from tokenwire_router.speech.playback import Playback
from tokenwire_router.speech.scheduling import Batch, Scheduler
from tokenwire_router.speech.utterance import Samples, Utterance

log = logging.getLogger(__name__)

_REPLAN_S = 0.1
_RESTART_PAUSE_S = 2


class Codec:
    """Turns a speech model's codes into audio, for all its listeners. It knows no family."""

    def __init__(self, spec: CodecSpec, process: CodecProcess, settings: Settings) -> None:
        self.spec = spec
        self.fingerprint = process.loaded.fingerprint
        self._process = process
        self._device = settings.codec_device
        self._timeout_s = settings.stall_timeout
        self._scheduler = Scheduler(spec, process.loaded.batch_codes, process.loaded.batch_s)
        self._utterances: dict[Utterance, None] = {}
        self._has_work = asyncio.Event()
        self._closed_with: Failure | None = None
        self._task = asyncio.create_task(self._keep_decoding())

    @classmethod
    async def start(cls, spec: CodecSpec, settings: Settings) -> Self:
        """Raises `CodecFailed`. It has no deadline, since it may have to download the weights."""
        return cls(spec, await CodecProcess.start(spec, settings.codec_device), settings)

    def new_utterance(self, conditioning: list[int], playback: Playback) -> Utterance:
        """It gathers codes, but is not decoded until it is played."""
        return Utterance(conditioning, playback, self._has_work.set)

    async def play(
        self, utterance: Utterance, on_audio: Callable[[Samples], Awaitable[None]]
    ) -> None:
        """Decoding pauses while `on_audio` falls behind."""
        if self._closed_with:
            raise self._closed_with
        utterance.waiting_since = time.monotonic()
        self._utterances[utterance] = None
        self._has_work.set()
        try:
            while (samples := await utterance.read()) is not None:
                await on_audio(samples)
        finally:
            del self._utterances[utterance]

    async def clone(self, samples: Samples) -> list[int]:
        """The conditioning that gives the voice of a recording, if this codec has such a thing."""
        asking = self._process.ask(
            messages.Clone(samples.tobytes()), messages.Cloned, self._timeout_s
        )
        try:
            return (await asyncio.shield(asking)).conditioning
        except CodecFailed as cause:
            raise self._closed_with or _codec_failure(cause) from None

    async def close(self, failure: Failure) -> None:
        """`failure` is what those who are still listening are told, and any who come later."""
        self._closed_with = failure
        self._task.cancel()
        _fail(self._utterances, failure)
        await asyncio.wait([self._task])
        await self._process.stop()

    async def _keep_decoding(self) -> None:
        while True:
            try:
                await self._decode_until_failure()
            except Exception as cause:
                log.error("Restarting the codec, because %s", cause)
                # The others had no state there, and can wait.
                _fail((u for u in self._utterances if u.num_taken), _codec_failure(cause))
            await self._replace_process()

    async def _decode_until_failure(self) -> None:
        self._process.ended.add_done_callback(lambda _: self._has_work.set())
        begun: set[int] = set()
        while True:
            self._has_work.clear()
            batch = self._scheduler.plan(self._utterances, time.monotonic())
            if batch or self._process.ended.done():
                abandoned = begun - {utterance.id for utterance in self._utterances}
                begun = begun - abandoned | {utterance.id for utterance, _ in batch}
                await self._decode(batch, list(abandoned))
                continue
            # Time alone changes the plan: a listener's lead shrinks, or a wait ends.
            is_awaited = any(utterance.wants_audio for utterance in self._utterances)
            with suppress(TimeoutError):
                async with asyncio.timeout(_REPLAN_S if is_awaited else None):
                    await self._has_work.wait()

    async def _decode(self, batch: Batch, abandoned: list[int]) -> None:
        shares = [utterance.take(num_codes) for utterance, num_codes in batch]
        request, started_at = messages.Decode(shares, abandoned), time.monotonic()
        reply = await self._process.ask(request, messages.Decoded, self._timeout_s)
        now = time.monotonic()
        self._scheduler.record_step(sum(num_codes for _, num_codes in batch), now - started_at)
        for (utterance, _), share, audio in zip(batch, shares, reply.audio, strict=True):
            utterance.deliver(share, np.frombuffer(audio, np.float32), self.spec.sample_rate, now)

    async def _replace_process(self) -> None:
        # From the files that are here already, so it knows about how long loading takes.
        spec = replace(self.spec, source=self._process.loaded.folder)
        timeout_s = self._timeout_s + math.ceil(2 * self._process.load_s)
        while True:
            await self._process.stop()
            try:
                self._process = await CodecProcess.start(spec, self._device, timeout_s)
                if self._process.loaded.fingerprint == self.fingerprint:
                    return
                raise CodecFailed("its weights have changed since the router started")
            except (CodecFailed, OSError) as cause:
                log.error("The codec did not restart, because %s", cause)
                _fail(self._utterances, _codec_failure(cause))
            await asyncio.sleep(_RESTART_PAUSE_S)


def _fail(utterances: Iterable[Utterance], failure: Failure) -> None:
    for utterance in utterances:
        utterance.fail(failure)


def _codec_failure(cause: object) -> Failure:
    return Failure(
        Kind.UNAVAILABLE, f"The audio codec failed, because {cause}.", code="codec_failed"
    )
