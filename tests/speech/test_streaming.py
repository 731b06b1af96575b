"""Speech whose tokens take time, and what can go wrong meanwhile."""

import signal
from http.client import IncompleteRead

import psutil
import pytest

from tests.support.audio import from_pcm, play, snr_db
from tests.support.clients import (
    CHAT,
    call,
    chat_body,
    engine_load,
    open_request,
    read_events,
)
from tests.support.processes import wait_until
from tests.support.speech import (
    RUNAWAY,
    SPEECH,
    add_reference_voice,
    audio_of,
    codec_process,
    replay_speech_worker,
    speak,
    speech_body,
    utterance,
    waveform,
)
from tokenwire_router.audio.formats import FORMATS

SEQUENCES = [utterance(), utterance(9), RUNAWAY]
TIMING = {"prefill_s": 0.3, "step_s": 0.02, "tokens_per_step": 5}
ENDLESS = {"input": "word " * 55, "seed": 2}  # 8 s of tokens


@pytest.fixture(scope="module")
def worker(module_cluster):
    return replay_speech_worker(module_cluster, SEQUENCES, **TIMING)


@pytest.fixture(scope="module")
def router(module_cluster, worker):
    flags = ["--heartbeat-interval", 0.05, "--stall-timeout", 4]
    return add_reference_voice(module_cluster.router([worker], *flags))


def test_with_the_default_lookahead_audio_is_within_60_db(router):
    assert snr_db(speak(router), waveform(160)) > 60


def test_audio_arrives_during_generation_and_a_client_that_leaves_is_cancelled(router, worker):
    with open_request(router, SPEECH, speech_body(**ENDLESS)) as connection:
        assert len(connection.getresponse().read(3200)) == 3200
        assert engine_load(worker) == 1
    wait_until(lambda: engine_load(worker) == 0, timeout_s=4)


def test_only_two_segments_are_generated_ahead(router, worker):
    body = speech_body(input="A sentence. " * 50)
    with open_request(router, SPEECH, body) as connection:
        response, most = connection.getresponse(), 0
        for _ in range(30):
            most = max(most, engine_load(worker))
            response.read(6400)
    assert most == 3


@pytest.mark.parametrize("name", ["mp3", "aac", "flac", "wav"])
def test_padding_keeps_a_file_flowing_before_its_first_audio_and_is_not_heard(router, name):
    data = call(router, SPEECH, speech_body(response_format=name, seed=1, stream=True)).body
    padding = FORMATS[name].padding * 2
    assert data.startswith(padding, FORMATS[name].padding_offset)
    padding = 0.13 * 16_000 if name in ("mp3", "aac") else 0
    assert 0 <= len(play(data, name, 16_000)) - 9 * 320 <= padding


def test_events_have_heartbeats_before_the_first_audio(router):
    events = call(router, SPEECH, speech_body(stream_format="sse", seed=1)).events
    assert events[:3] == [": keep-alive"] * 3
    assert snr_db(from_pcm(audio_of(events)), waveform(9)) > 60


def read_until_aborted(response):
    with pytest.raises(IncompleteRead) as aborted:
        response.read()
    return aborted.value.partial


def start_listening(connection):
    response = connection.getresponse()
    next(event for event in read_events(response) if isinstance(event, dict))
    return response


def last_error(response):
    *_, event = read_events(read_until_aborted(response).splitlines(keepends=True))
    assert event["type"] == "error"
    return event["error"]


def test_a_runaway_that_was_partly_heard_ends_in_an_error_and_an_abort(router):
    with open_request(router, SPEECH, speech_body(seed=2, stream_format="sse")) as connection:
        assert "past its budget" in last_error(connection.getresponse())["message"]
    with open_request(router, SPEECH, speech_body(seed=2)) as connection:
        assert read_until_aborted(connection.getresponse())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "cause"), [(signal.SIGKILL, "status -9"), (signal.SIGSTOP, "no answer in 4 s")]
)
def test_a_codec_that_dies_or_freezes_fails_its_streams_and_is_replaced(router, fate, cause):
    with open_request(router, SPEECH, speech_body(stream_format="sse", **ENDLESS)) as connection:
        response = start_listening(connection)
        codec_process(router).send_signal(fate)
        error = last_error(response)
    assert error["code"] == "codec_failed" and cause in error["message"]
    assert snr_db(speak(router, seed=1), waveform(9)) > 60  # it waits for the new process


@pytest.mark.slow
def test_a_lost_worker_gives_an_error_and_the_codec_ends_with_its_router(cluster):
    worker = replay_speech_worker(cluster, SEQUENCES, **TIMING)
    router = add_reference_voice(cluster.router([worker], "--failover-timeout", 0))
    with open_request(router, SPEECH, speech_body(stream_format="sse", **ENDLESS)) as connection:
        response = start_listening(connection)
        worker.kill()
        assert last_error(response)["code"] == "worker_lost"
    assert call(router, SPEECH, speech_body()).status == 503

    codec = codec_process(router)
    router.signal(signal.SIGKILL)
    wait_until(lambda: has_ended(codec), what="the codec to follow the router")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_missing_codec_refuses_the_worker_and_tells_clients_why(cluster, worker):
    router = cluster.router([worker], "--codec", cluster.folder, ready=False)
    router.find_in_log("is not in use")
    reply = call(router, SPEECH, speech_body())
    assert reply.status == 503
    assert "codec did not load" in reply.error["message"]
    assert "config.yaml" in reply.error["message"]
    assert "Traceback" not in router.log


@pytest.mark.slow
def test_without_the_speech_extra_text_is_served_and_one_line_says_what_to_install(cluster, worker):
    hidden = ("av", "soxr", "torch", "wetext")
    (cluster.folder / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({hidden}))"
    )
    workers = [worker, cluster.replay_worker([[504]])]
    router = cluster.router(workers, ready=False, env={"PYTHONPATH": str(cluster.folder)})
    wait_until(lambda: router.status("/ready") == 200)
    router.find_in_log(r"pip install '\.\[speech\]'")
    assert call(router, CHAT, chat_body()).status == 200
    assert "[speech]" in call(router, SPEECH, speech_body(model="tts-1")).error["message"]
    assert "Traceback" not in router.log
