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
def routers(module_cluster):
    """Two that share their voices. The second has a model that never stops."""
    spark = module_cluster.worker(spark_checkpoint(), *ENGINE, "spark")
    endless = module_cluster.worker(spark_checkpoint(stops=False), *ENGINE, "tireless")
    started = [module_cluster.router(workers, ready=False) for workers in ([spark], [endless])]
    return [router.wait_ready() for router in started]


def codes_of(router, name):
    return get(router, f"{VOICES}/{name}").json()["global_codes"]


def test_openais_voices_work_at_once_and_differ(routers):
    def speak_as(name):
        speech = sdk(routers[0]).audio.speech
        return speech.create(model="tts-1", voice=name, input="Hi.", response_format="pcm").content

    with ThreadPoolExecutor(13) as clients:
        for pcm in clients.map(speak_as, BUILT_IN_VOICES):
            assert 40 <= len(pcm) / 2 / 480 <= 100
    assert len({tuple(codes_of(routers[0], name)) for name in BUILT_IN_VOICES}) == 13


def test_a_built_in_voice_is_the_same_on_every_router_and_when_made_again(routers):
    first = codes_of(routers[0], "nova")
    assert codes_of(routers[1], "nova") == first
    sdk(routers[0]).audio.voices.delete("nova")
    assert codes_of(routers[0], "nova") == first

    sdk(routers[0]).audio.voices.delete("nova")
    with ThreadPoolExecutor(6) as clients:
        racing = list(clients.map(codes_of, routers * 3, ["nova"] * 6))
    assert racing == [codes_of(routers[0], "nova")] * 6


def test_a_voice_is_designed_from_attributes_and_a_seed(routers):
    def design(name, seed):
        fields = {"name": name, "gender": "male", "pitch": "low", "seed": seed}
        return call(routers[0], VOICES, fields).json()

    voice, twin, other = design("bass", 1), design("twin", 1), design("other", 50)
    assert voice["global_codes"] == twin["global_codes"] != other["global_codes"]
    assert voice["style"].items() >= {"gender": "male", "pitch": "low", "speed": "moderate"}.items()


def test_a_seed_makes_speech_repeatable(routers):
    first, again, other = (speak(routers[0], voice="ash", seed=seed) for seed in (5, 5, 9))
    assert snr_db(again, first) > 60
    assert snr_db(other[:9600], first[:9600]) < 20


def test_a_model_that_never_stops_is_stopped_and_reported(routers):
    body = speech_body(model="tireless", voice="alloy", input="Hi", stream=False)
    reply = call(routers[1], SPEECH, body)
    assert reply.status == 500 and "budget of 220 tokens" in reply.error["message"]
