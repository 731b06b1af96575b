"""An answer is begun in the user's pause, and the client cannot tell but by how soon it comes."""

import json
import random
import re
import signal
import sys
import time
from itertools import groupby
from pathlib import Path

import pytest

from tests.support.clients import engine_load, get, metric
from tests.support.microphone import (
    ASIDE,
    QUESTION,
    append,
    kinds_of,
    listen_with,
    listening_worker,
    silence,
    voice,
)
from tests.support.processes import Cluster, Router, wait_until
from tests.support.realtime import (
    ANSWERING,
    CALLING,
    RAMBLING,
    SILENT,
    audio_in,
    message,
    talking,
    text_worker,
)

TEXT = ["text"]
PAUSE = silence(0.3)
REST_OF_THE_SILENCE = silence(0.5)
STREAMS = ("output_text", "output_audio_transcript", "function_call_arguments")


def gauge(router, name, **labels):
    return metric(get(router, "/metrics").body.decode(), f"tokenwire_{name}", **labels)


def count(router, kind, outcome):
    return gauge(router, "requests_total", route=f"realtime:{kind}", outcome=outcome)


def pause(talk, router):
    """Speaks and pauses, and returns once the words so far have been transcribed."""
    before = count(router, "transcription", "ok")
    append(talk, voice() + PAUSE)
    talk.until("input_audio_buffer.speech_started")
    wait_until(lambda: count(router, "transcription", "ok") > before)


@pytest.fixture(scope="module")
def plain_router(package_cluster, router, hearer, writer, speaker):
    script = Path(__file__).with_name("router_without_attempts.py")
    workers = [f"--worker={worker.address}" for worker in (hearer, writer, speaker)]
    command = [sys.executable, script, "--port", 0, "--lookahead", 67, *workers]
    voices = {"TOKENWIRE_VOICES_DIR": str(package_cluster.folder / "voices")}
    return package_cluster.start(command, Router, voices).wait_ready()


def converse(router, seed):
    """Three turns, in whose pauses the user may go on and the client may change things."""
    dice, events = random.Random(seed), []
    with talking(router) as talk:
        talk.update(output_modalities=dice.choice([TEXT, TEXT, ["audio"]]), seed=ANSWERING)
        detection = {"type": dice.choice(["server_vad", "semantic_vad"])}
        listen_with(talk, transcription=dice.choice([None, {}]), turn_detection=detection)
        items = []
        for _ in range(3):
            for _ in range(dice.randint(1, 3)):
                append(
                    talk, voice(1, dice.choice([QUESTION, ASIDE])) + PAUSE, dice.choice([960, 4801])
                )
                time.sleep(dice.choice([0, 0.02, 0.15]))  # any timing must do
                change(talk, dice, items)
                append(talk, silence(0.04))
                time.sleep(dice.choice([0, 0.02, 0.15]))
            append(talk, REST_OF_THE_SILENCE)
            events += talk.until("response.done")
            talk.send("input_audio_buffer.clear")
            events += talk.until("input_audio_buffer.cleared")
    return events


def change(talk, dice, items):
    match dice.randrange(8):
        case 0:
            talk.send("session.update", session={"instructions": "Be kind. " * dice.randrange(9)})
        case 1:
            talk.send("session.update", session={"seed": dice.choice([ANSWERING, CALLING, SILENT])})
        case 2:
            items.append(f"note{dice.random()}")
            talk.send("conversation.item.create", item=message("A note.", id=items[-1]))
        case 3 if items:
            talk.send("conversation.item.delete", item_id=items.pop())


def comparable(events):
    """Numbers the IDs, and joins each run of deltas, which the workers' steps split and mix."""
    joined = []
    for is_delta, run in groupby(
        events, lambda e: re.fullmatch(r"response.*delta", e["type"]) is not None
    ):
        if not is_delta:
            joined += [event | {"event_id": None} for event in run]
            continue
        run = list(run)
        texts = {
            s: [e["delta"] for e in run if e["type"] == f"response.{s}.delta"] for s in STREAMS
        }
        joined.append({s: "".join(t) for s, t in texts.items()} | {"audio": len(audio_in(run))})
    numbers = {}
    number = lambda found: f"id{numbers.setdefault(found[0], len(numbers))}"  # noqa: E731
    return json.loads(
        re.sub(r"\b(item|resp|sess|conv|call)_[0-9a-zA-Z]{16,}", number, json.dumps(joined))
    )


@pytest.mark.slow
def test_the_client_sees_the_same_events_with_and_without_it(router, plain_router):
    abandoned = count(router, "response", "cancelled")
    for seed in range(6):
        assert comparable(converse(router, seed)) == comparable(converse(plain_router, seed)), seed
    assert count(router, "response", "cancelled") > abandoned
    assert count(router, "transcription", "ok") > count(plain_router, "transcription", "ok") == 18


def test_the_answer_that_was_prepared_is_the_one_that_is_sent(talk, router, speaker):
    talk.update(seed=RAMBLING)
    wait_until(lambda: not gauge(router, "fleet_requests"))
    speaker.signal(signal.SIGSTOP)  # or its part would be over too soon to be seen
    try:
        pause(talk, router)
        wait_until(lambda: gauge(router, "fleet_requests") > 1)
        assert gauge(router, "fleet_requests") == 2  # the text, and its first sentence alone
    finally:
        speaker.signal(signal.SIGCONT)
    before = count(router, "transcription", "ok"), count(router, "response", "cancelled")
    append(talk, REST_OF_THE_SILENCE)
    assert kinds_of(talk.until("response.output_audio.delta"))[0].endswith("speech_stopped")
    assert (count(router, "transcription", "ok"), count(router, "response", "cancelled")) == before


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda talk: append(talk, voice()),
        lambda talk: talk.update(instructions="Be brief."),
        lambda talk: talk.add(message("A note.")),
        lambda talk: talk.socket.close(),
    ],
    ids=["speech", "settings", "conversation", "leaving"],
)
def test_an_attempt_is_cancelled_at_its_worker(talk, router, writer, interrupt):
    talk.update(seed=RAMBLING, output_modalities=TEXT)
    wait_until(lambda: not engine_load(writer))
    pause(talk, router)
    wait_until(lambda: engine_load(writer))
    interrupt(talk)
    wait_until(lambda: not engine_load(writer), 3)  # the reply itself would take far longer


def test_no_reply_is_begun_if_none_would_be_made(talk, router):
    listen_with(talk, turn_detection={"type": "server_vad", "create_response": False})
    talk.update(seed=RAMBLING)
    wait_until(lambda: gauge(router, "active_requests") == 1)  # the session
    pause(talk, router)
    assert gauge(router, "active_requests") == 1


@pytest.fixture(scope="module")
def crowded():
    """Each of its models has one place."""
    with Cluster() as cluster:
        workers = (
            listening_worker(cluster, capacity=1),
            text_worker(cluster, capacity=1, step_s=0.05),
        )
        yield cluster.router(workers)


def test_an_attempt_waits_in_no_queue(crowded):
    with talking(crowded) as other, talking(crowded) as talk:
        other.send("response.create", response={"seed": RAMBLING, "output_modalities": TEXT})
        other.until("response.output_text.delta")
        talk.update(output_modalities=TEXT)
        pause(talk, crowded)
        assert gauge(crowded, "queued_requests") == 0
        append(talk, REST_OF_THE_SILENCE)
        talk.until("response.created")
        wait_until(lambda: gauge(crowded, "queued_requests") == 1)
        other.send("response.cancel")
        talk.until("response.output_text.delta")


def test_an_attempt_deletes_no_item(crowded):
    with talking(crowded) as talk:
        talk.update(output_modalities=TEXT)
        for name in "abc":
            talk.add(message("word " * 2500, id=name))
        wait_until(lambda: not gauge(crowded, "fleet_requests"))
        pause(talk, crowded)
        talk.retrieve("a")
        append(talk, REST_OF_THE_SILENCE)
        kinds = kinds_of(talk.until("response.output_text.delta"))
        assert kinds.index("conversation.item.deleted") > kinds.index("response.created")
