"""A LiveKit agent, with the caller where its room would be."""

import asyncio
import time

from caller import BASE_URL, KEY, KIND, RATE, Caller, run
from livekit import rtc
from livekit.agents import Agent, AgentSession, utils
from livekit.agents.voice import io
from livekit.plugins import openai

caller = Caller(patience_s=3.2)  # LiveKit is deaf for the first 3 s that an agent speaks


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="caller")
        self._frames = caller.microphone()

    async def __anext__(self):
        pcm = await anext(self._frames)
        return rtc.AudioFrame(pcm, RATE, 1, len(pcm) // 2)


class Speaker(io.AudioOutput):
    def __init__(self):
        capabilities = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="caller", capabilities=capabilities, sample_rate=RATE)
        self._playing = None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._playing:
            self._frames, self._position_s = asyncio.Queue(), 0
            self._playing = asyncio.create_task(self._play())
            self.on_playback_started(created_at=time.time())
        self._frames.put_nowait(frame)

    def flush(self):
        super().flush()
        if self._playing:
            self._frames.put_nowait(None)

    def clear_buffer(self):
        if self._playing:
            self._playing.cancel()
            self._finish(interrupted=True)

    async def _play(self):
        while frame := await self._frames.get():
            await caller.hear(frame.samples_per_channel)
            self._position_s += frame.duration
        self._finish(interrupted=False)

    def _finish(self, interrupted):
        self._playing = None
        self.on_playback_finished(playback_position=self._position_s, interrupted=interrupted)


def models():
    router = {"base_url": BASE_URL, "api_key": KEY}
    if KIND == "RealtimeModel":
        return {"llm": openai.realtime.RealtimeModel(**router)}
    listening = {"STT": {}, "STT-use_realtime": {"use_realtime": True}}[KIND]
    return {
        "stt": openai.STT(**router, **listening),
        "llm": openai.LLM(**router, model="hermes"),
        "tts": openai.TTS(**router),
    }


async def main():
    errors, is_over = [], asyncio.Event()

    def on_item(event):
        if getattr(event.item, "role", None) == "assistant" and not event.item.interrupted:
            is_over.set()

    async with utils.http_context.open(), AgentSession(**models()) as session:
        session.input.audio, session.output.audio = Microphone(), Speaker()
        session.on("conversation_item_added", on_item)
        session.on("error", errors.append)
        await session.start(Agent(instructions="Be brief."))
        await is_over.wait()
    assert not errors, errors
    return [(item.role, item.text_content) for item in session.history.messages()]


run(main())
