"""The routes, on real speech and a replayed model whose every token is known."""

import json
import os
import pty
import re
import termios
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import httpx2
import numpy as np
import openai
import pytest
from tokenizers import Tokenizer

from tests.commands.test_client import assert_fails_in_one_line, tokenwire
from tests.support.audio import to_wav, tone
from tests.support.clients import CHAT, call, chat_body, engine_load, get, parse_event, sdk
from tests.support.processes import wait_until
from tests.support.recordings import TRANSCRIPTIONS, join, load, silence, upload
from tests.support.whisper import (
    END,
    ENGLISH,
    FRENCH,
    NO_SPEECH,
    PREVIOUS,
    START,
    TRANSCRIBE,
    TRANSLATE,
    whisper_folder,
)
from tests.support.whisper import NO_TIMESTAMPS as BEFORE_TIME_ZERO
from tokenwire_router.listening.vad import VoiceDetector

TIME_ZERO = BEFORE_TIME_ZERO + 1
LONG, SHORT = [100_000, 480_000], [0, 99_999]  # samples: the whole of `speech`, or a piece


@cache
def tokenizer():
    return Tokenizer.from_file(str(whisper_folder() / "tokenizer.json"))


def tokens(*pieces):
    """Each piece is a text, a timestamp in seconds, or a list of IDs."""

    def encode(piece):
        if isinstance(piece, str):
            return tokenizer().encode(piece, add_special_tokens=False).ids
        return piece if isinstance(piece, list) else [TIME_ZERO + round(piece * 50)]

    return [token_id for piece in pieces for token_id in encode(piece)]


def reply(case, *pieces, **conditions):
    """What the model writes for the audio of one case, which it knows by its loudness."""
    peak = 2000 + 500 * CASES.index(case)
    return {"sequence": tokens(*pieces, [END]), "peak": [peak - 5, peak + 5], **conditions}


CASES = [
    *("plain", "early stop", "skip", "twice", "backwards", "invented", "loop", "warm", "endless"),
    *("chant", "wordless", "markup", "slow", "quick", "stuck", "halved"),
]
GREEDY = {"temperature": [0, 0]}
LOOP = " and so on" * 140


def script():
    hint = tokens([PREVIOUS], " Hi. Kubernetes, etcd", [START, FRENCH, TRANSCRIBE], 0)
    return [
        reply("plain", [FRENCH, TRANSCRIBE], 0, " Bonjour.", 7, prompt_end=[START]),
        reply("plain", " Hinted.", 7, prompt_end=hint),
        reply("plain", " Trans\u200clated.", 7, prompt_end=[FRENCH, TRANSLATE, TIME_ZERO]),
        reply("plain", " One.", 3, 3, " Two.", 7, logprob=-0.5),
        reply("early stop", " One.", 3, samples=LONG),
        reply("skip", " One.", 3, 6, " Three.", 7, samples=LONG),
        reply("twice", " One.", 3, 3, " One.", 7, samples=LONG),
        reply("backwards", " One.", 3, 3, " Again.", 1, samples=LONG),
        reply("invented", " One.", 7, 7, " Thanks for watching!", 30),
        reply("loop", " One.", 3, 3, LOOP, samples=LONG),
        reply("warm", LOOP, **GREEDY),
        reply("warm", " Warm."),
        reply("halved", LOOP, samples=[200_000, 480_000]),
        reply("halved", " Half."),
        reply("endless", LOOP),
        reply("chant", " no" * 20),
        reply("wordless", 7),
        reply("markup", " a --> b\n\n<i>c & d", 7),
        reply("slow", " Slow.", 30, prefill_s=0.6),
        reply("quick", " Quick.", 30, prefill_s=0.2),
        reply("stuck", " Never.", 7, prefill_s=600),
        {"sequence": [ENGLISH], "peak": [15_000, 20_000], "top_logprobs": {NO_SPEECH: -0.1}},
        {"sequence": tokens(" The rest.", [END]), "samples": SHORT},
    ]


def start_worker(cluster, **timing):
    replay = {"model": whisper_folder(), "replies": script(), "step_s": 0, "tokens_per_step": 3}
    return cluster.replay_worker([[END]], **replay | timing)


@pytest.fixture(scope="module")
def speech(reference_data):
    """7.1 s of speech with no pause, with one peak in every 0.25 s, so that any piece has one."""
    samples = load(reference_data / "recordings" / "austen-0870.wav")
    samples = np.clip(samples / np.abs(samples).max(), -0.9, 0.9)
    samples[::4000] = 1
    return lambda case: samples * (2000 + 500 * CASES.index(case)) / 32768


@pytest.fixture(scope="module")
def worker(speech, module_cluster):
    return start_worker(module_cluster)


@pytest.fixture(scope="module")
def router(module_cluster, worker):
    return module_cluster.router([worker], "--heartbeat-interval", 0.1)


@pytest.fixture(scope="module")
def create(router, speech):
    with sdk(router) as client:

        def create(case="plain", route=client.audio.transcriptions, **fields):
            file = "a.wav", to_wav(speech(case))
            return route.create(**{"file": file, "model": "whisper-1"} | fields)

        create.translations = client.audio.translations
        yield create


def events_of(response):
    return [parse_event(block) for block in response.text.split("\n\n") if block]


def test_json_has_the_text_language_and_usage(create):
    result = create(language="en-GB", include=["logprobs"])
    assert (result.text, result.languages[0].code, result.usage.seconds) == ("One. Two.", "en", 8)
    assert "".join(each.token for each in result.logprobs) == " One. Two."
    assert {each.logprob for each in result.logprobs} == {-0.5}


@pytest.mark.parametrize(
    ("response_format", "expected"),
    [
        ("text", "One. Two.\n"),
        (
            "srt",
            "1\n00:00:00,000 --> 00:00:03,000\nOne.\n\n2\n00:00:03,000 --> 00:00:07,000\nTwo.\n\n",
        ),
        (
            "vtt",
            "WEBVTT\n\n00:00:00.000 --> 00:00:03.000\nOne.\n\n"
            "00:00:03.000 --> 00:00:07.000\nTwo.\n\n",
        ),
    ],
)
def test_the_text_formats(create, response_format, expected):
    assert create(language="en", response_format=response_format) == expected


def test_the_words_stay_text_in_subtitles(create):
    srt, vtt = (create("markup", language="en", response_format=f) for f in ("srt", "vtt"))
    assert srt.splitlines()[2:] == ["a -> b <i>c & d", ""]
    assert vtt.splitlines()[3:] == ["a --&gt; b &lt;i&gt;c &amp; d", ""]


def test_verbose_json_has_times_that_count_the_silence(router, speech):
    file = to_wav(np.concatenate([silence(3600 / 25), speech("plain")]))
    fields = {"language": "English", "timestamp_granularities[]": "segment"}
    body = upload(router, file, response_format="verbose_json", **fields).json()
    result = openai.types.audio.TranscriptionVerbose.model_validate(body)
    assert (result.language, result.duration, body["task"]) == ("english", 151.1, "transcribe")
    first, second = result.segments
    assert first.start == pytest.approx(144, abs=0.3) and second.start == first.end
    assert (second.id, second.text, second.tokens) == (1, " Two.", tokens(" Two."))
    assert second.avg_logprob == -0.5 and second.no_speech_prob < 0.1


def test_a_stream_has_a_delta_for_each_segment(create):
    *deltas, done = create(language="en", stream=True)
    assert [event.delta for event in deltas] == ["One.", " Two."]
    assert (done.type, done.text) == ("transcript.text.done", "One. Two.")
    assert (done.usage.input_tokens, done.usage.output_tokens) == (4, 8)


def test_a_stream_beats_while_it_waits_and_leaving_frees_the_worker(router, worker, speech):
    form = {"data": {"stream": "true"}, "files": {"file": to_wav(speech("stuck"))}}
    with httpx2.stream(
        "POST", router.address + TRANSCRIPTIONS, trust_env=False, **form
    ) as response:
        lines = filter(None, response.iter_lines())
        assert [next(lines) for _ in range(3)] == [": keep-alive"] * 3
        wait_until(lambda: engine_load(worker) == 1)
    wait_until(lambda: engine_load(worker) == 0)


def test_the_language_is_found_in_the_same_pass(create):
    *_, done = create(stream=True)
    assert (done.text, done.languages[0].code, done.usage.input_tokens) == ("Bonjour.", "fr", 1)


def test_a_hint_comes_after_the_language_is_found(create):
    assert create(prompt="Hi.", keywords=["Kubernetes", "etcd"]).text == "Hinted."


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_translation(create):
    result = create(route=create.translations, response_format="verbose_json")
    assert (result.text, result.language) == ("Trans\u200clated.", "english")


@pytest.mark.parametrize("case", ["early stop", "skip", "twice", "backwards", "loop"])
def test_it_goes_on_from_the_last_sound_timestamp(create, case):
    result = create(case, language="en", response_format="verbose_json")
    assert [segment.text for segment in result.segments] == ["One.", " The rest."]
    assert result.segments[1].seek == pytest.approx(300, abs=50)


def test_words_after_the_speech_are_dropped(create):
    assert create("invented", language="en").text == "One."


def test_a_loop_is_tried_again_with_less_audio(router, speech):
    file = to_wav(join([speech("halved")] * 2, 1))
    segments = upload(router, file, language="en", response_format="verbose_json").json()[
        "segments"
    ]
    assert [(s["text"], s["temperature"]) for s in segments] == [("Half.", 0), (" Half.", 0)]


def test_a_loop_is_tried_again_warmer(create):
    segments = create("warm", language="en", response_format="verbose_json").segments
    assert {(segment.text.strip(), segment.temperature) for segment in segments} == {("Warm.", 0.2)}


def test_a_loop_that_never_ends_is_a_failure(router, speech):
    file = to_wav(speech("endless"))
    whole = upload(router, file, language="en")
    assert (whole.status_code, whole.json()["error"]["code"]) == (500, "transcription_failed")
    last = events_of(upload(router, file, language="en", stream="true"))[-1]
    assert last["error"] == whole.json()["error"]


def test_repetition_that_every_try_hears_is_kept(create):
    assert set(create("chant", language="en").text.split()) == {"no"}


def test_a_model_that_hears_no_words_gives_none(create):
    assert create("wordless", language="en").text == ""


@pytest.mark.parametrize(
    "sound",
    [silence(40), tone(5), np.random.default_rng(0).normal(0, 0.1, 160_000)],
    ids=["silence", "tone", "noise"],
)
def test_no_speech_gives_no_words_and_asks_no_worker(router, sound):
    *_, done, _ = events_of(upload(router, to_wav(sound), stream="true"))
    assert (done["text"], done["languages"], done["usage"]["total_tokens"]) == ("", [], 0)


@pytest.mark.parametrize(("peak", "text"), [(20_000, ""), (21_000, "The rest.")])
def test_where_the_detector_is_unsure_the_model_decides(router, speech, peak, text):
    noise = np.random.default_rng(0).normal(0, 1, 24_000)
    word = np.pad(speech("plain")[24_000:29_000], 9500)
    sound = word / word.std() + 4 * noise
    sound *= peak / np.abs(sound).max()
    assert 0.7 < VoiceDetector().feed(sound.astype(np.int16)).max() < 0.97
    *_, done, _ = events_of(upload(router, to_wav(sound / 32768), language="en", stream="true"))
    assert done["text"] == text and done["usage"]["input_tokens"] == (5 if text else 1)


@pytest.mark.slow
def test_parts_run_side_by_side_and_come_in_order_though_a_worker_dies(cluster, speech):
    workers = [start_worker(cluster, capacity=1) for _ in range(2)]
    router = cluster.router(workers)
    file = to_wav(join(map(speech, ["slow", "quick", "quick"] * 3), 5))
    with ThreadPoolExecutor() as threads:
        response = threads.submit(upload, router, file, language="en")
        wait_until(lambda: all(map(engine_load, workers)), what="a part at each worker")
        workers[0].kill()
    assert response.result().json()["text"] == " ".join(["Slow. Quick. Quick."] * 3)


@pytest.mark.parametrize(
    "model",
    [
        *("", "replay", "gpt-transcribe", "gpt-live-transcribe", "gpt-realtime-whisper"),
        *("gpt-4o-transcribe", "gpt-4o-mini-transcribe-2025-12-15"),
    ],
)
def test_openais_names_stand_in(create, model):
    assert create(model=model, language="en").text == "One. Two."


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"language": "xx"}, 400, "language"),
        ({"languages[]": ["en", "klingon"]}, 400, "language"),
        ({"language": "en", "languages[]": "fr"}, 400, "languages"),
        ({"timestamp_granularities[]": "word"}, 400, "timestamp_granularities"),
        ({"response_format": "diarized_json"}, 400, "response_format"),
        ({"known_speaker_names[]": "agent"}, 400, "known_speaker_names"),
        ({"response_format": "srt", "stream": "true"}, 400, "stream"),
        ({"temperature": "nan"}, 400, "temperature"),
        ({"temperature": "warm"}, 400, "temperature"),
        ({"chunking_strategy[threshold]": "2"}, 400, "chunking_strategy.threshold"),
        ({"chunking_strategy": json.dumps({"type": "x"})}, 400, "chunking_strategy.type"),
        ({"keywords[]": ["word " * 100] * 3}, 400, "keywords"),
        ({"prompt": "x" * 70_000}, 400, "prompt"),
        ({"model": "nobody"}, 404, "model"),
    ],
)
def test_a_bad_field_is_refused_by_name(router, speech, fields, status, param):
    response = upload(router, to_wav(speech("plain")), **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)


def test_a_bad_file_is_refused_before_a_stream_begins(router, speech):
    whole = to_wav(speech("plain"))
    for file in (b"", b"no audio", whole[:1000], whole[:-50_000]):
        response = upload(router, file, stream="true")
        assert (response.status_code, response.json()["error"]["param"]) == (400, "file")
    assert call(router, TRANSCRIPTIONS, {"model": "whisper-1"}).error["param"] == "file"


def test_a_file_may_have_25_mib_and_no_more(router):
    file = to_wav(np.zeros((((25 << 20) - 44) // 4, 2)), 192_000)
    assert len(file) == 25 << 20
    assert upload(router, file).json()["text"] == ""
    assert upload(router, file + b"\0").status_code == 413


def test_a_lower_threshold_takes_more_for_speech(router):
    fields = {"chunking_strategy[type]": "server_vad", "chunking_strategy[threshold]": "0"}
    assert upload(router, to_wav(tone(2)), language="en", **fields).json()["text"] == "The rest."


def test_other_routes_say_what_kind_of_model_it_is(router):
    assert TRANSCRIPTIONS in call(router, CHAT, chat_body()).error["message"]
    assert get(router, "/v1/models/whisper-1").status == 200
    assert get(router, "/v1/audio/models").json()["models"] == []


def test_the_serving_process_has_no_torch(router, create):
    create()
    assert "libtorch" not in Path(f"/proc/{router.process.pid}/maps").read_text()


def test_the_command_prints_text_or_writes_subtitles(router, speech, tmp_path):
    options = {"env": {"TOKENWIRE_URL": router.address}, "cwd": tmp_path}
    file = to_wav(speech("plain"))
    (tmp_path / "a.wav").write_bytes(file)
    result = tokenwire("transcribe", "-", "--language", "en", input=file, **options)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"One.\nTwo.\n", b"")
    translated = tokenwire("transcribe", "a.wav", "--translate", **options)
    assert translated.stdout.decode() == "Trans\u200clated.\n"
    tokenwire("transcribe", "a.wav", "--language", "en", "-o", "a.srt", **options)
    expected = upload(router, file, language="en", response_format="srt").text
    assert (tmp_path / "a.srt").read_text() == expected

    endless = to_wav(speech("endless"))
    failed = tokenwire("transcribe", "-", "--language=en", "-o", "a.srt", input=endless, **options)
    assert_fails_in_one_line(failed, "could not transcribe the speech at 0 s")
    assert (tmp_path / "a.srt").read_text() == expected


def test_the_command_shows_its_progress_on_a_terminal(router, speech):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "wb") as terminal:
        file = to_wav(speech("plain"))
        tokenwire("transcribe", "-", "--url", router.address, input=file, stderr=terminal)
        assert re.search(rb"Transcribing: 100%.* 7/7 ", screen.read(1 << 16))
