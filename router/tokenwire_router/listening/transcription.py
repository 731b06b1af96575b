"""Transcribes audio of any length: its parts run side by side, and their words leave in order."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from typing import TypeVar

from tokenwire_protos.validation import BYTES_PER_SAMPLE
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.listening.model import TranscriptionModel
from tokenwire_router.listening.parts import Part, PartCutter
from tokenwire_router.listening.passes import PartTranscription
from tokenwire_router.listening.transcript import OnSegment, Transcript, TranscriptionOptions
from tokenwire_router.listening.vad import SAMPLE_RATE, Floats, Samples, VoiceDetector
from tokenwire_router.runtime.offload import BoundedExecutor

T = TypeVar("T")

_MAX_PARTS_AT_ONCE = 8
_BLOCK_SAMPLES = 8 * SAMPLE_RATE
_SPEECH_TO_TELL_LANGUAGE_S = 4
_TRANSCRIPT_BYTES_PER_SECOND = 400, 2000  # without and with logprobs

_readers = BoundedExecutor("recordings", num_threads=2, max_waiting=4096)


class Transcription:
    """One request's transcription. It asks no worker about audio in which nobody speaks."""

    def __init__(
        self, permit: Permit, model: TranscriptionModel, options: TranscriptionOptions
    ) -> None:
        self._permit = permit
        self._model = model
        self._options = options = model.check_options(options)
        self._language = options.languages[0] if len(options.languages) == 1 else None
        self._width = max(1, min(permit.model.capacity, _MAX_PARTS_AT_ONCE))
        self._cutter = PartCutter(model.window_samples, options.threshold)
        self._num_samples = 0

    def memory_for(self, duration_s: float) -> int:
        """The most bytes that it holds for audio of this length, beside the audio's source."""
        # Those that run, the next, and the one being cut. Each is also in a request.
        num_samples = min(duration_s * SAMPLE_RATE, (self._width + 2) * self._model.window_samples)
        text_bytes = duration_s * _TRANSCRIPT_BYTES_PER_SECOND[self._options.has_logprobs]
        return round(2 * num_samples * BYTES_PER_SAMPLE + text_bytes)

    async def of_clip(
        self,
        samples: Samples,
        on_segment: OnSegment | None = None,
        *,
        probabilities: Floats | None = None,
    ) -> Transcript:
        """Transcribes 16 kHz audio that is in memory. `probabilities` spares the detector's run."""
        if probabilities is None:
            starts = range(0, len(samples), _BLOCK_SAMPLES)
            return await self.of_blocks(
                (samples[s : s + _BLOCK_SAMPLES] for s in starts), on_segment
            )

        async def cut_at_once() -> AsyncIterator[list[Part]]:
            yield self._cutter.feed(samples, probabilities) + self._cutter.finish()

        self._num_samples = len(samples)
        return await self._run(cut_at_once(), on_segment)

    async def of_blocks(
        self, blocks: Iterable[Samples], on_segment: OnSegment | None = None
    ) -> Transcript:
        """Transcribes 16 kHz audio, which it reads on a thread, no faster than the workers go."""
        parts = on_thread(self._cut(blocks), self._permit.context.tenant)
        return await self._run(parts, on_segment)

    def _cut(self, blocks: Iterable[Samples]) -> Iterator[list[Part]]:
        detector = VoiceDetector()
        for block in blocks:
            self._num_samples += len(block)
            yield self._cutter.feed(block, detector.feed(block))
        if self._num_samples:
            yield self._cutter.feed(block[:0], detector.finish()) + self._cutter.finish()

    async def _run(
        self, cuts: AsyncIterator[list[Part]], on_segment: OnSegment | None
    ) -> Transcript:
        joiner = _Joiner(Transcript([], None, 0, 0, 0), on_segment)
        room = asyncio.Semaphore(self._width)

        async def transcribe(job: PartTranscription, part: Part) -> None:
            await job.run(part)
            joiner.flush()
            room.release()

        try:
            async with asyncio.TaskGroup() as group:
                async for parts in cuts:
                    for part in parts:
                        await room.acquire()
                        job = PartTranscription(
                            self._permit, self._model, self._options, self._language, joiner.flush
                        )
                        joiner.jobs.append(job)
                        group.create_task(transcribe(job, part))
                        # A word or two may be taken for any language, so they decide for no other.
                        if not self._language and part.speech_s >= _SPEECH_TO_TELL_LANGUAGE_S:
                            await job.language_is_settled.wait()
                            self._language = job.language
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        transcript = joiner.transcript
        transcript.language = self._language or transcript.language
        transcript.duration_s = self._num_samples / SAMPLE_RATE
        return transcript


class _Joiner:
    """Adds the parts' segments to the transcript, each as soon as all before it are there."""

    def __init__(self, transcript: Transcript, on_segment: OnSegment | None) -> None:
        self.transcript = transcript
        self.jobs: deque[PartTranscription] = deque()
        self._on_segment = on_segment

    def flush(self) -> None:
        transcript = self.transcript
        while self.jobs:
            job = self.jobs[0]
            for segment in job.segments:
                if transcript.segments:  # a pass may begin a little before the last one's end
                    segment.start_s = max(segment.start_s, transcript.segments[-1].end_s)
                    segment.end_s = max(segment.end_s, segment.start_s)
                else:
                    segment.text = segment.text.lstrip()
                transcript.segments.append(segment)
                if self._on_segment:
                    self._on_segment(segment)
            job.segments.clear()
            if not job.is_done:
                return
            self.jobs.popleft()
            transcript.language = transcript.language or job.language
            transcript.input_tokens += job.input_tokens
            transcript.output_tokens += job.output_tokens


async def on_thread(steps: Iterator[T], tenant: str) -> AsyncIterator[T]:
    """Takes each step on a thread, so that long recordings take turns, and can be cancelled."""
    while (step := await _readers.run(partial(next, steps, None), tenant)) is not None:
        yield step
