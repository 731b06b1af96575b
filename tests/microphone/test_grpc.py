"""`Speech/Listen`, and through it the stages that find turns for every edge."""

import queue
import random
from itertools import pairwise

import grpc
import pytest

from tests.limits.support import held_bytes
from tests.support.audio import ffmpeg
from tests.support.clients import TIMEOUT_S
from tests.support.microphone import (
    ASIDE,
    QUESTION,
    UNFINISHED,
    listen,
    silence,
    spoken_turn,
    voice,
)
from tests.support.processes import wait_until
from tokenwire_protos.v1 import speech_pb2 as pb

SEMANTIC = {"unfinished_silence_ms": 2000}


def turns(responses, kind="transcribed"):
    return [turn for found, turn in responses if found == kind]


def texts(responses):
    return [turn.text for turn in turns(responses)]


def test_each_turn_starts_stops_and_is_transcribed(stub):
    responses = listen(stub, spoken_turn(), spoken_turn(ASIDE))
    assert texts(responses) == [QUESTION, ASIDE]
    for index, turn in enumerate(turns(responses)):
        own = [kind for kind, other in responses if other.index == index]
        assert own == ["started", "stopped", "transcribed"]
        assert turn.start_s == pytest.approx(2.5 * index + 0.5 - 0.3, abs=0.1)
        assert turn.end_s == pytest.approx(2.5 * index + 1.5 + 0.5, abs=0.15)
        assert turn.language == "en"


@pytest.mark.parametrize("seed", range(6))
def test_any_split_of_the_same_audio_gives_the_same_turns(stub, seed):
    dice = random.Random(seed)
    pieces = (
        voice(1, dice.choice([QUESTION, ASIDE, UNFINISHED])) + silence(dice.uniform(0.05, 1.2))
        for _ in range(5)
    )
    audio, detection = b"".join(pieces), dice.choice([{}, SEMANTIC])
    cuts = [0, *sorted(dice.sample(range(len(audio)), dice.choice([3, 40, 400]))), len(audio)]

    whole = listen(stub, audio, turn_detection=detection)
    split = listen(stub, *(audio[a:b] for a, b in pairwise(cuts)), turn_detection=detection)

    assert turns(whole)
    for kind in ("started", "stopped", "transcribed"):
        assert turns(split, kind) == turns(whole, kind)


def test_silence_and_a_click_make_no_turn(stub):
    assert not listen(stub, silence(2) + b"\xff\x7f" * 24 + silence(2))


def test_the_end_of_the_stream_ends_the_turn(stub):
    [turn] = turns(listen(stub, voice(1)))
    assert (turn.text, turn.end_s) == (QUESTION, 1)


def test_without_detection_only_flushes_end_turns(stub):
    parts = spoken_turn(), spoken_turn(), None, None, silence(1), None, spoken_turn(ASIDE)
    responses = listen(stub, *parts, turn_detection={"disabled": True})
    assert texts(responses) == [QUESTION, "", ASIDE]
    assert [turn.end_s for turn in turns(responses)] == [5, 6, 8.5]
    assert not turns(responses, "started")


def test_an_unfinished_turn_waits_longer_but_not_for_ever(stub):
    goes_on = voice(1, UNFINISHED) + silence(1.2) + voice(1, UNFINISHED) + silence(3)
    assert len(turns(listen(stub, goes_on))) == 2
    [turn] = turns(listen(stub, goes_on, turn_detection=SEMANTIC))
    assert turn.end_s == pytest.approx(3.2 + 2, abs=0.15)
    [turn] = turns(listen(stub, voice(1) + silence(3), turn_detection=SEMANTIC))
    assert turn.end_s == pytest.approx(1 + 0.5, abs=0.15)


def test_a_long_turn_is_transcribed_in_parts_and_keeps_them_all(stub):
    """Each part is as loud as its loudest phrase, and the cuts are at the pauses after 20 s."""
    phrases = [QUESTION] * 7 + [ASIDE] * 7 + [QUESTION] * 2
    audio = b"".join(voice(2.7, words) + silence(0.35) for words in phrases)
    [turn] = turns(listen(stub, audio, silence(2), turn_detection={"silence_duration_ms": 1000}))
    assert turn.text == f"{QUESTION} {ASIDE} {QUESTION}"
    assert turn.end_s > 49


def test_without_detection_a_long_buffer_keeps_its_words_and_drops_its_silence(stub):
    parts = spoken_turn(), silence(65), spoken_turn(ASIDE)
    [turn] = turns(listen(stub, *parts, turn_detection={"disabled": True}))
    assert (turn.text, turn.start_s, turn.end_s) == (f"{QUESTION} {ASIDE}", 0, 70)


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 44_100, 48_000])
def test_pcm_may_have_any_usual_rate(stub, rate):
    [turn] = turns(listen(stub, spoken_turn(rate=rate), sample_rate=rate))
    assert (turn.text, turn.end_s) == (QUESTION, pytest.approx(2, abs=0.15))


@pytest.mark.parametrize(("name", "container"), [("ulaw", "mulaw"), ("alaw", "alaw")])
def test_g711(stub, name, container):
    raw = ("-f", "s16le", "-ar", 8000)
    audio = ffmpeg(spoken_turn(rate=8000), "-f", container, input_flags=raw)
    assert texts(listen(stub, audio, format=name)) == [QUESTION]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"model": "nobody"}, "NOT_FOUND", "nobody"),
        ({"model": "hermes"}, "INVALID_ARGUMENT", "is a text model"),
        ({"format": "mp3"}, "INVALID_ARGUMENT", "format"),
        ({"sample_rate": 12_345}, "INVALID_ARGUMENT", "sample_rate"),
        ({"languages": ["elvish"]}, "INVALID_ARGUMENT", "elvish"),
        ({"turn_detection": {"threshold": float("nan")}}, "INVALID_ARGUMENT", "threshold"),
        ({"turn_detection": {"prefix_padding_ms": 60_000}}, "INVALID_ARGUMENT", "prefix_padding"),
    ],
)
def test_bad_options_are_refused_by_name(stub, options, status, words):
    with pytest.raises(grpc.RpcError) as refusal:
        listen(stub, spoken_turn(), **options)
    assert refusal.value.code().name == status
    assert words in refusal.value.details()


@pytest.mark.parametrize("method", ["Listen", "Speak"])
def test_a_calls_options_hold_the_budget_until_it_ends(router, stub, method):
    text, requests = "x" * 1_000_000, queue.SimpleQueue()
    if method == "Listen":
        requests.put(pb.ListenRequest(options={"prompt": text}))
    else:
        requests.put(pb.SpeakRequest(options={"instructions": text}))
    call = getattr(stub, method)(iter(requests.get, None), TIMEOUT_S)
    try:
        wait_until(lambda: held_bytes(router) > 2 * len(text))
    finally:
        call.cancel()
        requests.put(None)
    wait_until(lambda: held_bytes(router) == 0)
