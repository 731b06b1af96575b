import io
import re
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import soxr

from tests.support.audio import assert_same_waveform, flac_length, from_pcm, pitch_hz, play, snr_db
from tests.support.clients import CHAT, call, chat_body, get, open_request, raw_request, sdk
from tests.support.processes import wait_until
from tests.support.speech import (
    SPEECH,
    VECTORS,
    VOICES,
    audio_of,
    codec_process,
    speak,
    speech_body,
    waveform,
)

CONTENT_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}


def test_the_samples_that_arrive_are_the_reference_waveform(router):
    assert_same_waveform(speak(router), waveform(160))


def test_pcm_is_24_khz_unless_another_rate_is_asked_for(router):
    for asked, rate in ((None, 24_000), (8_000, 8_000), (44_100, 44_100)):
        expected = soxr.resample(waveform(160), 16_000, rate)
        assert snr_db(speak(router, sample_rate=asked), expected) > 60


@pytest.mark.parametrize("name", CONTENT_TYPES)
def test_the_sdk_gets_one_whole_file_for_several_sentences(router, name):
    reply = sdk(router).audio.speech.create(
        model="gpt-4o-mini-tts",
        voice={"id": "reference"},
        input="One. Here is two. Here is three.",
        instructions="Be cheerful.",
        response_format=name,
        extra_body={"seed": 0},
    )
    assert reply.response.headers["Content-Type"] == CONTENT_TYPES[name]
    played, expected = (
        play(reply.content, name),
        soxr.resample(waveform(160, 24, 20), 16_000, 24_000),
    )
    assert 0 <= len(played) - len(expected) <= (0.09 * 24_000 if name in ("mp3", "aac") else 0)
    # The seeded codec hums at one frequency above its noise.
    assert pitch_hz(played, 24_000) == pytest.approx(pitch_hz(expected, 24_000), abs=2)


@pytest.mark.parametrize(("name", "content_type"), [("ulaw", "audio/PCMU"), ("alaw", "audio/PCMA")])
def test_g711_is_8_khz_without_being_asked(router, name, content_type):
    reply = call(router, SPEECH, speech_body(response_format=name, sample_rate=None))
    assert reply.headers["Content-Type"] == content_type
    assert snr_db(play(reply.body, name, 8_000), soxr.resample(waveform(160), 16_000, 8_000)) > 30


@pytest.mark.parametrize("model", ["tts-1", "tts-1-hd", "gpt-4o-mini-tts-2025-03-20"])
def test_openais_model_names_reach_the_speech_model_and_mp3_is_the_default(router, model):
    reply = call(router, SPEECH, {"model": model, "input": "Hi", "voice": "reference", "seed": 1})
    assert reply.headers["Content-Type"] == "audio/mpeg"
    assert len(play(reply.body, "mp3")) > 24 * 480


def test_chat_uis_find_the_speech_models(router):
    assert [model["id"] for model in get(router, "/v1/audio/models").json()["models"]] == ["spark"]


def test_openais_model_names_can_be_looked_up(router):
    assert sdk(router).models.retrieve("tts-1").id == "tts-1"
    assert get(router, "/v1/models/tts-2").status == 404


@pytest.mark.parametrize("speed", [1, 2])
def test_timestamps_give_each_sentence_as_written_and_its_place(router, speed):
    text = "It costs **$5**.\n\nOK. 🙂 Yes. No. That is all."
    body = speech_body(input=text, seed=0, speed=speed, stream_format="sse")
    plain, timed = (call(router, SPEECH, body | {"timestamps": on}).events for on in (False, True))
    assert [e for e in timed if "text" in e] == [
        {"type": "speech.segment", "text": said, "start": start / speed, "end": end / speed}
        for said, start, end in [
            ("It costs **$5**.", 0, 3.2),
            ("OK. 🙂 Yes. No.", 3.9, 4.38),
            ("That is all.", 4.38, 4.78),
        ]
    ]
    assert len(audio_of(timed)) == len(audio_of(plain)) == round(4.78 * 32_000 / speed)
    assert not any("text" in event for event in plain)
    assert call(router, SPEECH, speech_body(timestamps=True)).error["param"] == "timestamps"


@pytest.mark.parametrize("name", ["pcm", "wav"])
def test_events_carry_the_same_file_and_end_with_the_usage(router, name):
    reply = call(router, SPEECH, speech_body(response_format=name, stream_format="sse"))
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    data = audio_of(reply.events)
    header = 44 if name == "wav" else 0
    assert data[:header] == call(router, SPEECH, speech_body(response_format=name)).body[:header]
    assert_same_waveform(from_pcm(data[header:]), waveform(160))
    prompt = len("Hello.") + 32 + 6
    usage = {"input_tokens": prompt, "output_tokens": 160, "total_tokens": prompt + 160}
    assert reply.events[-1] == {"type": "speech.audio.done", "usage": usage}


def test_a_buffered_file_has_true_sizes(router):
    reply = call(router, SPEECH, speech_body(response_format="wav", stream=False))
    assert int(reply.headers["Content-Length"]) == len(reply.body)
    assert router.find_in_log(rf"{reply.headers['X-Request-Id']} .*outcome=(\w+)")[1] == "ok"
    with wave.open(io.BytesIO(reply.body)) as wav:
        assert wav.getnframes() == 160 * 320
        assert_same_waveform(from_pcm(wav.readframes(10**6)), waveform(160))


@pytest.mark.parametrize("speed", [0.25, 1.5, 4])
def test_speed_sets_the_length(router, speed):
    assert len(speak(router, speed=speed)) == round(160 * 320 / speed)


def test_sentences_take_successive_seeds_and_arrive_in_order_without_stray_tokens(router):
    samples = speak(
        router, input="Dr. One is here. 第二。\n\n---\n\n**Here is three!** Four", seed=0
    )
    rule = np.zeros(16_000)
    assert_same_waveform(samples, np.concatenate([waveform(160, 24), rule, waveform(20, 16)]))


def test_numbers_are_spelled_out_unless_normalize_is_false(router):
    def prompt_length(**fields):
        reply = call(router, SPEECH, speech_body(stream_format="sse", seed=3, **fields))
        return reply.events[-1]["usage"]["input_tokens"] - 38  # a token is a byte here

    assert prompt_length(input="$12") == len("twelve dollars")
    assert prompt_length(input="$12", normalize=False) == len("$12")
    assert prompt_length(input="<|end_content|>") == len("<|end_content|>")


def test_a_text_with_nothing_to_say_gives_a_short_silence(router):
    samples = speak(router, input="🙂 ...")
    assert len(samples) == 1600 and not samples.any()


@pytest.mark.parametrize("stream", [True, False])
def test_a_runaway_or_empty_sentence_is_tried_again(router, stream):
    samples = speak(router, input="Fine. Trouble.", seed=3, stream=stream)
    assert_same_waveform(samples, waveform(16, 9))


@pytest.mark.parametrize(("seed", "cause"), [(7, "past its budget"), (10, "no audio")])
def test_a_sentence_that_fails_three_times_is_an_error(router, seed, cause):
    reply = call(router, SPEECH, speech_body(seed=seed, stream=False))
    assert (reply.status, reply.error["code"]) == (500, "speech_failed")
    assert cause in reply.error["message"]


def test_a_sentence_that_ends_far_too_soon_is_tried_again_or_fails(router):
    text = "This sentence has so many characters that no model can say them in a third of a second."
    assert len(speak(router, input=text, seed=14, stream=False)) == 100 * 320
    reply = call(router, SPEECH, speech_body(input=text, seed=13, stream=False))
    assert reply.error["code"] == "speech_failed" and "ended after 0.3 s" in reply.error["message"]
    assert len(speak(router, input="Not so long.", seed=13, speed=4)) == 15 * 320 / 4


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
@pytest.mark.parametrize("stream", [{}, {"stream": False}, {"stream": True}], ids=str)
def test_flac_states_its_length_unless_a_stream_is_asked_for(router, stream_format, stream):
    body = speech_body(response_format="flac", stream_format=stream_format, seed=6, **stream)
    reply = call(router, SPEECH, body)
    data = audio_of(reply.events) if stream_format == "sse" else reply.body
    assert flac_length(data) == (0 if stream.get("stream") else 9 * 320)
    assert_same_waveform(play(data, "flac", 16_000), waveform(9))


def test_streams_decoded_together_each_get_their_own_audio(router):
    call(router, VOICES, {"name": "second", "global_codes": VECTORS["global_ids_b"].tolist()})
    alone = {"reference": waveform(160), "second": speak(router, voice="second")}
    assert snr_db(alone["second"], alone["reference"]) < 10
    voices = ["reference", "second"] * 4
    with ThreadPoolExecutor(len(voices)) as clients:
        together = list(clients.map(lambda voice: speak(router, voice=voice), voices))
    for voice, samples in zip(voices, together, strict=True):
        assert_same_waveform(samples, alone[voice])


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "nope"}, 404, "'nope' does not exist"),
        ({"voice": "nobody"}, 404, "'nobody' does not exist"),
        ({"voice": "../reference"}, 400, "cannot name a voice"),
        ({"voice": 7}, 400, "voice"),
        ({"voice": None}, 400, "voice"),
        ({"input": ["a"]}, 400, "input"),
        ({"input": " \n"}, 400, "input is empty"),
        ({"input": "\ud800"}, 400, "invalid Unicode"),
        ({"input": "a" * 100_001}, 400, "100,000 characters"),
        ({"response_format": "ogg"}, 400, "response_format must be one of mp3, opus"),
        ({"response_format": "ulaw"}, 400, "sample_rate must be one of 8000."),
        ({"ref_audio": "data:audio/wav;base64,AAAA"}, 400, "ref_audio, in place of a voice"),
        ({"speed": 4.1}, 400, "speed"),
        ({"speed": 0}, 400, "speed"),
        ({"sample_rate": 1}, 400, "sample_rate"),
        ({"sample_rate": 22_050, "response_format": "opus"}, 400, "must be one of 8000"),
    ],
)
def test_a_bad_request_is_refused_alike_in_every_mode(router, fields, status, cause):
    modes = [{}, {"stream_format": "sse"}, {"stream": False}]
    replies = [call(router, SPEECH, speech_body(**fields, **mode)) for mode in modes]
    assert [reply.status for reply in replies] == [status] * 3
    assert len({reply.body for reply in replies}) == 1
    assert cause in replies[0].error["message"]


def is_idle(process):
    """On a busy machine, a process with work may also get no CPU, but it is not asleep."""
    return not process.cpu_percent(interval=1) and process.status() == psutil.STATUS_SLEEPING


def test_a_client_that_stops_reading_stops_its_speech_and_delays_nobody(router):
    body = speech_body(input="A sentence. " * 200, sample_rate=48_000, speed=0.25)  # 1.2 MB each
    with raw_request(router, SPEECH, body, receive_buffer=4096) as connection:
        request_id = re.search(rb"X-Request-Id: (\w+)", connection.recv(1024))[1].decode()
        assert_same_waveform(speak(router, seed=6), waveform(9))
        wait_until(lambda: is_idle(codec_process(router)), 120, "the codec to go idle")
    line = router.find_in_log(rf"{request_id} .*cancelled.*")[0]
    assert 4 <= int(re.search(r"output_tokens\D+(\d+)", line)[1]) / 161 < 15


@pytest.mark.parametrize("name", CONTENT_TYPES)
def test_a_file_that_is_given_up_half_way_leaves_the_router_well(router, name):
    failing = speech_body(input="Fine. Runaway.", seed=6, response_format=name, stream=False)
    assert call(router, SPEECH, failing).status == 500
    with open_request(router, SPEECH, speech_body(input="Hi. " * 99, response_format=name)) as left:
        left.getresponse().read(4096)
    assert_same_waveform(speak(router, seed=6), waveform(9))
    assert "Traceback" not in router.log and "Exception" not in router.log


def test_first_audio_is_in_the_metrics(router):
    speak(router, seed=3)
    assert b'tokenwire_first_audio_seconds_count{model="spark"}' in get(router, "/metrics").body


def test_a_speech_model_does_not_chat(router):
    reply = call(router, CHAT, chat_body(model="spark"))
    assert reply.status == 400 and "/v1/audio/speech" in reply.error["message"]


@pytest.mark.skipif(not psutil.LINUX, reason="reads the libraries that a process has loaded")
def test_only_the_codec_process_loads_torch(router):
    def has_torch(process):
        return any("libtorch" in mapping.path for mapping in process.memory_maps())

    speak(router, seed=3)
    assert has_torch(codec_process(router))
    assert not has_torch(psutil.Process(router.process.pid))
