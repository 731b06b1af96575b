"""A microphone in Realtime: the buffer, turn detection, barge-in and transcription sessions."""

import base64
import json

import pytest

from tests.support.audio import ffmpeg
from tests.support.clients import get, metric
from tests.support.microphone import (
    ASIDE,
    QUESTION,
    TRANSCRIPTION,
    UNFINISHED,
    append,
    append_event,
    kinds_of,
    listen_with,
    silence,
    spoken_turn,
    voice,
)
from tests.support.realtime import RAMBLING, REPLY, audio_in, deltas, message, of_type, talking

TURN = [
    "input_audio_buffer.speech_started",
    "input_audio_buffer.speech_stopped",
    "input_audio_buffer.committed",
    "conversation.item.added",
    "conversation.item.done",
]
TRANSCRIPT = [f"{TRANSCRIPTION}.delta", f"{TRANSCRIPTION}.completed"]
NO_RESPONSE = {"type": "server_vad", "create_response": False}


def transcript(talk):
    return talk.until(TRANSCRIPT[-1])[-1]


def assert_quiet(talk):
    """Events are answered in order, so nothing is on its way if this one's answer comes next."""
    talk.update()


def test_a_spoken_turn_is_answered_by_default(talk):
    append(talk, spoken_turn())
    events = talk.until("response.done")

    assert kinds_of(events)[:7] == [*TURN, "response.created", "response.output_item.added"]
    started, stopped, committed, added, _ = events[:5]
    assert started["item_id"] == stopped["item_id"] == committed["item_id"] == added["item"]["id"]
    assert started["audio_start_ms"] == pytest.approx(500 - 300, abs=100)
    assert stopped["audio_end_ms"] == pytest.approx(1500 + 500, abs=150)
    assert added["item"]["content"] == [{"type": "input_audio", "transcript": None}]
    assert of_type(events, "conversation.item.added")[1]["previous_item_id"] == started["item_id"]
    assert "".join(deltas(events, "output_audio_transcript")) == REPLY and audio_in(events)
    assert talk.retrieve(started["item_id"])["content"][0]["transcript"] == QUESTION


def test_the_model_is_prompted_with_the_words_that_were_said(talk, router):
    talk.update(output_modalities=["text"])
    append(talk, spoken_turn())
    usage = talk.until("response.done")[-1]["response"]["usage"]
    typed = talk.respond(input=[message(QUESTION)])[-1]["response"]["usage"]
    assert usage["input_tokens"] == typed["input_tokens"]


def test_transcripts_follow_the_commit_and_precede_the_answer(talk):
    listen_with(talk, transcription={"model": "gpt-4o-mini-transcribe", "language": "en-GB"})
    append(talk, spoken_turn())
    events = talk.until("response.done")
    assert kinds_of(events)[:8] == [*TURN, "response.created", *TRANSCRIPT]
    delta, completed = events[6:8]
    assert delta["delta"] == completed["transcript"] == QUESTION
    assert (completed["item_id"], completed["content_index"]) == (events[0]["item_id"], 0)
    assert completed["usage"]["seconds"] == pytest.approx(1.4, abs=0.2)
    assert completed["languages"] == [{"code": "en"}]


def test_without_detection_the_client_commits_and_a_response_awaits_the_words(talk):
    listen_with(talk, turn_detection=None, transcription={})
    append(talk, spoken_turn() + spoken_turn())
    assert_quiet(talk)
    talk.send("input_audio_buffer.commit")
    events = talk.respond(output_modalities=["text"])
    assert kinds_of(events)[:6] == [*TURN[2:], "response.created", *TRANSCRIPT]
    assert (events[5]["transcript"], events[5]["usage"]["seconds"]) == (QUESTION, 5)
    assert events[-1]["response"]["status"] == "completed"


def test_a_commit_needs_100_ms_and_a_clear_drops_them(talk):
    listen_with(talk, turn_detection=None, transcription={})
    append(talk, voice())
    talk.send("input_audio_buffer.clear")
    talk.expect("input_audio_buffer.cleared")
    append(talk, silence(0.099))
    talk.send("input_audio_buffer.commit", event_id="mine")
    error = talk.expect("error")["error"]
    assert (error["code"], error["event_id"]) == ("input_audio_buffer_commit_empty", "mine")
    append(talk, silence(0.001))
    talk.send("input_audio_buffer.commit")
    assert transcript(talk)["transcript"] == ""


def test_a_commit_in_mid_speech_keeps_the_items_id_and_starts_no_response(talk):
    listen_with(talk, transcription={})
    append(talk, voice())
    talk.send("input_audio_buffer.commit")
    events = talk.until(TRANSCRIPT[-1])
    assert kinds_of(events) == TURN + TRANSCRIPT
    assert events[0]["item_id"] == events[-1]["item_id"]
    append(talk, silence(1))
    assert_quiet(talk)


def test_speech_interrupts_a_response(talk):
    talk.update(seed=RAMBLING, output_modalities=["text"])
    append(talk, spoken_turn())
    talk.until("response.output_text.delta")
    append(talk, voice())
    events = talk.until("response.done")
    after = kinds_of(events[kinds_of(events).index(TURN[0]) :])
    assert "response.output_text.delta" not in after
    details = events[-1]["response"]["status_details"]
    assert details == {"type": "cancelled", "reason": "turn_detected"}


def test_a_turn_that_may_not_interrupt_is_answered_afterwards(talk):
    talk.update(seed=RAMBLING, output_modalities=["text"])
    listen_with(talk, turn_detection={"type": "server_vad", "interrupt_response": False})
    talk.send("response.create")
    talk.until("response.output_text.delta")
    append(talk, spoken_turn())
    assert "response.done" not in kinds_of(talk.until("conversation.item.done"))
    talk.send("response.cancel")
    assert talk.until("response.done")[-1]["response"]["status"] == "cancelled"
    talk.expect("response.created")


def test_semantic_detection_waits_by_its_eagerness(talk):
    detection = {"type": "semantic_vad", "eagerness": "high", "create_response": False}
    echoed = listen_with(talk, turn_detection=detection)["turn_detection"]
    assert echoed == detection | {"interrupt_response": True}
    append(talk, voice(1, UNFINISHED) + silence(3))
    assert talk.until(TURN[1])[-1]["audio_end_ms"] == pytest.approx(1000 + 2000, abs=150)


def test_an_idle_timeout_counts_from_the_end_of_the_playback(talk):
    listen_with(talk, turn_detection={"type": "server_vad", "idle_timeout_ms": 5000})
    append(talk, silence(5.1))
    events = talk.until("response.done")
    assert kinds_of(events)[:5] == [
        "input_audio_buffer.timeout_triggered",
        *TURN[2:],
        "response.created",
    ]
    assert (events[0]["audio_start_ms"], events[0]["item_id"]) == (0, events[1]["item_id"])
    assert events[0]["audio_end_ms"] == pytest.approx(5000, abs=32)

    append(talk, silence(10))
    again = talk.expect("input_audio_buffer.timeout_triggered")
    assert 5100 < again["audio_start_ms"] <= 5100 + len(audio_in(events)) / 48
    assert again["audio_end_ms"] - again["audio_start_ms"] == pytest.approx(5000, abs=32)


@pytest.mark.parametrize(("kind", "container"), [("audio/pcmu", "mulaw"), ("audio/pcma", "alaw")])
def test_g711(talk, kind, container):
    listen_with(talk, format={"type": kind}, turn_detection=NO_RESPONSE, transcription={})
    raw = ("-f", "s16le", "-ar", 8000)
    append(talk, ffmpeg(spoken_turn(rate=8000), "-f", container, input_flags=raw))
    assert transcript(talk)["transcript"] == QUESTION


def test_an_item_may_bring_its_own_audio(talk):
    listen_with(talk, transcription={})
    part = {"type": "input_audio", "audio": base64.b64encode(spoken_turn(ASIDE)).decode()}
    talk.add({"type": "message", "role": "user", "content": [part], "id": "mine"})
    completed = transcript(talk)
    assert (completed["item_id"], completed["transcript"]) == ("mine", ASIDE)


@pytest.mark.slow
def test_an_append_may_hold_15_mib(talk):
    listen_with(talk, turn_detection=NO_RESPONSE, transcription={})
    audio = (spoken_turn() * 20).ljust((15 << 20) - len(spoken_turn()), b"\0") + spoken_turn(ASIDE)
    talk.socket.send(json.dumps(append_event(audio)))
    assert [transcript(talk)["transcript"] for _ in range(21)] == [QUESTION] * 20 + [ASIDE]

    talk.socket.send(json.dumps(append_event(audio + b"\0\0") | {"event_id": "more"}))
    error = talk.expect("error")["error"]
    assert (error["code"], error["event_id"]) == ("request_too_large", "more")


@pytest.mark.slow
def test_a_client_that_commits_by_itself_may_stream_silence_for_ever(talk, router):
    listen_with(talk, format={"type": "audio/pcmu"}, turn_detection=None)
    append(talk, b"\xff" * 8000 * 920, 80_000)
    assert_quiet(talk)
    assert metric(get(router, "/metrics").body.decode(), "tokenwire_held_bytes") < 3 << 20


def test_turning_detection_on_hears_what_is_buffered(talk):
    listen_with(talk, turn_detection=None, transcription={})
    append(talk, voice())
    listen_with(talk, turn_detection=NO_RESPONSE)
    append(talk, silence(1))
    assert transcript(talk)["transcript"] == QUESTION


def test_a_turn_is_limited_to_15_minutes(talk):
    listen_with(talk, format={"type": "audio/pcmu"}, turn_detection=None)
    talk.socket.send(json.dumps(append_event(bytes(8000 * 901))))
    assert talk.expect("error")["error"]["code"] == "audio_too_long"
    talk.send("input_audio_buffer.commit")
    assert talk.expect("error")["error"]["code"] == "input_audio_buffer_commit_empty"


@pytest.mark.parametrize(
    "query",
    ["&intent=transcription", "gpt-4o-mini-transcribe&intent=transcription", "whisper"],
)
def test_a_transcription_session_reports_turns_and_makes_no_responses(router, query):
    with talking(router, query) as talk:
        assert talk.session["type"] == "transcription"
        append(talk, spoken_turn())
        assert kinds_of(talk.until(TRANSCRIPT[-1])) == TURN + TRANSCRIPT
        talk.send("response.create")
        assert "makes no responses" in talk.expect("error")["error"]["message"]


@pytest.mark.parametrize("model", ["gpt-live-transcribe", "gpt-realtime-whisper"])
def test_openais_live_models_turn_detection_off_only_in_transcription_sessions(router, talk, model):
    assert listen_with(talk, transcription={"model": model})["turn_detection"]
    with talking(router, f"{model}&intent=transcription") as other:
        assert other.session["audio"]["input"]["turn_detection"] is None
        asked = {"transcription": {"model": model}, "turn_detection": {"type": "semantic_vad"}}
        assert listen_with(other, **asked)["turn_detection"]["type"] == "semantic_vad"


def test_transcripts_may_have_logprobs(router):
    with talking(router, "whisper") as talk:
        talk.update(include=["item.input_audio_transcription.logprobs"])
        append(talk, spoken_turn())
        assert "".join(t["token"] for t in transcript(talk)["logprobs"]).strip() == QUESTION


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"format": {"type": "audio/pcm", "rate": 16_000}}, "always 24000"),
        ({"turn_detection": {"type": "psychic"}}, "psychic"),
        ({"turn_detection": {"type": "server_vad", "threshold": 2}}, "threshold"),
        ({"turn_detection": "on"}, "turn_detection"),
        ({"transcription": {"language": "elvish"}}, "elvish"),
        ({"transcription": {"model": "nobody"}}, "nobody"),
    ],
)
def test_bad_settings_are_refused_and_change_nothing(talk, settings, words):
    append(talk, silence(0.1))
    talk.send("session.update", session={"audio": {"input": settings}})
    assert words in talk.expect("error")["error"]["message"]
    assert talk.update() == talk.session


def test_audio_that_is_not_base64_is_refused(talk):
    talk.send("input_audio_buffer.append", audio="not base64!", event_id="mine")
    error = talk.expect("error")["error"]
    assert (error["param"], error["event_id"]) == ("audio", "mine")
