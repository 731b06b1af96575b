"""An agent of OpenAI's Agents SDK, which finds the router by `OPENAI_BASE_URL`."""

import asyncio
from pathlib import Path

import numpy as np
from agents import Agent
from agents.realtime import RealtimeAgent, RealtimeRunner
from agents.voice import AudioInput, SingleAgentVoiceWorkflow, StreamedAudioInput, VoicePipeline
from caller import KIND, RATE, RECORDINGS, SOCKET_URL, Caller, run

caller = Caller(patience_s=0.9)


async def record(send):
    async for pcm in caller.microphone():
        await send(pcm)


async def voice_pipeline(audio):
    history = []

    class Workflow(SingleAgentVoiceWorkflow):
        async def run(self, transcription):
            history.append(("user", transcription))
            pieces = []
            async for piece in super().run(transcription):
                pieces.append(piece)
                yield piece
            history.append(("assistant", "".join(pieces)))

    result = await VoicePipeline(workflow=Workflow(Agent("Guide", model="hermes"))).run(audio)
    async for event in result.stream():
        if event.type == "voice_stream_event_audio":
            await caller.hear(len(event.data))
        elif event.event == "turn_ended" and len(history) == 4:
            await audio.add_audio(None)  # which ends a live one
    return history


async def recorded():
    return await voice_pipeline(
        AudioInput(np.frombuffer(Path(RECORDINGS[0]).read_bytes(), np.int16))
    )


async def live():
    audio = StreamedAudioInput()
    recording = asyncio.create_task(
        record(lambda pcm: audio.add_audio(np.frombuffer(pcm, np.int16)))
    )
    try:
        return await voice_pipeline(audio)
    finally:
        recording.cancel()


async def realtime_runner():
    runner = RealtimeRunner(RealtimeAgent("Guide", instructions="Be brief."))
    async with await runner.run(model_config={"url": SOCKET_URL}) as session:
        recording = asyncio.create_task(record(session.send_audio))
        playing = set()
        async for event in session:
            assert event.type != "error", event.error
            if event.type == "audio" and not playing:
                playing.add(asyncio.create_task(caller.hear(RATE)))
            elif event.type == "history_updated":
                history = event.history
                if len(history) == 4 and history[-1].status == "completed":
                    break
        recording.cancel()
    return [(item.role, item.content[0].transcript) for item in history]


run({"recorded": recorded, "live": live, "RealtimeRunner": realtime_runner}[KIND]())
