"""Speaks a text of any length: its segments are generated a few ahead, and played in order."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import IO

import numpy as np

from tokenwire_router.audio.encoder import AudioEncoder, Samples
from tokenwire_router.audio.formats import AudioFormat
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.speech.codec_stream import Playback
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.speech.model import Speaker
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.preprocess.blocks import BlockFilter
from tokenwire_router.speech.preprocess.segments import Segment, SegmentBuilder, SegmentJoiner
from tokenwire_router.speech.preprocess.sentences import SentenceSplitter
from tokenwire_router.speech.synthesis import FindSuccessor, NarrationContext, SegmentSynthesis
from tokenwire_router.speech.text_feed import FLUSH, TextFeed

SEGMENTS_AHEAD = 2

# For a text with nothing to say, such as an emoji: clients take a reply with no audio for an error.
_NOTHING_TO_SAY_S = 0.1


class Narration:
    """Turns one request's text into encoded audio.

    The audio goes to the sink, or into `file` if there is one. `is_live` says that the client plays
    it as it arrives.
    """

    def __init__(
        self,
        permit: Permit,
        speaker: Speaker,
        find_successor: FindSuccessor,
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
        self._find_successor = find_successor
        self._options = options
        self._playback = Playback(options.speed, is_live)
        self._source_rate = speaker.codec.spec.sample_rate
        rate = options.sample_rate or audio_format.default_rate
        self._encoder = AudioEncoder(audio_format, self._source_rate, rate, options.speed, file)
        self._position_s = 0.0

    async def speak(self, text: TextFeed, sink: SpeechSink) -> None:
        """Speaks the text until its feed closes, and reports each event to `sink`."""
        self._sink = sink
        sink.start(self._encoder.header)
        await self._speaker.prepare(self._permit)
        await self._play_segments(self._segments(text))
        if not self.output_tokens:
            await self._pause(_NOTHING_TO_SAY_S)
        await self._send(await asyncio.to_thread(self._encoder.finish))
        await sink.finish(text.text)

    async def _segments(self, text: TextFeed) -> AsyncIterator[Segment]:
        """Yields the segments of the text, each as soon as enough has been written."""
        rules, normalize = self._speaker.text_rules, self._options.normalize
        tags = rules.tags + rules.closing_tags
        splitter = SentenceSplitter(rules.max_length, rules.closing_tags, cuts_first_clause=True)
        builder = SegmentBuilder(normalize=normalize, languages=rules.languages, tags=tags)
        blocks, joiner = BlockFilter(), SegmentJoiner()
        async for sentence in text.sentences(splitter):
            for settled in blocks.finish() if sentence == FLUSH else blocks.feed(sentence):
                for segment in joiner.feed(await asyncio.to_thread(builder.build, *settled)):
                    yield segment
            if sentence == FLUSH:
                for segment in joiner.finish():
                    yield segment

    async def _play_segments(self, segments: AsyncIterator[Segment]) -> None:
        """Plays the segments in order, while up to `SEGMENTS_AHEAD` more are being generated."""
        room = asyncio.Semaphore(1 + SEGMENTS_AHEAD)
        started: asyncio.Queue[tuple[Segment, SegmentSynthesis] | None] = asyncio.Queue()

        async def start_segments() -> None:
            seed, on_failover = self._options.seed, self._sink.report_failover
            context = NarrationContext(
                self._permit,
                self._speaker,
                self._playback,
                seed,
                on_failover,
                tasks,
                self._find_successor,
            )
            index = 0
            async for segment in segments:
                await room.acquire()
                started.put_nowait((segment, SegmentSynthesis(context, index, segment.words)))
                index += 1
                await self._sink.wait_for_listener()
            started.put_nowait(None)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(start_segments())
            while upcoming := await started.get():
                await self._play_segment(*upcoming)
                room.release()

    async def _play_segment(self, segment: Segment, synthesis: SegmentSynthesis) -> None:
        if segment.pause_s:
            await self._pause(segment.pause_s)
        start_s = self._position_s
        self._sink.begin_segment(segment.text, start_s)
        await synthesis.play(self._play)
        self._sink.end_segment(SpokenSegment(segment.text, start_s, self._position_s))
        self.input_tokens += synthesis.input_tokens
        self.output_tokens += synthesis.output_tokens

    async def _pause(self, seconds: float) -> None:
        self._playback.receive(seconds, time.monotonic())
        await self._play(np.zeros(round(seconds * self._source_rate), np.float32))

    async def _play(self, samples: Samples) -> None:
        """Encodes samples on a thread, and sends the result."""
        if len(samples):
            self._position_s += len(samples) / self._source_rate / self._options.speed
            await self._send(await asyncio.to_thread(self._encoder.feed, samples))

    async def _send(self, data: bytes) -> None:
        """Passes encoded audio to the sink. There is none if the encoder writes to a file."""
        if data:
            if self._playback.is_live:
                context, ready_at = self._permit.context, time.monotonic()
                await self._sink.wait_for_listener()
                self._playback.postpone(time.monotonic() - ready_at)
                context.first_audio_at = context.first_audio_at or time.monotonic()
                context.num_underruns = self._playback.num_underruns
            await self._sink.write_audio(data)
