"""The life of a microphone's stream, whichever protocol brought it: find turns, and transcribe.

This needs the `speech` extra, so import it only once a `ListeningSetup` has been checked.
"""

import asyncio
from collections import deque
from contextlib import suppress

from tokenwire_router.audio.raw import RawDecoder
from tokenwire_router.core.listening import ListeningSetup, TurnSink
from tokenwire_router.core.utterance import Utterance
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.listening.batching import DetectorBatcher
from tokenwire_router.listening.turn_audio import BYTES_PER_MS, Clip, TurnAudio
from tokenwire_router.listening.turns import Cue, TurnDetector, TurnRules
from tokenwire_router.listening.unfinished import sounds_unfinished
from tokenwire_router.listening.vad import SAMPLE_RATE, VoiceDetector
from tokenwire_router.runtime.limits import MAX_PENDING_TURNS, MAX_TURN_S

_SLICES_PER_SECOND = 4  # other clients get the loop between the slices of a long append
# A turn's audio is cut off at the first pause after this, so no pause has it all transcribed again.
_PART_MS = 20_000
_MARGIN_FRAMES = 8  # of silence on each side of such a cut, where no turns are detected
_COPIES = 3  # of a turn's audio: the buffer, the clip and the worker's request
_RESERVE_STEP_BYTES = 32 << 10

_batcher = DetectorBatcher()


class LiveAudio:
    """Takes one stream's audio, and tells `sink` of its turns and their transcripts.

    Call one method at a time. The turns depend on the audio alone, and not on how it is split.
    """

    def __init__(self, sink: TurnSink, setup: ListeningSetup) -> None:
        self.num_bytes = 0  # that the sink was last asked to hold
        self._sink = sink
        self._setup = setup
        self._decoder = RawDecoder(setup.codec, setup.sample_rate, SAMPLE_RATE)
        self._audio = TurnAudio()
        self._voice = VoiceDetector()
        self._turns = TurnDetector(setup.rules or TurnRules())
        self._turn_start_ms = 0
        self._pause_frames: int | None = None  # where the open pause cuts the audio
        self._draft: Utterance | None = None  # of the audio up to that cut
        self._earlier: Utterance | None = None  # of the parts of this turn that were cut off
        self._running: dict[asyncio.Task[None], int] = {}  # with their bytes of audio
        self._unreported: deque[Utterance] = deque()

    @property
    def position_ms(self) -> int:
        """How much audio has been appended in all."""
        return self._audio.end_ms

    @property
    def buffered_ms(self) -> int:
        """How much audio a commit would take."""
        return self.position_ms - (self._turn_start_ms if self._earlier else self._audio.start_ms)

    @property
    def is_in_turn(self) -> bool:
        return self._turns.is_in_turn

    @property
    def pending(self) -> list[asyncio.Task[None]]:
        """The transcriptions of the turns that have ended, and are not yet reported."""
        return [utterance.task for utterance in self._unreported]

    @property
    def _cut(self) -> int:
        return self._pause_frames or self._audio.num_judged

    def configure(self, setup: ListeningSetup) -> None:
        self.drop_draft()
        if (setup.codec, setup.sample_rate) != (self._setup.codec, self._setup.sample_rate):
            self._decoder = RawDecoder(setup.codec, setup.sample_rate, SAMPLE_RATE)
        if (setup.rules is None) != (self._setup.rules is None):
            self._turns.finish()
            self._audio.forget_verdicts()
            self._pause_frames = None
        self._setup, self._turns.rules = setup, setup.rules or self._turns.rules

    async def append(self, data: bytes) -> None:
        """Takes more audio. It waits while too many turns are still being transcribed."""
        bytes_per_second = self._decoder.bytes_per_second
        if not self._setup.rules:
            kept_s = self._audio.duration_ms / 1000 + (
                self._earlier.duration_s if self._earlier else 0
            )
            _check_length(kept_s + len(data) / bytes_per_second)
        size = bytes_per_second // _SLICES_PER_SECOND
        for start in range(0, len(data), size):
            if start:
                await asyncio.sleep(0)
            await self._reserve_or_end_turn()
            self._audio.append(self._decoder.feed(data[start : start + size]))
            await self._judge_frames()
        if self._pause_frames and self._setup.rules and not self._draft:
            self._sink.pause_turn(await self._find_draft())

    async def commit(self) -> None:
        """Ends a turn here, with all the audio that is buffered."""
        self.drop_draft()
        await self._wait_for_room()
        utterance = self._transcribe(self._audio.whole(), self._earlier)
        start_ms, self._earlier = self.position_ms - self.buffered_ms, None
        self.clear()
        self._end_turn(utterance, start_ms, self.position_ms, is_detected=False)

    def clear(self) -> None:
        """Drops the audio of the turn that is under way."""
        self.drop_draft()
        if self._earlier:
            self._earlier.cancel()
        self._earlier = self._pause_frames = None
        self._turns.finish()
        self._audio.clear()
        self._release()

    async def add_recording(self, data: bytes) -> Utterance:
        """Transcribes audio that is no part of the stream. `sink` gets only its report."""
        decoder = RawDecoder(self._setup.codec, self._setup.sample_rate, SAMPLE_RATE)
        _check_length(seconds := len(data) / decoder.bytes_per_second)
        await self._wait_for_room()
        self._reserve(round(seconds * 1000) * BYTES_PER_MS)
        size, recording = decoder.bytes_per_second // _SLICES_PER_SECOND, TurnAudio()
        for start in range(0, len(data), size):
            await asyncio.sleep(0)
            recording.append(decoder.feed(data[start : start + size]))
        utterance = self._transcribe(recording.whole(), None)
        utterance.confirm()
        self._unreported.append(utterance)
        return utterance

    def drop_draft(self) -> None:
        """Abandons what was begun in this pause. The next append begins it again."""
        if self._draft:
            self._draft.task.cancel()
            self._draft = None
            self._sink.resume_turn()

    def close(self) -> None:
        self._sink = TurnSink()
        for task in self._running:
            task.cancel()

    async def _judge_frames(self) -> None:
        audio, rules = self._audio, self._setup.rules
        while (rules or audio.duration_ms >= _PART_MS) and (
            frames := audio.next_frames()
        ) is not None:
            for probability in (await _batcher.feed(self._voice, frames)).tolist():
                audio.judge(probability)
                await (self._follow_turn(probability) if rules else self._shorten_buffer())

    async def _shorten_buffer(self) -> None:
        """Cuts a long buffer in a silence. A client may stream for hours between two commits."""
        audio, threshold = self._audio, TurnRules.threshold
        is_long = audio.judged_ms - audio.start_ms >= _PART_MS
        if is_long and audio.highest_probability(slice(-2 * _MARGIN_FRAMES, None)) < threshold / 2:
            cut = audio.num_judged - _MARGIN_FRAMES
            if audio.highest_probability(slice(cut)) >= threshold:
                await self._wait_for_room()
                self._turn_start_ms = self.position_ms - self.buffered_ms
                self._earlier = self._transcribe(audio.first(cut), self._earlier)
                self._earlier.confirm()
            audio.drop_first(cut)

    async def _follow_turn(self, probability: float) -> None:
        audio, turns = self._audio, self._turns
        match turns.feed(probability):
            case Cue.STARTED:
                self._turn_start_ms = max(audio.start_ms, audio.judged_ms - turns.lead_ms)
                await self._sink.start_turn(self._turn_start_ms)
            case Cue.PAUSED:
                self._pause_frames = audio.num_judged
            case Cue.RESUMED:
                await self._resume()
            case Cue.STOPPED if await self._sounds_unfinished():
                turns.wait_longer()
            case Cue.STOPPED:
                await self._stop()
        if not turns.is_in_turn:
            audio.keep_last(turns.lead_ms)
            await self._sink.pass_silence(audio.judged_ms)
        elif audio.judged_ms - self._turn_start_ms >= MAX_TURN_S * 1000:
            await self._stop()

    async def _resume(self) -> None:
        if self._audio.judged_ms - self._audio.start_ms >= _PART_MS:
            self._earlier = await self._take_draft()
            self._sink.resume_turn()
        self.drop_draft()
        self._pause_frames = None

    async def _stop(self) -> None:
        utterance, self._earlier = await self._take_draft(), None
        self._turns.finish()
        self._end_turn(utterance, self._turn_start_ms, self._audio.judged_ms, is_detected=True)

    async def _sounds_unfinished(self) -> bool:
        """Waits for the words so far. Later audio waits too, so that timing changes no turn."""
        if not (seconds := self._turns.extra_silence_ms / 1000):
            return False
        draft = await self._find_draft()
        draft.confirm()
        await asyncio.wait([draft.task], timeout=seconds)
        return sounds_unfinished(draft.text, draft.language)

    async def _find_draft(self) -> Utterance:
        if not self._draft:
            await self._wait_for_room()
            self._draft = self._transcribe(self._audio.first(self._cut), self._earlier)
        return self._draft

    async def _take_draft(self) -> Utterance:
        """Confirms the draft, and takes its audio out of the buffer."""
        draft = await self._find_draft()
        draft.confirm()
        self._audio.drop_first(self._cut)
        self._draft = self._pause_frames = None
        return draft

    def _end_turn(
        self, utterance: Utterance, start_ms: int, end_ms: int, *, is_detected: bool
    ) -> None:
        utterance.confirm()
        self._unreported.append(utterance)
        self._sink.end_turn(utterance, start_ms, end_ms, is_detected=is_detected)
        self._report()

    def _transcribe(self, clip: Clip, earlier: Utterance | None) -> Utterance:
        utterance = Utterance(self._setup.transcriber, clip, earlier)
        self._running[utterance.task] = clip.samples.nbytes
        utterance.task.add_done_callback(self._on_transcribed)
        return utterance

    def _on_transcribed(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self._report()
        self._release()

    def _report(self) -> None:
        while self._unreported and self._unreported[0].task.done():
            self._sink.report(self._unreported.popleft())

    async def _wait_for_room(self) -> None:
        while self._running and max(len(self._running), len(self._unreported)) >= MAX_PENDING_TURNS:
            await asyncio.wait([next(iter(self._running))])

    async def _reserve_or_end_turn(self) -> None:
        try:
            self._reserve()
        except Failure:
            if self.is_in_turn:  # else it would never hear the silence that frees its memory
                await self._stop()
            raise

    def _reserve(self, num_more_bytes: int = 0) -> None:
        num_bytes = self._num_bytes_needed(num_more_bytes)
        if num_bytes != self.num_bytes:
            self._sink.hold(num_bytes)
            self.num_bytes = num_bytes

    def _release(self) -> None:
        if self._num_bytes_needed(0) < self.num_bytes:
            with suppress(Failure):
                self._reserve()

    def _num_bytes_needed(self, num_more_bytes: int) -> int:
        num_bytes = _COPIES * (self._audio.num_bytes + num_more_bytes + sum(self._running.values()))
        return -(-num_bytes // _RESERVE_STEP_BYTES) * _RESERVE_STEP_BYTES


def _check_length(seconds: float) -> None:
    if seconds > MAX_TURN_S:
        message = f"A turn is limited to {MAX_TURN_S // 60} minutes of audio. Commit it sooner."
        raise Failure(Kind.TOO_LARGE, message, param="audio", code="audio_too_long")
