"""Upgrades under one name, aliases, retirement and readiness."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.fleet.streams import TOKENS, Stream, model_with_another_template
from tests.support.audio import assert_same_waveform
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    call,
    chat_body,
    engine_load,
    get,
    open_request,
    read_events,
    worker_states,
)
from tests.support.processes import Router, free_port, wait_until
from tests.support.spark import spark_checkpoint
from tests.support.speech import (
    SPEECH,
    add_reference_voice,
    codec_process,
    replay_speech_worker,
    speak,
    speech_body,
    utterance,
    waveform,
)
from tests.support.text import metaspace_tokenizer, write_model

GOOD = metaspace_tokenizer().encode("good").ids


@pytest.fixture(scope="module")
def shared(module_cluster):
    """A router that watches two ports, at which each test starts workers of its own."""
    ports = [free_port(), free_port()]
    command = [sys.executable, Path(__file__).with_name("router_that_retires_soon.py")]
    command += ["--port", 0, "--lookahead", 67, "--failover-timeout", 3]
    for port in ports:
        command += ["--worker", f"127.0.0.1:{port}"]
    env = {"TOKENWIRE_VOICES_DIR": str(module_cluster.folder / "voices")}
    return SimpleNamespace(router=module_cluster.start(command, Router, env), ports=ports)


@pytest.fixture
def router(shared):
    wait_until(lambda: set(worker_states(shared.router).values()) == {"down"})
    yield shared.router
    assert "Traceback" not in shared.router.log


def wait_for(router, state, *workers):
    wait_until(lambda: all(worker_states(router)[w.address] == state for w in workers), 120, state)


def model_names(router):
    return {model["id"] for model in get(router, "/v1/models").json()["data"]}


def test_a_new_template_serves_beside_the_old_and_takes_over_its_streams(cluster, shared, router):
    old = cluster.replay_worker([TOKENS], port=shared.ports[0], step_s=0.01)
    changed = model_with_another_template(cluster)
    new = cluster.replay_worker([TOKENS], model=changed, port=shared.ports[1], step_s=0.01)
    wait_for(router, "ready", old, new)

    streams = [Stream(router).read_some_text() for _ in range(4)]
    old.kill()
    for stream in [*streams, Stream(router)]:
        stream.assert_whole()
    assert sorted(stream.num_failovers for stream in streams) == [0, 0, 1, 1]


def test_a_retired_version_is_freed_even_if_it_was_the_last_to_load(cluster, shared, router):
    models = model_with_another_template(cluster), None
    for port, model in zip(shared.ports, models, strict=True):
        last = cluster.replay_worker([TOKENS], name="freed", model=model, port=port)
        wait_for(router, "ready", last)
    last.kill()
    router.find_in_log("freed has no workers left")
    wait_until(lambda: "Freed freed." in router.log, 5, "its tokenizer to be freed")


@pytest.mark.slow
def test_with_a_new_tokenizer_only_what_has_sent_nothing_starts_over(cluster, shared, router):
    old = cluster.replay_worker([TOKENS], name="m", port=shared.ports[0], step_s=3600)
    wait_for(router, "ready", old)
    begun = Stream(router, model="m").read_some_text()
    with ThreadPoolExecutor() as threads:
        echo = {"model": "m", "prompt": "morning", "echo": True}
        whole = threads.submit(call, router, COMPLETIONS, echo)
        wait_until(lambda: engine_load(old) == 2)
        other = write_model(cluster.folder / "other", metaspace_tokenizer())
        new = cluster.replay_worker([GOOD], model=other, name="m", port=shared.ports[1])
        wait_for(router, "ready", new)
        old.kill()

    assert whole.result().json()["choices"][0]["text"] == "morning good"
    assert Stream(router, model="m").read_all().text == "good"
    begun.assert_failed("worker was lost")


def test_an_alias_follows_the_ready_model_and_the_old_name_is_retired(cluster, shared, router):
    v1, v2 = (
        cluster.replay_worker([TOKENS], "--served-name", "best", name=name, port=port, step_s=0.01)
        for name, port in zip(["v1", "v2"], shared.ports, strict=True)
    )
    wait_for(router, "ready", v1, v2)
    assert {"v1", "v2", "best"} <= model_names(router)
    assert call(router, CHAT, chat_body(model="v1", max_tokens=1)).status == 200
    assert b'model="v1"' in get(router, "/metrics").body

    streams = [Stream(router, model="best").read_some_text() for _ in range(2)]
    v1.kill()
    wait_for(router, "down", v1)
    assert call(router, CHAT, chat_body(model="v1")).error["code"] == "no_worker"
    lost, kept = sorted(streams, key=lambda stream: stream.events[-1]["model"])
    lost.assert_failed("worker was lost")
    for stream in (kept, Stream(router, model="best")):
        stream.assert_whole()

    wait_until(lambda: "v1" not in model_names(router), what="its retirement")
    assert call(router, CHAT, chat_body(model="v1")).status == 404
    assert b'model="v1"' not in get(router, "/metrics").body


def test_a_tokenizer_that_does_not_load_is_a_refusal_that_clients_are_told(cluster, shared, router):
    broken = write_model(cluster.folder / "broken", metaspace_tokenizer())
    (broken / "tokenizer.json").write_text(json.dumps({"added_tokens": [], "model": 1}))
    cluster.replay_worker([GOOD], model=broken, name="broken", port=shared.ports[0])
    router.find_in_log("refused, because its tokenizer did not load")
    reply = call(router, CHAT, chat_body(model="broken"))
    assert reply.status == 503 and "its tokenizer did not load" in reply.error["message"]


@pytest.mark.slow
def test_speech_outlives_a_bad_rollout_and_then_a_new_name(cluster, shared, router):
    first, second = shared.ports
    good = replay_speech_worker(cluster, [utterance()], port=first, step_s=0)
    wait_for(router, "ready", good)
    add_reference_voice(router)

    unfit = write_model(cluster.folder / "unfit" / "LLM", metaspace_tokenizer()).parent
    cluster.replay_worker([GOOD], model=unfit, name="spark", port=second)
    router.find_in_log("refused, because its tokenizer lacks")
    good.kill()
    wait_for(router, "down", good)
    assert call(router, SPEECH, speech_body()).error["code"] == "no_worker"
    good = replay_speech_worker(cluster, [utterance()], port=first, step_s=0)
    wait_for(router, "ready", good)
    assert_same_waveform(speak(router), waveform(160))

    old_codec = codec_process(router)
    good.kill()
    renamed = cluster.replay_worker(
        [utterance()], model=spark_checkpoint(), name="spark-v2", port=first, step_s=0
    )
    wait_until(lambda: "spark-v2" in model_names(router), 120)
    wait_for(router, "ready", renamed)
    assert_same_waveform(speak(router, model="tts-1"), waveform(160))
    wait_until(lambda: "spark" not in model_names(router), what="its retirement")
    wait_until(lambda: not psutil.pid_exists(old_codec.pid), what="its codec to end")


@pytest.mark.slow
def test_a_ready_router_has_every_model_and_says_why_it_cuts_speech_off(cluster):
    text = cluster.replay_worker([TOKENS])
    speech = replay_speech_worker(cluster, [utterance()], step_s=0.5)
    router = cluster.router([text, speech], "--drain-timeout", 0.3, ready=False)
    statuses = set()

    def is_ready():
        was_ready = router.status("/ready") == 200
        statuses.add((was_ready, router.status("/v1/models/spark")))
        return was_ready

    wait_until(is_ready, 120)
    assert statuses - {(False, 200)} == {(False, 503), (True, 200)}

    body = speech_body(stream_format="sse")
    with open_request(add_reference_voice(router), SPEECH, body) as connection:
        events = read_events(connection.getresponse())
        wait_until(lambda: engine_load(speech))
        router.signal(signal.SIGTERM)
        last = next(event for event in events if isinstance(event, dict) and "error" in event)
    assert last["error"]["code"] == "shutting_down"
