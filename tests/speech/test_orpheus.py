"""The Orpheus family through a router that also has Spark-TTS and a text model."""

import base64
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openai
import pytest
import soxr

from tests.support.audio import assert_same_waveform, from_pcm, play, snr_db, to_wav
from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, call, chat_body, engine_load, get, open_request, sdk
from tests.support.orpheus import (
    END_ID,
    FIRST_ID,
    frames,
    orpheus_checkpoint,
    replay_orpheus_worker,
    sound,
)
from tests.support.processes import program
from tests.support.realtime import (
    audio_in,
    joined_audio,
    message,
    speak_requests,
    speech_stub,
    talking,
)
from tests.support.snac import snac_checkpoint
from tests.support.speech import (
    REFERENCE_VOICE,
    SPEECH,
    VOICES,
    replay_speech_worker,
    speak,
    speech_body,
    utterance,
    waveform,
)
from tokenwire_router.audio.formats import FORMATS

TARA = {"model": "orpheus", "voice": "tara", "sample_rate": None}
TEXT_MODEL = CHAT_MODELS["hermes"]
DAMAGED = [65, *frames(1, seed=9)[:3], *frames(5, seed=1)[:-1], *frames(1, seed=9)[:5], END_ID]
SEQUENCES = [frames(14), DAMAGED, frames(1)[:-1] * 99, frames(2, seed=3), frames(48, seed=4)]
RELEASED_VOICE = Path(__file__).with_name("released_voice.json")


def start_twins(cluster):
    timing = {"step_s": 0.02, "tokens_per_step": 3}
    return [replay_orpheus_worker(cluster, SEQUENCES, **timing) for _ in range(2)]


@pytest.fixture(scope="module")
def router(module_cluster):
    reply = TEXT_MODEL.encode("Hello there. It is a fine day.")
    workers = [
        *start_twins(module_cluster),
        replay_orpheus_worker(module_cluster, [frames(4)], name="maya1", step_s=0),
        replay_speech_worker(module_cluster, [utterance(9)], step_s=0),
        module_cluster.replay_worker([reply], model=TEXT_MODEL.write(module_cluster.folder / "m")),
    ]
    (module_cluster.folder / "voices").mkdir()
    shutil.copy(RELEASED_VOICE, module_cluster.folder / "voices" / "released.json")
    flags = ["--lookahead", 67, "--snac", snac_checkpoint(), "--grpc-port", 0]
    return module_cluster.router(workers, *flags)


def prompt_length(router, **fields):
    """In bytes of text, since that is what a token is here, and added tokens."""
    events = call(router, SPEECH, speech_body(**TARA | fields, stream_format="sse")).events
    return events[-1]["usage"]["input_tokens"] - 6


@pytest.mark.parametrize("stream", [True, False])
def test_every_sample_arrives_at_24_khz_whatever_strays_the_model_writes(router, stream):
    samples = speak(router, **TARA, input="One. And the next.", seed=0, stream=stream)
    assert_same_waveform(samples, np.concatenate([sound(14), sound(5, seed=1, noise_seed=1)]))


def test_a_front_end_that_decodes_the_codes_itself_gets_them_from_completions(router):
    body = {"model": "orpheus", "prompt": "tara: Hello.", "max_tokens": 200, "seed": 0}
    text = call(router, "/v1/completions", body).json()["choices"][0]["text"]
    assert text == "".join(f"<custom_token_{token - FIRST_ID + 10}>" for token in frames(14))
    assert call(router, "/v1/completions", body | {"model": "spark"}).status == 400
    assert call(router, CHAT, chat_body(model="orpheus")).status == 400


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_holds_the_speech(router, name):
    reply = call(router, SPEECH, speech_body(**TARA, response_format=name, stream=False))
    rate = FORMATS[name].default_rate
    played, expected = play(reply.body, name, rate), soxr.resample(sound(14), 24_000, rate)
    assert 0 <= len(played) - len(expected) <= (0.09 * rate if name in ("mp3", "aac") else 0)
    if name not in ("mp3", "aac", "opus"):  # which do not keep the shape of noise
        assert snr_db(played, expected) > 20


def test_a_frame_that_repeats_without_end_is_tried_again(router):
    assert_same_waveform(speak(router, **TARA, seed=2), sound(2, seed=3, noise_seed=3))


def test_a_sentence_that_ends_far_too_soon_is_tried_again(router):
    samples = speak(router, **TARA, input="Two frames cannot hold all this.", seed=3, stream=False)
    assert_same_waveform(samples, sound(48, seed=4, noise_seed=4))


def test_a_chat_reply_is_spoken(router):
    audio = {"model": "orpheus", "voice": "onyx", "format": "pcm16", "seed": 0}
    body = chat_body(modalities=["text", "audio"], audio=audio)
    with sdk(router).chat.completions.stream(**body) as stream:
        data = stream.get_final_completion().choices[0].message.audio.data
    expected = np.concatenate([sound(14), sound(5, seed=1, noise_seed=1)])
    assert_same_waveform(from_pcm(base64.b64decode(data)), expected)


def test_grpc_gives_the_same_audio_for_any_split_of_the_text(router):
    text = "When the long winter had at last come to its bitter end, we all went out."
    expected = np.concatenate([sound(14), sound(5, seed=1, noise_seed=1)])
    with speech_stub(router) as stub:
        for parts in ([text], text):
            requests = speak_requests(*parts, model="orpheus", voice="tara", seed=0)
            assert_same_waveform(from_pcm(joined_audio(stub.Speak(iter(requests)))), expected)


def test_a_realtime_session_speaks_with_the_model_that_has_its_voice(router):
    with talking(router) as talk:
        talk.update(audio={"output": {"voice": "tara"}})
        talk.add(message("Hello."))
        assert_same_waveform(from_pcm(audio_in(talk.respond())), np.tile(sound(14), 2))


def test_tags_reach_the_model_and_numbers_are_put_in_words(router):
    assert prompt_length(router, input="$2 <sigh> <b>") == len("tara: two dollars <sigh>")
    assert prompt_length(router, input="Hi", voice="ash", instructions="Sad") == len("leo: Hi")


def test_instructions_are_maya1s_voice(router):
    maya1 = {"model": "maya1", "voice": "alloy", "input": "Hi <laugh>"}
    assert prompt_length(router, **maya1, instructions="Old") == len('<description="Old."> Hi ') + 1
    assert prompt_length(router, **maya1) > 100


def test_the_listing_says_which_models_have_each_voice(router):
    listing = get(router, VOICES).json()
    models = {voice["name"]: voice["models"] for voice in listing["voices"]}
    assert (models["tara"], models["released"]) == (["orpheus"], ["spark"])
    assert models["alloy"] == ["maya1", "orpheus", "spark"]
    assert listing["custom_voice_models"] == ["spark"]
    assert not any("error" in voice for voice in listing["voices"])


def test_openais_model_name_finds_the_model_that_has_the_voice(router):
    assert_same_waveform(speak(router, **TARA | {"model": "tts-1"}), sound(14))
    assert call(router, VOICES, {"name": "new", "global_codes": REFERENCE_VOICE}).status == 200
    assert_same_waveform(speak(router, model="tts-1", voice="new"), waveform(9))


def test_the_commands_list_a_models_own_voice_and_speak_with_it(router, tmp_path):
    def run(*arguments):
        command = [program("tokenwire"), *arguments, "--url", router.address]
        return subprocess.check_output(command, text=True)

    assert re.search(r"(?m)^tara +with its model +orpheus$", run("voices"))
    run("say", "Hello.", "--voice", "tara", "-o", tmp_path / "out.pcm")
    assert_same_waveform(from_pcm((tmp_path / "out.pcm").read_bytes()), sound(14))


def test_a_voice_file_of_the_first_release_speaks_as_it_did(router, module_cluster):
    assert_same_waveform(speak(router, voice="released"), waveform(9))
    assert get(router, f"{VOICES}/released").json()["style"]["pitch_value"] == 120
    stored = module_cluster.folder / "voices" / "released.json"
    assert stored.read_bytes() == RELEASED_VOICE.read_bytes()


def test_what_the_family_cannot_do_is_refused_by_name(router):
    with pytest.raises(openai.BadRequestError, match="Cloning with 'orpheus'") as refusal:
        sample, model = ("a", to_wav(np.zeros(16_000))), {"model": "orpheus"}
        sdk(router).audio.voices.create(
            name="a", consent="c", audio_sample=sample, extra_body=model
        )
    assert (refusal.value.param, refusal.value.code) == ("audio_sample", "unsupported_parameter")
    design = call(router, VOICES, {"name": "a", "gender": "male", "model": "maya1"})
    assert (design.status, design.error["param"]) == (400, "gender")
    assert "part of its model" in call(router, f"{VOICES}/tara", method="DELETE").error["message"]
    assert call(router, SPEECH, speech_body(**TARA | {"voice": "released"})).status == 404
    assert "speech model" in call(router, CHAT, chat_body(model="orpheus")).error["message"]


@pytest.mark.parametrize(
    ("line", "flags", "cause"),
    [
        ("orpheus", [], "Give --speech-style orpheus or svara"),
        ("veena", ["--speech-style", "svara"], "does not fit this model, which is veena"),
        ("maya1", ["--voice", "tara"], "--voice names no voice of this model"),
    ],
)
def test_a_worker_does_not_guess_and_takes_no_flag_that_cannot_count(cluster, line, flags, cause):
    worker = cluster.replay_worker([[1]], *flags, model=orpheus_checkpoint(line))
    assert worker.process.wait(120) == 1
    worker.find_in_log(cause)


@pytest.mark.slow
def test_audio_has_no_seam_where_its_worker_was_killed(cluster):
    twins = start_twins(cluster)
    router = cluster.router(twins, "--lookahead", 67, "--snac", snac_checkpoint())
    with open_request(router, SPEECH, speech_body(**TARA, seed=4)) as connection:
        response = connection.getresponse()
        audio = response.read(640)
        (busy,) = [worker for worker in twins if engine_load(worker)]
        busy.kill()
        audio += response.read()
    assert_same_waveform(from_pcm(audio), sound(48, seed=4, noise_seed=4))
    router.find_in_log("outcome=ok .*failovers=1")
