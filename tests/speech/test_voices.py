import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import openai
import pytest

from tests.support.audio import assert_same_waveform, ffmpeg, to_wav
from tests.support.clients import call, get, sdk
from tests.support.spark import spark_checkpoint
from tests.support.speech import (
    REFERENCE_VOICE,
    SPEECH,
    VECTORS,
    VOICES,
    speak,
    speech_body,
    waveform,
)
from tokenwire_router.speech.voice_store import Voice, VoiceStore

OPENAI_NAMES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"
RECORDING = VECTORS["ref_pcm16"] / 32768


def listed(router):
    return {voice["id"]: voice for voice in get(router, VOICES).json()["voices"]}


def clone(router, name, data):
    return sdk(router).audio.voices.create(name=name, consent="cons_1", audio_sample=("a", data))


def assert_is_the_reference_voice(router, name):
    assert_same_waveform(speak(router, voice=name, seed=6), waveform(9))


def test_a_voice_is_listed_exported_deleted_and_imported_again(router):
    name = "Zoë's 声音 #2"
    call(router, VOICES, {"name": name, "global_codes": REFERENCE_VOICE})
    assert {name, *OPENAI_NAMES.split()} <= listed(router).keys()
    assert listed(router)[name]["name"] == name

    exported = get(router, f"{VOICES}/{quote(name)}").json()
    weights = (spark_checkpoint() / "BiCodec" / "model.safetensors").read_bytes()
    assert (exported["version"], exported["codec"]) == (1, hashlib.sha256(weights).hexdigest())
    assert call(router, VOICES, exported).status == 409

    assert sdk(router).audio.voices.delete(name).deleted
    assert name not in listed(router)
    with pytest.raises(openai.NotFoundError):
        sdk(router).audio.voices.delete(name)

    assert call(router, VOICES, exported).status == 200
    assert_is_the_reference_voice(router, name)


def test_one_of_openais_names_can_be_given_to_another_voice(router):
    assert call(router, VOICES, {"name": "verse", "global_codes": REFERENCE_VOICE}).status == 200
    assert_is_the_reference_voice(router, "verse")


def test_cloning_gives_the_references_codes_from_any_lossless_form(router):
    clean = to_wav(RECORDING)
    forms = {
        "wav": clean,
        "flac": ffmpeg(clean, "-f", "flac"),
        "24 bits": ffmpeg(clean, "-f", "wav", "-c:a", "pcm_s24le"),
        "right channel": to_wav(RECORDING[:, None] * [0, 1]),
    }
    for name, data in forms.items():
        voice = clone(router, name, data)
        assert (voice.id, voice.object) == (name, "audio.voice")
        assert voice.global_codes == VECTORS["ref_global_ids"].tolist()
    assert len(speak(router, voice="wav", seed=6)) == 9 * 320


def test_a_long_recording_in_high_quality_gives_a_voice(router):
    data = ffmpeg(
        to_wav(np.resize(RECORDING, 40 * 16_000)),
        "-f",
        "wav",
        "-c:a",
        "pcm_s24le",
        "-ar",
        48_000,
        "-ac",
        2,
    )
    assert len(data) > 10 << 20
    assert len(clone(router, "memo", data).global_codes) == 32


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"<html></html>", 400, "not an audio file"),
        (to_wav(np.zeros(32_000)), 400, "silent"),
        (to_wav(RECORDING[:4000]), 400, "too short"),
        (bytes(17 << 20), 413, "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_sample_is_refused_with_the_cause(router, data, status, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refusal:
        clone(router, "unusable", data)
    assert refusal.value.status_code == status
    assert "unusable" not in listed(router)


@pytest.mark.parametrize(
    "body",
    [
        b"no parts",
        b"--b\r\n\r\nno name\r\n--b--\r\n",
        b'--b\r\nContent-Disposition: form-data; name="name"\r\n\r\n\xff\r\n--b--\r\n',
        b'--b\r\nContent-Disposition: form-data; name="name"\r\n\r\ncut off',
        b"--b\r\nnot a header\r\n\r\n\r\n--b--\r\n",
    ],
)
def test_a_broken_form_is_refused(router, body):
    reply = call(router, VOICES, body, {"Content-Type": "multipart/form-data; boundary=b"})
    assert reply.status == 400


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "exactly one of"),
        ({"gender": "male", "global_codes": REFERENCE_VOICE}, "exactly one of"),
        ({"global_codes": REFERENCE_VOICE[:31]}, "length >= 32"),
        ({"global_codes": [4096] * 32}, "<= 4095"),
        ({"global_codes": REFERENCE_VOICE, "codec": "another"}, "another codec"),
        ({"global_codes": REFERENCE_VOICE, "version": 2}, "format version 1"),
        ({"gender": "male", "pitch": "shrill"}, "pitch"),
        ({"type": "prompt", "prompt": "A pirate"}, "not supported"),
    ],
)
def test_a_bad_description_is_refused(router, fields, cause):
    reply = call(router, VOICES, {"name": "bad", **fields})
    assert reply.status == 400 and cause in reply.error["message"]


@pytest.mark.parametrize(
    "name", ["", ".", "..", "../out", "/out", "a\\b", "C:x", "a\0", "a\n", "x" * 61]
)
def test_a_name_never_becomes_a_path(router, voices_dir, name):
    outside = voices_dir.parent / "out.json"
    outside.write_bytes((voices_dir / "reference.json").read_bytes())
    before = set(voices_dir.parent.rglob("*"))
    assert call(router, VOICES, {"name": name, "global_codes": REFERENCE_VOICE}).status == 400
    assert call(router, SPEECH, speech_body(voice=name)).status == 400
    for method in ("GET", "DELETE"):
        assert call(router, f"{VOICES}/{quote(name, safe='')}", method=method).status in (400, 404)
    assert set(voices_dir.parent.rglob("*")) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_saved_into_the_folder_by_any_editor_is_a_voice(router, voices_dir, encoding):
    text = json.dumps(get(router, f"{VOICES}/reference").json(), indent=2)
    (voices_dir / "edited.json").write_text(text, encoding, newline="\r\n")
    assert_is_the_reference_voice(router, "edited")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"global_codes":[', '"global_codes":[1,'), "damaged"),
        (lambda text: text.replace('"codec":"', '"codec":"0'), "another codec"),
        (lambda text: '{"version": 2}', "format version"),
    ],
)
def test_a_bad_file_is_reported_and_harms_no_other_voice(router, voices_dir, damage, cause):
    (voices_dir / "broken.json").write_text(damage((voices_dir / "reference.json").read_text()))
    reply = call(router, SPEECH, speech_body(voice="broken"))
    assert reply.status == 400 and cause in reply.error["message"]
    assert [name for name, voice in listed(router).items() if "error" in voice] == ["broken"]
    assert_is_the_reference_voice(router, "reference")
    assert sdk(router).audio.voices.delete("broken").deleted


def test_of_racing_writers_one_wins_and_readers_never_see_half_a_file(tmp_path):
    def add_and_read(number):
        store, name = VoiceStore(tmp_path / "voices"), f"voice {number // 8}"
        has_won = store.add(name, Voice(codec="c", global_codes=[number] * 32))
        return has_won, store.load(name).global_codes[0]

    with ThreadPoolExecutor(8) as writers:
        results = list(writers.map(add_and_read, range(80)))
    winners = [number for number, (has_won, _) in enumerate(results) if has_won]
    assert [seen for _, seen in results] == [winner for winner in winners for _ in range(8)]
    assert len(list((tmp_path / "voices").iterdir())) == 10


def test_an_engine_that_cannot_design_a_voice_says_so(router):
    reply = call(router, SPEECH, speech_body(voice="alloy", stream=False))
    assert reply.status == 500 and "the replay engine" in reply.error["message"]
