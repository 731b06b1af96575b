"""Turns one segment into audio: it runs the model and the codec, and retries a bad attempt."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import Failure, Kind, quoted
from tokenwire_router.fleet.generation import Listener, Superseded
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.speech.codec_stream import CodecStream, Playback, Samples
from tokenwire_router.speech.model import Speaker
from tokenwire_router.speech.preprocess.sentences import spoken_length
from tokenwire_router.speech.stuck import RepetitionFilter, SilenceFilter

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3

# The usual pace is 15 letters a second. Speech that is shorter than this allows has lost words.
_FASTEST_LETTERS_PER_SECOND = 50
# A stuck model never says that it is done, so it must have had the time for a slow reading.
_FASTEST_LETTERS_PER_SECOND_IF_STUCK = 12
# The model's tags, such as <laugh>, and a row of signs may rightly take no time.
_NOT_LETTERS = re.compile(r"(?:<\w+>|[\W_])+")

OnAudio = Callable[[Samples], Awaitable[None]]
# Gives a permit at the model's new version, and the same voice there, ready to speak.
FindSuccessor = Callable[[], Awaitable[tuple[Permit, Speaker]]]


@dataclass
class NarrationContext:
    """What all the segments of one narration share."""

    permit: Permit
    speaker: Speaker
    playback: Playback
    seed: int | None
    on_failover: Callable[[], None]
    tasks: asyncio.TaskGroup
    find_successor: FindSuccessor
    _moving: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def move_on_from(self, speaker: Speaker) -> None:
        """Turns to the version that has replaced the speaker's, unless another segment has."""
        async with self._moving:
            if self.speaker is speaker:
                self.permit, self.speaker = await self.find_successor()


@dataclass
class _Attempt:
    """One generation of a segment, with the codec stream that its codes go to."""

    permit: Permit
    speaker: Speaker
    request: pb.GenerateRequest
    seed: int | None
    stream: CodecStream
    repetition: RepetitionFilter
    has_overrun: bool = False  # it used up its token budget
    is_truncated: bool = False  # it ends where it got stuck


class _CodeListener(Listener):
    """Runs an attempt's generation, and feeds the codes in its tokens to the codec stream."""

    def __init__(self, shared: NarrationContext, attempt: _Attempt) -> None:
        self._shared = shared
        self._attempt = attempt
        self._parse = attempt.speaker.new_parser()

    async def run(self) -> pb.FinishReason.ValueType:
        attempt = self._attempt
        with attempt.permit.generate(attempt.request, self, seed=attempt.seed) as self._generation:
            return await self._generation.wait()

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        attempt = self._attempt
        attempt.stream.feed(attempt.repetition.feed(self._parse(token_ids)))
        if attempt.repetition.is_stuck:
            self._generation.stop()

    def on_failover(self) -> None:
        self._shared.on_failover()

    def start_over(self) -> bool:
        return True  # as another attempt: to repeat some words is better than to lose the rest


class _Retried(Exception):
    """Raised to abandon an attempt, once the next one has been started."""


class _StuckInSilence(Exception):
    """Raised to stop playing an attempt that has been silent for too long."""


class SegmentSynthesis:
    """Makes the audio of one segment. It starts generating at once, and decodes in `play`.

    A bad attempt is retried as long as none of its sound has been sent. A failure is raised by
    `play`, so that the client first hears what comes before it.
    """

    def __init__(self, shared: NarrationContext, index: int, words: str) -> None:
        self._shared = shared
        self._index = index
        self._words = words
        self._num_letters = spoken_length(_NOT_LETTERS.sub(" ", words).strip())
        self._num_attempts = 0
        self._has_sent_sound = False
        self._start_attempt()

    @property
    def input_tokens(self) -> int:
        return len(self._attempt.request.prompt_ids)

    @property
    def output_tokens(self) -> int:
        return self._attempt.repetition.num_passed

    async def play(self, on_audio: OnAudio) -> None:
        """Passes the segment's audio to `on_audio`, through as many attempts as it needs."""
        while True:
            with suppress(_Retried):
                await self._play_attempt(self._attempt, on_audio)
                break
        if self._attempt.is_truncated:
            context = self._shared.permit.context
            context.num_stuck_sentences += 1
            log.warning("Segment %d of %s got stuck, and ends there", self._index + 1, context.id)

    def _start_attempt(self) -> None:
        shared, speaker = self._shared, self._shared.speaker
        seed = None if shared.seed is None else shared.seed + self._index + self._num_attempts
        self._num_attempts += 1
        stream = speaker.codec.new_stream(speaker.conditioning(seed), shared.playback)
        repetition = RepetitionFilter(speaker.codec.spec.codes_per_second, speaker.codes_per_frame)
        request = speaker.build_request(self._words)
        self._attempt = _Attempt(shared.permit, speaker, request, seed, stream, repetition)
        self._generating = shared.tasks.create_task(self._generate(self._attempt))

    async def _generate(self, attempt: _Attempt) -> None:
        """Runs an attempt's generation, and judges how it ended. Errors go to its stream."""
        try:
            reason = await self._run_model(attempt)
            attempt.stream.feed(attempt.repetition.finish())
            spoken_s = attempt.repetition.num_passed / attempt.speaker.codec.spec.codes_per_second
            if attempt.repetition.is_stuck:
                self._truncate(attempt, spoken_s)
            elif reason != pb.FINISH_REASON_STOP:
                self._retry_if_unsent()
                attempt.has_overrun = True  # the rest may yet prove to be silence
            elif not spoken_s:
                self._retry_if_unsent()
                raise self._failure("gave no audio")
            else:
                self._check_length(spoken_s)
            attempt.stream.finish()
        except Exception as error:  # `_Retried` too, by which `play` turns to the new attempt
            attempt.stream.fail(error)

    async def _run_model(self, attempt: _Attempt) -> pb.FinishReason.ValueType:
        """Runs the generation. If its version is replaced, the segment starts over at the new."""
        with suppress(Superseded):
            return await _CodeListener(self._shared, attempt).run()
        await self._shared.move_on_from(attempt.speaker)
        self._num_attempts -= 1
        self._start_attempt()
        raise _Retried

    async def _play_attempt(self, attempt: _Attempt, on_audio: OnAudio) -> None:
        """Plays an attempt as it is decoded if the client is live, or else once it is whole."""
        silence = SilenceFilter(attempt.speaker.codec.spec.sample_rate)
        held: list[Samples] = []  # until the attempt is known to be good

        async def on_decoded(samples: Samples) -> None:
            held.append(silence.feed(samples))
            if silence.is_stuck:
                raise _StuckInSilence
            if self._shared.playback.is_live and not attempt.has_overrun:
                self._has_sent_sound = silence.sound_s > 0
                await on_audio(held.pop())

        try:
            await attempt.speaker.codec.play(attempt.stream, on_decoded)
            if attempt.has_overrun:
                raise self._failure(f"ran past its budget of {attempt.request.max_tokens} tokens")
            self._check_length(silence.sound_s)  # its codes may have been mostly silence
        except _StuckInSilence:
            self._generating.cancel()
            self._truncate(attempt, silence.sound_s)
        for samples in (*held, silence.finish()):
            await on_audio(samples)

    def _check_length(self, spoken_s: float) -> None:
        """Retries or fails an attempt that ended far too soon to have said its words."""
        if spoken_s < self._num_letters / _FASTEST_LETTERS_PER_SECOND:
            self._retry_if_unsent()
            raise self._failure(f"ended after {spoken_s:.1f} s")

    def _truncate(self, attempt: _Attempt, spoken_s: float) -> None:
        """Ends an attempt where it got stuck. It raises on a retry, or on too little speech."""
        self._retry_if_unsent()
        if spoken_s < self._num_letters / _FASTEST_LETTERS_PER_SECOND_IF_STUCK:
            raise self._failure(f"got stuck after {spoken_s:.1f} s")
        attempt.is_truncated = True

    def _retry_if_unsent(self) -> None:
        """Starts another attempt and raises `_Retried`, unless it is too late for that."""
        if not self._has_sent_sound and self._num_attempts < MAX_ATTEMPTS:
            self._start_attempt()
            raise _Retried

    def _failure(self, problem: str) -> Failure:
        message = f"The speech model {problem} at {quoted(self._words)}. Try another seed."
        return Failure(Kind.INTERNAL, message, code="speech_failed")
