"""Keeps a codec process running, and feeds it batches from all the streams being played."""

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
from tokenwire_router.speech.codec_stream import CodecStream, Playback, Samples
from tokenwire_router.speech.scheduling import Batch, Scheduler

log = logging.getLogger(__name__)

_REPLAN_S = 0.1
_RESTART_PAUSE_S = 2


class Codec:
    """Turns a speech model's codes into audio for all its listeners, in a child process."""

    def __init__(self, spec: CodecSpec, process: CodecProcess, settings: Settings) -> None:
        self.spec = spec
        self.fingerprint = process.loaded.fingerprint
        self._process = process
        self._device = settings.codec_device
        self._timeout_s = settings.stall_timeout
        self._scheduler = Scheduler(spec, process.loaded.batch_codes, process.loaded.batch_s)
        self._streams: dict[CodecStream, None] = {}
        self._has_work = asyncio.Event()
        self._closed_with: Failure | None = None
        self._task = asyncio.create_task(self._keep_decoding())

    @classmethod
    async def start(cls, spec: CodecSpec, settings: Settings) -> Self:
        """Starts the process and waits until it has loaded, or raises `CodecFailed`.

        There is no deadline, since it may have to download the weights.
        """
        return cls(spec, await CodecProcess.start(spec, settings.codec_device), settings)

    def new_stream(self, conditioning: list[int], playback: Playback) -> CodecStream:
        """Makes a stream, which gathers codes but is not decoded until it is played."""
        return CodecStream(conditioning, playback, self._has_work.set)

    async def play(
        self, stream: CodecStream, on_audio: Callable[[Samples], Awaitable[None]]
    ) -> None:
        """Decodes a stream to its end, into `on_audio`. Decoding pauses while that falls behind."""
        if self._closed_with:
            raise self._closed_with
        stream.waiting_since = time.monotonic()
        self._streams[stream] = None
        self._has_work.set()
        try:
            while (samples := await stream.read()) is not None:
                await on_audio(samples)
        finally:
            del self._streams[stream]

    async def clone(self, samples: Samples) -> list[int]:
        """Encodes a recording into the conditioning that gives its voice, if the codec can."""
        cloning = self._process.call(
            messages.Clone(samples.tobytes()), messages.Cloned, self._timeout_s
        )
        try:
            return (await asyncio.shield(cloning)).conditioning
        except CodecFailed as cause:
            raise self._closed_with or _codec_failure(cause) from None

    async def close(self, failure: Failure) -> None:
        """Stops the process. Current and later streams get `failure`."""
        self._closed_with = failure
        self._task.cancel()
        _fail(self._streams, failure)
        await asyncio.wait([self._task])
        await self._process.stop()

    async def _keep_decoding(self) -> None:
        """Runs the decoding loop, and replaces the process whenever it fails."""
        while True:
            try:
                await self._decode_until_failure()
            except Exception as cause:
                log.error("Restarting the codec, because %s", cause)
                # Streams that had not begun lost no state, and can wait for the new process.
                _fail((s for s in self._streams if s.num_taken), _codec_failure(cause))
            await self._replace_process()

    async def _decode_until_failure(self) -> None:
        """Decodes each batch that the scheduler plans, and sleeps while there is none."""
        self._process.ended.add_done_callback(lambda _: self._has_work.set())
        open_ids: set[int] = set()
        while True:
            self._has_work.clear()
            batch = self._scheduler.plan(self._streams, time.monotonic())
            if batch or self._process.ended.done():
                abandoned = open_ids - {stream.id for stream in self._streams}
                open_ids = open_ids - abandoned | {stream.id for stream, _ in batch}
                await self._decode(batch, list(abandoned))
                continue
            # Time alone changes the plan: a listener's buffer shrinks, or a wait ends.
            is_awaited = any(stream.wants_audio for stream in self._streams)
            with suppress(TimeoutError):
                async with asyncio.timeout(_REPLAN_S if is_awaited else None):
                    await self._has_work.wait()

    async def _decode(self, batch: Batch, abandoned: list[int]) -> None:
        """Sends one batch to the process, and delivers the audio to its streams."""
        chunks = [stream.take(num_codes) for stream, num_codes in batch]
        request, started_at = messages.Decode(chunks, abandoned), time.monotonic()
        reply = await self._process.call(request, messages.Decoded, self._timeout_s)
        now = time.monotonic()
        self._scheduler.record_step(sum(num_codes for _, num_codes in batch), now - started_at)
        for (stream, _), chunk, audio in zip(batch, chunks, reply.audio, strict=True):
            stream.deliver(chunk, np.frombuffer(audio, np.float32), self.spec.sample_rate, now)

    async def _replace_process(self) -> None:
        """Starts new processes until one has loaded the same weights."""
        # It loads from the local folder, so the last load's time is a fair basis for a timeout.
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
                _fail(self._streams, _codec_failure(cause))
            await asyncio.sleep(_RESTART_PAUSE_S)


def _fail(streams: Iterable[CodecStream], failure: Failure) -> None:
    for stream in streams:
        stream.fail(failure)


def _codec_failure(cause: object) -> Failure:
    return Failure(
        Kind.UNAVAILABLE, f"The audio codec failed, because {cause}.", code="codec_failed"
    )
