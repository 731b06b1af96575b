import math

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.clients import TIMEOUT_S, engine_load, get, grpc_address
from tests.support.processes import wait_until
from tests.support.realtime import (
    ENDLESS,
    FAILING_SEED,
    REPLY,
    SENTENCES,
    open_speak,
    speak_requests,
)
from tests.support.speech import VOICES
from tokenwire_protos.v1 import speech_pb2 as pb


def kind_of(response):
    return response.WhichOneof("kind")


def next_segment(responses):
    return next(response.segment for response in responses if kind_of(response) == "segment")


def test_each_sentence_comes_with_its_times(stub):
    call = stub.Speak(iter(speak_requests(REPLY, seed=0, sample_rate=16_000)), timeout=TIMEOUT_S)
    first, *responses, last = call
    assert first.info == pb.AudioInfo(content_type="audio/pcm", sample_rate=16_000)
    assert last.usage.output_tokens == 50 + 25 + 160
    assert dict(call.initial_metadata())["x-request-id"]

    segments, heard_s = [], 0
    for response in responses:
        heard_s += len(response.audio) / 32_000
        if kind_of(response) == "segment":
            segments.append((response.segment.text, round(response.segment.start_s, 3)))
            assert response.segment.end_s == pytest.approx(heard_s)
    assert segments == list(zip(SENTENCES, (0, 1, 1.5), strict=True))


def test_text_is_spoken_as_it_comes_and_a_flush_ends_a_sentence(stub):
    with open_speak(stub) as (send, responses):
        send("Good morning to you. And")
        assert next_segment(responses).text == "Good morning to you."
        send(" now")
        send(None)
        assert next_segment(responses).text == " And now"
        send("More can follow")
        send(None)
        assert next_segment(responses).text == "More can follow"


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_ending_the_call_stops_the_work(router, stub, speaker, ending):
    with open_speak(stub, timeout=1 if ending == "deadline" else TIMEOUT_S) as (send, responses):
        send(ENDLESS * 3)
        request_id = dict(responses.initial_metadata())["x-request-id"]
        if ending == "deadline":
            with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
                list(responses)
        else:
            next_segment(responses)
    router.find_in_log(f"id={request_id} route=grpc:Speak .*outcome=cancelled")
    wait_until(lambda: not engine_load(speaker), timeout_s=20)


@pytest.mark.parametrize(
    ("requests", "status", "cause"),
    [
        ([], "INVALID_ARGUMENT", "first message"),
        (speak_requests("Hello")[1:], "INVALID_ARGUMENT", "first message"),
        (speak_requests() * 2, "INVALID_ARGUMENT", "text or a flush"),
        (speak_requests(format="midi"), "INVALID_ARGUMENT", "one of mp3"),
        (speak_requests(format="ulaw", sample_rate=16_000), "INVALID_ARGUMENT", "8000"),
        (speak_requests(speed=0), "INVALID_ARGUMENT", "speed"),
        (speak_requests(speed=math.nan), "INVALID_ARGUMENT", "speed"),
        (speak_requests(model="hermes"), "INVALID_ARGUMENT", "text model"),
        (speak_requests(model="nothing"), "NOT_FOUND", "'nothing'"),
        (speak_requests(voice="nobody"), "NOT_FOUND", "'nobody'"),
        (speak_requests("x" * 100_001), "INVALID_ARGUMENT", "100,000 characters"),
        (speak_requests(REPLY, seed=FAILING_SEED), "INTERNAL", "gave no audio"),
    ],
)
def test_refusals_and_failures(stub, requests, status, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        list(stub.Speak(iter(requests), timeout=TIMEOUT_S))
    assert refusal.value.code().name == status and cause in refusal.value.details()


def test_a_failure_reaches_a_client_that_is_still_writing(stub):
    with open_speak(stub, seed=FAILING_SEED) as (send, responses):
        send(REPLY)
        with pytest.raises(grpc.RpcError, match="gave no audio"):
            list(responses)
        assert dict(responses.trailing_metadata())["x-error-code"] == "speech_failed"


def test_the_voices_are_those_that_http_lists(router, stub):
    voices = stub.ListVoices(pb.ListVoicesRequest()).voices
    listed = get(router, VOICES).json()["voices"]
    assert [(v.name, v.created_at or None, v.models) for v in voices] == [
        (voice["name"], voice["created_at"], voice["models"]) for voice in listed
    ]


def test_the_service_reports_its_health(router):
    with grpc.insecure_channel(grpc_address(router)) as channel:
        request = health_pb2.HealthCheckRequest(service="tokenwire.v1.Speech")
        wait_until(lambda: health_pb2_grpc.HealthStub(channel).Check(request).status == 1)
