"""The clients that speak: a Realtime microphone, `Listen` over gRPC, and uploads."""

import asyncio

import aiohttp
import grpc

from tests.fleet.chaos.clients import read_events
from tests.fleet.chaos.faults import TEXTS
from tests.fleet.chaos.live_clients import turns_away
from tests.fleet.chaos.visit import EXACT, LEFT
from tests.support.audio import from_pcm, to_wav
from tests.support.clients import grpc_address
from tests.support.microphone import (
    ASIDE,
    QUESTION,
    TRANSCRIPTION,
    append_event,
    silence,
    spoken_turn,
    voice,
)
from tests.support.realtime import REALTIME, deltas, of_type
from tokenwire_protos.v1 import speech_pb2 as pb
from tokenwire_protos.v1.speech_pb2_grpc import SpeechStub


async def realtime_microphone(visit):
    """It stops in two pauses, so one attempt is abandoned and the next is confirmed."""
    seed, words = visit.dice.randrange(len(TEXTS)), visit.dice.choice([QUESTION, ASIDE])
    session = {
        "seed": seed,
        "output_modalities": ["text"],
        "audio": {"input": {"transcription": {}}},
    }
    async with visit.session.ws_connect(REALTIME, params={"model": "replay"}) as socket:
        await socket.send_json({"type": "session.update", "session": session})
        while True:
            for audio in (*[voice(1, words) + silence(0.3)] * 2, silence(0.5)):
                await socket.send_json(append_event(audio))
                await asyncio.sleep(visit.dice.uniform(0, 0.4))
            events = [await socket.receive_json()]
            while events[-1]["type"] != "response.done":
                assert events[-1]["type"] != "error", events[-1]
                if await turns_away(visit, len(events)):
                    return LEFT
                events.append(await socket.receive_json())
            ending = events[-1]["response"]
            if ending["status"] != "failed":
                break
            await visit.wait_to_retry(ending["status_details"]["error"]["code"])
    assert [e["transcript"] for e in of_type(events, f"{TRANSCRIPTION}.completed")] == [words]
    assert (ending["status"], "".join(deltas(events, "output_text"))) == ("completed", TEXTS[seed])
    return EXACT


async def grpc_microphone(visit):
    said = [QUESTION, ASIDE]
    requests = [
        pb.ListenRequest(options={}),
        *(pb.ListenRequest(audio=spoken_turn(w)) for w in said),
    ]
    async with grpc.aio.insecure_channel(grpc_address(visit.fleet.router)) as channel:
        while True:
            responses = []
            try:
                async for response in SpeechStub(channel).Listen(iter(requests)):
                    if await turns_away(visit, len(responses)):
                        return LEFT
                    responses.append(response)
                break
            except grpc.aio.AioRpcError as error:
                await visit.wait_to_retry(
                    error.trailing_metadata().get("x-error-code", error.details())
                )
    assert [r.transcribed.text for r in responses if r.HasField("transcribed")] == said
    return EXACT


async def upload(visit):
    while True:
        form = aiohttp.FormData({"model": "whisper"})
        form.add_field("file", to_wav(from_pcm(spoken_turn()), 24_000), filename="turn.wav")
        async with visit.session.post("/v1/audio/transcriptions", data=form) as reply:
            body = await reply.json()
        if "error" not in body:
            assert body["text"] == QUESTION
            return EXACT
        await visit.wait_to_retry(body["error"]["code"])


async def streamed_translation(visit):
    """The long pauses make a part of each turn, and those run side by side."""
    said = visit.dice.choices([QUESTION, ASIDE], k=3)
    file = to_wav(from_pcm(silence(4).join(map(spoken_turn, said))), 24_000)
    while True:
        form = aiohttp.FormData({"stream": "true"})
        form.add_field("file", file, filename="turns.wav")
        async with visit.session.post("/v1/audio/translations", data=form) as reply:
            if reply.status == 200:
                timed_events = await read_events(visit, reply)
                break
            await visit.wait_to_retry((await reply.json())["error"]["code"])
    if not timed_events:
        return LEFT
    *pieces, done = (event for event, *_ in timed_events if isinstance(event, dict))
    assert "".join(piece["delta"] for piece in pieces) == done.get("text") == " ".join(said), done
    return EXACT


LISTENING_CLIENTS = [realtime_microphone, grpc_microphone, upload, streamed_translation]
