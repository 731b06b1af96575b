"""For the same tokens, every edge gives the same audio."""

import base64
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

import numpy as np
import pytest

from tests.support.audio import assert_same_waveform, chunked, from_pcm, play, snr_db
from tests.support.clients import TIMEOUT_S, call, engine_load, open_request
from tests.support.processes import free_port
from tests.support.realtime import (
    REPLY,
    add_voices,
    audio_in,
    joined_audio,
    message,
    speak_requests,
    speech_stub,
    talking,
)
from tests.support.speech import SPEECH, replay_speech_worker, utterance, waveform

WIRE_FORMATS = {"pcm": "audio/pcm", "ulaw": "audio/pcmu", "alaw": "audio/pcma"}
AWKWARD = (
    "**Dr. Who** paid $3.00 at 10 a.m. today.\n\n```\nx = 1\n```\n"
    "你好，世界。今天天气很好！ That is all"
)


def body(text, name, **fields):
    return {"model": "spark", "voice": "alloy", "input": text, "response_format": name, **fields}


def over_http(router, text, name, **fields):
    reply = call(router, SPEECH, body(text, name, **fields))
    assert reply.status == 200, reply.body
    return reply.body


def over_grpc(stub, *parts, **options):
    return list(stub.Speak(iter(speak_requests(*parts, **options)), timeout=TIMEOUT_S))


def assert_same_audio(data, expected, name):
    """Batches of other sizes round differently, which now and then moves a G.711 sample a step."""
    if name == "pcm":
        assert_same_waveform(from_pcm(data), from_pcm(expected))
    else:
        assert len(data) == len(expected) > 0
        assert np.mean(np.frombuffer(data, "u1") != np.frombuffer(expected, "u1")) < 0.01


@pytest.mark.parametrize("name", WIRE_FORMATS)
def test_over_http_realtime_and_grpc(router, talk, stub, name):
    expected = over_http(router, REPLY, name, seed=0)
    audio = {"output": {"format": {"type": WIRE_FORMATS[name]}, "seed": 0}}
    assert_same_audio(audio_in(talk.respond(audio=audio)), expected, name)  # token by token
    read = talk.respond(audio=audio, model="spark", input=[message(REPLY)])
    assert_same_audio(audio_in(read), expected, name)
    assert_same_audio(joined_audio(over_grpc(stub, REPLY, format=name, seed=0)), expected, name)


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "aac", "opus"])
def test_grpcs_audio_joins_to_the_file_that_http_streams(router, stub, name):
    expected = play(over_http(router, REPLY, name, speed=1.5), name)
    data = joined_audio(over_grpc(stub, REPLY, format=name, speed=1.5))
    assert snr_db(play(data, name), expected) > 20


def test_for_any_split_of_the_text(router, stub):
    def segments(responses):
        return [response.segment for response in responses if response.HasField("segment")]

    expected, whole = over_http(router, AWKWARD, "pcm"), over_grpc(stub, AWKWARD)
    assert len(segments(whole)) >= 3
    dice = random.Random(1)
    for sizes in [[1], *([dice.randint(1, 20) for _ in range(9)] for _ in range(8))]:
        responses = over_grpc(stub, *chunked(AWKWARD, sizes))
        assert segments(responses) == segments(whole)
        assert_same_audio(joined_audio(responses), expected, "pcm")


@pytest.mark.slow
def test_with_the_worker_killed_in_mid_sentence(cluster):
    port, text, hearing = free_port(), "Good morning to you.", Semaphore(0)
    doomed = replay_speech_worker(cluster, [utterance()], port=port, step_s=0.05)
    router = cluster.router([doomed], "--lookahead", 67, "--grpc-port", 0, "--failover-timeout", 90)
    add_voices(router)

    def listen_over_http():
        with open_request(router, SPEECH, body(text, "pcm")) as connection:
            response = connection.getresponse()
            first = response.read(2)
            hearing.release()
            return first + response.read()

    def listen_over_realtime():
        with talking(router, "spark") as talk:
            talk.send("response.create", response={"input": [message(text)]})
            first = base64.b64decode(talk.until("response.output_audio.delta")[-1]["delta"])
            hearing.release()
            return first + audio_in(talk.until("response.done"))

    def listen_over_grpc():
        with speech_stub(router) as stub:
            responses = stub.Speak(iter(speak_requests(text)), timeout=2 * TIMEOUT_S)
            first = next(response.audio for response in responses if response.audio)
            hearing.release()
            return first + joined_audio(responses)

    with ThreadPoolExecutor() as threads:
        listeners = [listen_over_http, listen_over_realtime, listen_over_grpc]
        heard = [threads.submit(listener) for listener in listeners]
        # One is enough: a slow codec may seat the others only once the sentence has ended.
        assert hearing.acquire(timeout=TIMEOUT_S) and engine_load(doomed) == 3
        doomed.kill()
        replay_speech_worker(cluster, [utterance()], port=port, step_s=0)

    undisturbed = over_http(router, text, "pcm")
    assert len(undisturbed) == 3 * len(waveform(160))
    for audio in heard:
        assert_same_audio(audio.result(), undisturbed, "pcm")
    for route in (SPEECH, "realtime:response", "grpc:Speak"):
        router.find_in_log(f"route={route} .*outcome=ok .*failovers=1")
