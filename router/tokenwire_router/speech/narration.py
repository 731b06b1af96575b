"""Speaks a text of any length: a segment per phrase, a few generated ahead, played in order."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import IO

import numpy as np

from tokenwire_router.fleet.permit import Permit
from tokenwire_router.speech.audio.encoder import AudioEncoder, Samples
from tokenwire_router.speech.audio.formats import AudioFormat
from tokenwire_router.speech.codec_stream import Playback
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.speech.model import Speaker
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.preprocess.segments import Segment as Phrase
from tokenwire_router.speech.preprocess.segments import SegmentBuilder, SegmentJoiner
from tokenwire_router.speech.preprocess.sentences import SentenceSplitter
from tokenwire_router.speech.segment import Segment, Studio
from tokenwire_router.speech.text_feed import FLUSH, TextFeed

SEGMENTS_AHEAD = 2

# For a text with nothing to say, such as an emoji: clients take a reply with no audio for an error.
_NOTHING_TO_SAY_S = 0.1


class Narration:
    """One request's speech, from text to encoded audio. With a `file`, the audio goes there."""

    def __init__(
        self,
        permit: Permit,
        speaker: Speaker,
        options: SpeechOptions,
        audio_format: AudioFormat,
        file: IO[bytes] | None,
        *,
        is_live: bool,
    ) -> None:
        self.input_tokens = 0
        self.output_tokens = 0
        self._permit = permit
        self._speaker = speaker
        self._options = options
        self._playback = Playback(options.speed, is_live)
        self._source_rate = speaker.codec.spec.sample_rate
        rate = options.sample_rate or audio_format.default_rate
        self._encoder = AudioEncoder(audio_format, self._source_rate, rate, options.speed, file)
        self._position_s = 0.0

    async def speak(self, text: TextFeed, sink: SpeechSink) -> None:
        self._sink = sink
        sink.start(self._encoder.header)
        await self._speaker.prepare(self._permit)
        await self._play_phrases(self._phrases(text))
        if not self.output_tokens:
            await self._pause(_NOTHING_TO_SAY_S)
        await self._send(await asyncio.to_thread(self._encoder.finish))
        await sink.finish(text.text)

    async def _phrases(self, text: TextFeed) -> AsyncIterator[Phrase]:
        text_rules, normalize = self._speaker.text_rules, self._options.normalize
        splitter = SentenceSplitter(
            text_rules.max_length, text_rules.closing_tags, cuts_first_clause=True
        )
        tags = text_rules.tags + text_rules.closing_tags
        builder = SegmentBuilder(normalize=normalize, languages=text_rules.languages, tags=tags)
        joiner = SegmentJoiner()
        async for piece in text.sentences(splitter):
            if piece == FLUSH:
                phrases = joiner.finish()
            else:
                phrases = joiner.feed(await asyncio.to_thread(builder.build, piece))
            for phrase in phrases:
                yield phrase

    async def _play_phrases(self, phrases: AsyncIterator[Phrase]) -> None:
        room = asyncio.Semaphore(1 + SEGMENTS_AHEAD)
        segments: asyncio.Queue[tuple[Phrase, Segment] | None] = asyncio.Queue()

        async def start_segments() -> None:
            seed, on_move = self._options.seed, self._sink.report_failover
            studio = Studio(self._permit, self._speaker, self._playback, seed, on_move, tasks)
            index = 0
            async for phrase in phrases:
                await room.acquire()
                segments.put_nowait((phrase, Segment(studio, index, phrase.words)))
                index += 1
            segments.put_nowait(None)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(start_segments())
            while upcoming := await segments.get():
                await self._play_segment(*upcoming)
                room.release()

    async def _play_segment(self, phrase: Phrase, segment: Segment) -> None:
        if phrase.pause_s:
            await self._pause(phrase.pause_s)
        start_s = self._position_s
        self._sink.begin_segment(phrase.text, start_s)
        await segment.play(self._play)
        self._sink.end_segment(SpokenSegment(phrase.text, start_s, self._position_s))
        self.input_tokens += segment.input_tokens
        self.output_tokens += segment.output_tokens

    async def _pause(self, seconds: float) -> None:
        self._playback.receive(seconds, time.monotonic())
        await self._play(np.zeros(round(seconds * self._source_rate), np.float32))

    async def _play(self, samples: Samples) -> None:
        if len(samples):
            self._position_s += len(samples) / self._source_rate / self._options.speed
            await self._send(await asyncio.to_thread(self._encoder.feed, samples))

    async def _send(self, data: bytes) -> None:
        """There is no data for the sink if the encoder has a file."""
        if data:
            if self._playback.is_live:
                context = self._permit.context
                context.first_audio_at = context.first_audio_at or time.monotonic()
                context.num_underruns = self._playback.num_underruns
            await self._sink.write_audio(data)
