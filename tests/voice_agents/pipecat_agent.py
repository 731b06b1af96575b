"""A pipecat agent, with the caller as its transport."""

from caller import BASE_URL, KEY, KIND, RATE, SOCKET_URL, Caller, run
from pipecat.audio.utils import create_stream_resampler
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import InputAudioRawFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService, OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

caller = Caller(patience_s=1.5)


class Microphone(BaseInputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)
        self._recording = self.create_task(self._record())

    async def cleanup(self):
        await self.cancel_task(self._recording)
        await super().cleanup()

    async def _record(self):
        resampler = create_stream_resampler()
        async for pcm in caller.microphone():
            if pcm := await resampler.resample(pcm, RATE, self.sample_rate):
                await self.push_audio_frame(InputAudioRawFrame(pcm, self.sample_rate, 1))


class Speaker(BaseOutputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        await caller.hear(frame.num_frames)
        return True


def services():
    """Those before the user's aggregator, its detector, and those after it."""
    http, socket = ({"base_url": url, "api_key": KEY} for url in (BASE_URL, SOCKET_URL))
    if KIND == "OpenAIRealtimeLLMService":
        return [], None, [OpenAIRealtimeLLMService(**socket)]
    stt = (
        OpenAISTTService(**http)
        if KIND == "OpenAISTTService"
        else OpenAIRealtimeSTTService(**socket)
    )
    llm = OpenAILLMService(**http, settings=OpenAILLMService.Settings(model="hermes"))
    return [stt], SileroVADAnalyzer(), [llm, OpenAITTSService(**http, stop_frame_timeout_s=60)]


async def main():
    listening, detector, answering = services()
    context, errors = LLMContext(), []
    user_params = LLMUserAggregatorParams(vad_analyzer=detector)
    user, assistant = LLMContextAggregatorPair(context, user_params=user_params)
    audio = TransportParams(audio_in_enabled=True, audio_out_enabled=True)
    stages = [Microphone(audio), *listening, user, *answering, Speaker(audio), assistant]
    worker = PipelineWorker(Pipeline(stages))

    @worker.event_handler("on_pipeline_error")
    async def on_error(_, frame):
        errors.append(frame)

    @assistant.event_handler("on_assistant_turn_stopped")
    async def on_reply(_, message):
        if message.content and not message.interrupted:
            await worker.stop_when_done()

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()
    assert not errors, errors
    return [(message["role"], message["content"]) for message in context.get_messages()]


run(main())
