"""Live listening when a worker is lost or the router drains, with no speech model."""

import queue
import signal

import grpc
import pytest
from websockets import ConnectionClosed

from tests.support.clients import TIMEOUT_S, engine_load, get, metric
from tests.support.microphone import (
    QUESTION,
    TRANSCRIPTION,
    append,
    listen,
    listen_with,
    listening_worker,
    silence,
    spoken_turn,
    voice,
)
from tests.support.processes import wait_until
from tests.support.realtime import REPLY, deltas, message, of_type, speech_stub, talking
from tokenwire_protos.v1 import speech_pb2 as pb

pytestmark = pytest.mark.slow


def test_a_turn_survives_one_worker_and_fails_aloud_with_the_last(cluster, writer):
    hearers = [listening_worker(cluster, step_s=0.15) for _ in range(2)]
    router = cluster.router([*hearers, writer], "--failover-timeout", 0.5, "--grpc-port", 0)
    with talking(router) as talk:
        talk.update(output_modalities=["text"])
        listen_with(talk, transcription={})

        def answer_while_killing():
            append(talk, spoken_turn(), 1 << 20)
            wait_until(lambda: any(map(engine_load, hearers)))
            hearers.pop(hearers.index(max(hearers, key=engine_load))).kill()
            return talk.until("response.done")

        events = answer_while_killing()
        assert of_type(events, f"{TRANSCRIPTION}.completed")[0]["transcript"] == QUESTION
        assert "".join(deltas(events, "output_text")) == REPLY

        *_, failed, done = answer_while_killing()
        assert (failed["type"], failed["error"]["code"]) == (
            f"{TRANSCRIPTION}.failed",
            "worker_lost",
        )
        assert "could not be transcribed" in done["response"]["status_details"]["error"]["message"]

        talk.add(message("I will type, then."))
        assert talk.respond()[-1]["response"]["status"] == "completed"

    with speech_stub(router) as stub, pytest.raises(grpc.RpcError) as failure:
        listen(stub, spoken_turn())
    assert failure.value.code() is grpc.StatusCode.UNAVAILABLE
    gauges = ("held_bytes", "active_requests", "realtime_sessions")
    text = lambda: get(router, "/metrics").body.decode()  # noqa: E731
    wait_until(lambda: not any(metric(text(), f"tokenwire_{name}") for name in gauges))
    assert "Traceback" not in router.log, router.log


def test_a_draining_router_hears_a_turn_out_and_answers_it(cluster, hearer, writer):
    router = cluster.router([hearer, writer])
    with talking(router) as talk:
        talk.update(output_modalities=["text"])
        append(talk, voice())
        talk.expect("input_audio_buffer.speech_started")
        router.signal(signal.SIGTERM)

        def is_draining():
            append(talk, voice(0.1))
            return "Stopping" in router.log

        wait_until(is_draining)
        append(talk, silence(1))
        assert "".join(deltas(talk.until("response.done"), "output_text")) == REPLY
        with pytest.raises(ConnectionClosed) as closed:
            talk.receive()
        assert closed.value.rcvd.code == 1012


def test_calls_that_have_stopped_sending_hold_up_no_drain(cluster, hearer):
    router = cluster.router([hearer], "--grpc-port", 0, "--drain-timeout", 600)
    with speech_stub(router) as stub:

        def start_call(audio):
            requests = queue.SimpleQueue()
            cluster.callback(requests.put, None)
            requests.put(pb.ListenRequest(options={}))
            requests.put(pb.ListenRequest(audio=audio))
            return stub.Listen(iter(requests.get, None), TIMEOUT_S)

        between_turns, in_a_turn = start_call(spoken_turn()), start_call(voice())
        next(response for response in between_turns if response.HasField("transcribed"))
        assert next(in_a_turn).HasField("started")
        router.signal(signal.SIGTERM)

        assert next(r for r in in_a_turn if r.HasField("transcribed")).transcribed.text == QUESTION
        for call in (between_turns, in_a_turn):
            assert ("x-error-code", "shutting_down") in call.trailing_metadata()
    assert router.process.wait(TIMEOUT_S) == 0 and "Traceback" not in router.log
