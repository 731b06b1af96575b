"""The clients that keep a connection open both ways: Realtime, and speech over gRPC."""

import asyncio
from functools import cache

import grpc
import soxr

from tests.fleet.chaos.faults import TEXTS
from tests.fleet.chaos.visit import EXACT, LEFT
from tests.support.audio import assert_same_waveform, from_pcm
from tests.support.clients import grpc_address
from tests.support.realtime import REALTIME, audio_in, deltas, joined_audio, message, speak_requests
from tests.support.speech import waveform
from tokenwire_protos.v1.speech_pb2_grpc import SpeechStub


async def realtime_text(visit):
    seed = visit.dice.randrange(len(TEXTS))
    if not (events := await _converse(visit, seed=seed, output_modalities=["text"])):
        return LEFT
    assert events[-1]["response"]["status"] == "completed", events[-1]
    assert "".join(deltas(events, "output_text")) == TEXTS[seed]
    return EXACT


async def realtime_speech(visit):
    """The shortest text is one sentence, so it needs a worker of each model."""
    if not (events := await _converse(visit, seed=0, audio={"output": {"voice": "reference"}})):
        return LEFT
    if details := events[-1]["response"]["status_details"]:
        return visit.check_lost_codec(details["error"]["code"])
    assert "".join(deltas(events, "output_audio_transcript")) == TEXTS[0]
    assert_same_waveform(from_pcm(audio_in(events)), _waveform_at_24_khz())
    return EXACT


async def grpc_speech(visit):
    requests = speak_requests("Hel", "lo.", voice="reference", sample_rate=16_000)
    async with grpc.aio.insecure_channel(grpc_address(visit.fleet.router)) as channel:
        while True:
            responses = []
            try:
                async for response in SpeechStub(channel).Speak(iter(requests)):
                    if await turns_away(visit, len(responses)):
                        return LEFT
                    responses.append(response)
                break
            except grpc.aio.AioRpcError as error:
                code = error.trailing_metadata().get("x-error-code", error.details())
                if responses:
                    return visit.check_lost_codec(code)
                await visit.wait_to_retry(code)
    assert_same_waveform(from_pcm(joined_audio(responses)), waveform(160))
    return EXACT


async def _converse(visit, **response):
    """Gives the events of one response, or None if the client cancels it and leaves."""
    async with visit.session.ws_connect(REALTIME, params={"model": "replay"}) as socket:
        question = message(f"Chat {visit.dice.random()}")
        await socket.send_json({"type": "conversation.item.create", "item": question})
        while True:
            await socket.send_json({"type": "response.create", "response": response})
            events = [await socket.receive_json()]
            while events[-1]["type"] != "response.done":
                assert events[-1]["type"] != "error", events[-1]
                if await turns_away(visit, len(events) - 8):  # the first eight hold no output
                    await socket.send_json({"type": "response.cancel"})
                    return None
                events.append(await socket.receive_json())
            ending = events[-1]["response"]
            if ending["status"] != "failed" or ending["output"]:
                return events
            await visit.wait_to_retry(ending["status_details"]["error"]["code"])


async def turns_away(visit, num_received):
    """Stalls here, or says to leave here, if that is the visit's habit."""
    if num_received == visit.turning_point and visit.habit == "stalls":
        await asyncio.sleep(1)
    return num_received == visit.turning_point and visit.habit == "leaves"


@cache
def _waveform_at_24_khz():
    return soxr.resample(waveform(160), 16_000, 24_000).clip(-1, 1)
