"""How soon a spoken turn is answered, and what live audio costs the router.

The engines are replayed, so that only the router's part varies. The voice is synthetic, and sent in
20 ms appends at the pace of a microphone.
"""

import argparse
import asyncio
import json
import statistics
import time
from itertools import cycle, islice

import aiohttp
import psutil

from tests.support.audio import from_pcm, to_wav
from tests.support.clients import CHAT, chat_body
from tests.support.microphone import (
    QUESTION,
    TRANSCRIPTION,
    append_event,
    listening_worker,
    silence,
    voice,
)
from tests.support.processes import Cluster
from tests.support.realtime import MODEL, REALTIME, add_voices
from tests.support.replies import END_OF_TURN
from tests.support.speech import SPEECH, replay_speech_worker, utterance

ANSWER = "The museum opens at nine on weekdays."
TRANSCRIBE_S, FIRST_SENTENCE_S, FIRST_AUDIO_S = 0.15, 0.2, 0.25
SILENCE_S, PAUSE_S = 0.5, 0.1
APPEND_S, APPEND_BYTES = 0.02, 960
NUM_SESSIONS = 64

now = time.perf_counter


def start_router(cluster):
    reply, folder = [*MODEL.encode(ANSWER), END_OF_TURN], MODEL.write(cluster.folder / "llm")
    at_once = {"tokens_per_step": 64, "step_s": 0}
    workers = [
        listening_worker(cluster, prefill_s=TRANSCRIBE_S, **at_once),
        cluster.replay_worker([reply], model=folder, prefill_s=FIRST_SENTENCE_S, **at_once),
        replay_speech_worker(cluster, [utterance(50)], prefill_s=FIRST_AUDIO_S, **at_once),
    ]
    return add_voices(cluster.router(workers))


def appends_of(audio):
    starts = range(0, len(audio), APPEND_BYTES)
    return [json.dumps(append_event(audio[start : start + APPEND_BYTES])) for start in starts]


async def record(socket, appends, started_at):
    """Sends each append at the moment when a microphone would have its last sample."""
    for number, event in enumerate(appends, 1):
        await asyncio.sleep(started_at + number * APPEND_S - now())
        await socket.send_str(event)


async def receive_until(socket, kind):
    while (event := await socket.receive_json())["type"] != kind:
        assert event["type"] not in ("error", "response.done"), event
    return event


async def in_one_session(http, lead_s):
    """Seconds from the end of speech to the first audio, over Realtime."""
    async with http.ws_connect(REALTIME) as socket:
        appends, started_at = appends_of(silence(lead_s) + voice(1) + silence(1)), now()
        recording = asyncio.create_task(record(socket, appends, started_at))
        await receive_until(socket, "response.output_audio.delta")
        delay_s = now() - (started_at + lead_s + 1)
        [item] = (await receive_until(socket, "response.done"))["response"]["output"]
        assert item["content"][0]["transcript"] == ANSWER
        await recording
    return delay_s


async def one_after_another(http):
    """The same, for a client that knows at once when the silence is over, and calls each model."""
    form = aiohttp.FormData({"model": "whisper"})
    form.add_field("file", to_wav(from_pcm(voice(1)), 24_000), filename="turn.wav")
    started_at = now()
    async with http.post("/v1/audio/transcriptions", data=form) as reply:
        assert (await reply.json())["text"] == QUESTION
    question = chat_body(messages=[{"role": "user", "content": QUESTION}])
    async with http.post(CHAT, json=question) as reply:
        assert (await reply.json())["choices"][0]["message"]["content"] == ANSWER
    asked = {"model": "spark", "voice": "alloy", "input": ANSWER, "response_format": "pcm"}
    async with http.post(SPEECH, json=asked) as reply:
        assert await reply.content.readany()
        delay_s = SILENCE_S + now() - started_at
        await reply.read()
    return delay_s


async def measure_delay(http, num_rounds):
    # The speech ends at every place in the detector's frames.
    leads_s = [0.2 + 0.032 * n / num_rounds for n in range(-1, num_rounds)]
    rounds = [(await in_one_session(http, s), await one_after_another(http)) for s in leads_s]
    ours, plain = (statistics.median(column) * 1e3 for column in zip(*rounds[1:], strict=True))
    floor = max(SILENCE_S, PAUSE_S + TRANSCRIBE_S + FIRST_SENTENCE_S + FIRST_AUDIO_S) * 1e3
    print(f"End of speech to first audio, in ms, as medians of {num_rounds} rounds:")
    print(f"  one after another {plain:6.0f}")
    print(f"  Realtime          {ours:6.0f}   ratio {ours / plain:.2f} (must reach 0.7)")
    print(f"  the engines allow {floor:6.0f}   Realtime is {ours - floor:.0f} over (aim: 30)")


async def measure_cpu(http, router, num_turns):
    """Each speaker says 3 s and is silent for 2, and every turn is transcribed."""
    appends = appends_of(voice(3) + silence(2))

    async def speak(number):
        await asyncio.sleep(5 * number / NUM_SESSIONS + APPEND_S * (number % 7) / 7)
        async with http.ws_connect(REALTIME, params={"intent": "transcription"}) as socket:
            await record(socket, islice(cycle(appends), num_turns * len(appends)), now())
            for _ in range(num_turns):
                event = await receive_until(socket, f"{TRANSCRIPTION}.completed")
                assert event["transcript"] == QUESTION

    process = psutil.Process(router.process.pid)
    before_s = sum(process.cpu_times()[:2])
    await asyncio.gather(*map(speak, range(NUM_SESSIONS)))
    cpu_ms = (sum(process.cpu_times()[:2]) - before_s) * 1e3 / (NUM_SESSIONS * num_turns * 5)
    print(f"Router CPU for each second of live audio, {NUM_SESSIONS} sessions:")
    print(f"  {cpu_ms:.1f} ms (must reach 10; aim: 4)")


async def measure(router, is_quick):
    async with aiohttp.ClientSession(router.address) as http:
        await measure_delay(http, 2 if is_quick else 20)
        await measure_cpu(http, router, 1 if is_quick else 8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="check that it works, in short runs")
    flags = parser.parse_args()
    with Cluster() as cluster:
        asyncio.run(measure(start_router(cluster), flags.quick))


if __name__ == "__main__":
    main()
