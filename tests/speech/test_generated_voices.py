"""What needs a model that really samples: the tiny one, on the transformers engine."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.audio import snr_db
from tests.support.clients import call, get, sdk
from tests.support.spark import spark_checkpoint
from tests.support.speech import SPEECH, VOICES, speak, speech_body
from tokenwire_router.speech.voice_store import BUILT_IN_VOICES

ENGINE = ("--engine", "transformers", "--served-name")


@pytest.fixture(scope="module")
def router(module_cluster):
    return module_cluster.router([module_cluster.worker(spark_checkpoint(), *ENGINE, "spark")])


@pytest.fixture(scope="module")
def other_router(module_cluster):
    """It shares the voices of `router`, and has a model that never stops."""
    endless = module_cluster.worker(spark_checkpoint(stops=False), *ENGINE, "tireless")
    return module_cluster.router([endless])


def codes_of(router, name):
    return get(router, f"{VOICES}/{name}").json()["global_codes"]


def test_openais_voices_work_at_once_and_differ(router):
    def speak_as(name):
        speech = sdk(router).audio.speech
        return speech.create(model="tts-1", voice=name, input="Hi.", response_format="pcm").content

    with ThreadPoolExecutor(13) as clients:
        for pcm in clients.map(speak_as, BUILT_IN_VOICES):
            assert 40 <= len(pcm) / 2 / 480 <= 100
    assert len({tuple(codes_of(router, name)) for name in BUILT_IN_VOICES}) == 13


@pytest.mark.slow
def test_a_built_in_voice_is_the_same_on_every_router_and_when_made_again(router, other_router):
    first = codes_of(router, "nova")
    assert codes_of(other_router, "nova") == first
    sdk(router).audio.voices.delete("nova")
    assert codes_of(router, "nova") == first

    sdk(router).audio.voices.delete("nova")
    with ThreadPoolExecutor(6) as clients:
        racing = list(clients.map(codes_of, [router, other_router] * 3, ["nova"] * 6))
    assert racing == [codes_of(router, "nova")] * 6


def test_a_voice_is_designed_from_attributes_and_a_seed(router):
    def design(name, seed):
        fields = {"name": name, "gender": "male", "pitch": "low", "seed": seed}
        return call(router, VOICES, fields).json()

    voice, twin, other = design("bass", 1), design("twin", 1), design("other", 50)
    assert voice["global_codes"] == twin["global_codes"] != other["global_codes"]
    assert voice["style"].items() >= {"gender": "male", "pitch": "low", "speed": "moderate"}.items()


def test_a_seed_makes_speech_repeatable(router):
    first, again, other = (speak(router, voice="ash", seed=seed) for seed in (5, 5, 9))
    assert snr_db(again, first) > 60
    assert snr_db(other[:9600], first[:9600]) < 20


@pytest.mark.slow
def test_a_model_that_never_stops_is_stopped_and_reported(other_router):
    body = speech_body(model="tireless", voice="alloy", input="Hi", stream=False)
    reply = call(other_router, SPEECH, body)
    assert reply.status == 500 and "budget of 220 tokens" in reply.error["message"]
