"""One phrase on its way to becoming sound, in as many takes as it needs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.generation import Listener
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.speech.codec_stream import CodecStream, Playback, Samples
from tokenwire_router.speech.model import Speaker
from tokenwire_router.speech.preprocess.sentences import spoken_length
from tokenwire_router.speech.stuck import RepetitionFilter, SilenceFilter

log = logging.getLogger(__name__)

MAX_TAKES = 3

# A third above the usual pace. Speech that is shorter than this allows has lost some words.
_FASTEST_LETTERS_PER_SECOND = 20

OnAudio = Callable[[Samples], Awaitable[None]]


@dataclass(frozen=True)
class Studio:
    """What the segments of one narration share."""

    permit: Permit
    speaker: Speaker
    playback: Playback
    seed: int | None
    on_move: Callable[[], None]
    tasks: asyncio.TaskGroup


@dataclass
class _Take:
    seed: int | None
    stream: CodecStream
    cycles: RepetitionFilter
    has_overrun: bool = False
    is_cut: bool = False


class _CodeListener(Listener):
    """Runs the generation of a take, and feeds the codes in its tokens to the utterance."""

    def __init__(self, studio: Studio, take: _Take) -> None:
        self._studio = studio
        self._take = take
        self._parse = studio.speaker.new_parser()

    async def run(self, request: pb.GenerateRequest) -> pb.FinishReason.ValueType:
        with self._studio.permit.generate(request, self, seed=self._take.seed) as self._generation:
            return await self._generation.wait()

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        take = self._take
        take.stream.feed(take.cycles.feed(self._parse(token_ids)))
        if take.cycles.is_stuck:
            self._generation.stop()

    def on_failover(self) -> None:
        self._studio.on_move()


class _Retaken(Exception):
    """Leaves a take that another has replaced."""


class _Silent(Exception):
    """Leaves a take that is stuck in silence."""


class Segment:
    """Is generated from the start, and decoded when it is played.

    A bad take is replaced as long as none of its sound has been sent. A failure waits for `play`,
    so that the listener first hears what comes before it.
    """

    def __init__(self, studio: Studio, index: int, words: str) -> None:
        self._studio = studio
        self._codec = studio.speaker.codec
        self._index = index
        self._request = studio.speaker.build_request(words)
        self._shortest_s = spoken_length(words) / _FASTEST_LETTERS_PER_SECOND
        self._num_takes = 0
        self._is_heard = False
        self._start_take()

    @property
    def input_tokens(self) -> int:
        return len(self._request.prompt_ids)

    @property
    def output_tokens(self) -> int:
        return self._take.cycles.num_passed

    async def play(self, on_audio: OnAudio) -> None:
        while True:
            with suppress(_Retaken):
                await self._play_take(self._take, on_audio)
                break
        if self._take.is_cut:
            context = self._studio.permit.context
            context.num_stuck_sentences += 1
            log.warning("Sentence %d of %s got stuck, and ends there", self._index + 1, context.id)

    def _start_take(self) -> None:
        studio, speaker = self._studio, self._studio.speaker
        seed = None if studio.seed is None else studio.seed + self._index + self._num_takes
        self._num_takes += 1
        stream = self._codec.new_stream(speaker.conditioning(seed), studio.playback)
        cycles = RepetitionFilter(self._codec.spec.codes_per_second, speaker.codes_per_frame)
        self._take = _Take(seed, stream, cycles)
        self._generating = studio.tasks.create_task(self._generate(self._take))

    async def _generate(self, take: _Take) -> None:
        try:
            reason = await _CodeListener(self._studio, take).run(self._request)
            take.stream.feed(take.cycles.finish())
            if take.cycles.is_stuck:
                self._cut(take, take.cycles.num_passed / self._codec.spec.codes_per_second)
            elif reason != pb.FINISH_REASON_STOP:
                self._retake_if_unheard()
                take.has_overrun = True  # the rest may yet prove to be silence
            elif not take.cycles.num_passed:
                self._retake_if_unheard()
                raise self._failure("gave no audio")
            take.stream.finish()
        except Exception as error:
            take.stream.fail(error)

    async def _play_take(self, take: _Take, on_audio: OnAudio) -> None:
        silences = SilenceFilter(self._codec.spec.sample_rate)
        held: list[Samples] = []  # until the take is known to be good

        async def hear(samples: Samples) -> None:
            held.append(silences.feed(samples))
            if silences.is_stuck:
                raise _Silent
            if self._studio.playback.is_live and not take.has_overrun:
                self._is_heard = silences.sound_s > 0
                await on_audio(held.pop())

        try:
            await self._codec.play(take.stream, hear)
            if take.has_overrun:
                raise self._failure(f"ran past its budget of {self._request.max_tokens} tokens")
        except _Silent:
            self._generating.cancel()
            self._cut(take, silences.sound_s)
        for samples in (*held, silences.finish()):
            await on_audio(samples)

    def _cut(self, take: _Take, spoken_s: float) -> None:
        """Returns only if the take may end where it got stuck."""
        self._retake_if_unheard()
        if spoken_s < self._shortest_s:
            raise self._failure(f"got stuck after {spoken_s:.1f} s")
        take.is_cut = True

    def _retake_if_unheard(self) -> None:
        if not self._is_heard and self._num_takes < MAX_TAKES:
            self._start_take()
            raise _Retaken

    def _failure(self, problem: str) -> Failure:
        message = f"The speech model {problem} in sentence {self._index + 1}. Try another seed."
        return Failure(Kind.INTERNAL, message, code="speech_failed")
