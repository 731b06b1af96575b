"""From an OpenAI client, through a router, to a real engine and back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engines.client import Client, request
from tests.engines.reference import Reference
from tests.engines.workers import start_worker
from tests.support.adapters import lora_flags, write_adapter
from tests.support.audio import assert_same_waveform, snr_db
from tests.support.clients import COMPLETIONS, engine_load, open_request, read_events, sdk
from tests.support.orpheus import END_ID, FIRST_ID, NUM_FRAMES, orpheus_checkpoint
from tests.support.processes import TEXT_MODEL, wait_until
from tests.support.snac import snac_checkpoint
from tests.support.spark import spark_checkpoint
from tests.support.speech import SPEECH, add_reference_voice, audio_of, speak, speech_body
from tokenwire_protos.v1 import worker_pb2 as pb

MAX_TOKENS = 12
QUESTIONS = [
    "What is the capital of France?",
    "Write 'good morning' in Japanese.",
    "Count from one to twenty, with commas between the numbers and nothing else.",
    "Hi",
]


@pytest.fixture(scope="module")
def router(module_cluster, text_worker):
    return module_cluster.router([text_worker])


def ask(router, question, stream):
    reply = sdk(router).chat.completions.create(
        model=TEXT_MODEL,
        messages=[{"role": "user", "content": question}],
        max_tokens=MAX_TOKENS,
        temperature=0,
        stream=stream,
    )
    if not stream:
        return reply.choices[0].message.content
    return "".join(chunk.choices[0].delta.content or "" for chunk in reply)


def test_greedy_answers_equal_generate(router, reference, tokenizer, chat):
    answers = [reference.generate(chat(question), MAX_TOKENS) for question in QUESTIONS]
    expected = tokenizer.batch_decode(answers, skip_special_tokens=True)

    assert [ask(router, QUESTIONS[0], stream) for stream in (True, False)] == [expected[0]] * 2
    with ThreadPoolExecutor(8) as clients:
        together = clients.map(ask, [router] * 8, QUESTIONS * 2, [True] * 4 + [False] * 4)
        assert list(together) == expected * 2


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_a_client_that_leaves_during_prefill_frees_the_engine(router, client, stream):
    body = {"model": TEXT_MODEL, "prompt": [700 + stream] * 8000, "stream": stream}
    with open_request(router, COMPLETIONS, body):
        running = client.read_until(lambda step: step.load.running)
    idle = client.read_until(lambda step: step.load == pb.Load())
    assert idle.progress - running.progress < 20  # the prompt needs more than 30 steps


@pytest.mark.slow
def test_speech_starts_before_generation_ends_and_ends_cleanly(cluster):
    spark = start_worker(cluster, spark_checkpoint(), "--served-name", "spark")
    endless = start_worker(cluster, spark_checkpoint(stops=False), "--served-name", "endless")
    router = add_reference_voice(cluster.router([spark, endless]))

    with open_request(router, SPEECH, speech_body(stream_format="sse")) as connection:
        events = list(read_events(connection.getresponse()))
    assert events[-1]["type"] == "speech.audio.done"
    num_tokens, rest = divmod(len(audio_of(events)), 2 * 320)
    assert 45 <= num_tokens <= 89 and rest == 0

    body = speech_body(model="endless", input="It goes on and on, " * 10)
    with open_request(router, SPEECH, body) as connection:
        assert any(connection.getresponse().read(2 * 320))
        assert engine_load(endless) > 0
    wait_until(lambda: engine_load(endless) == 0, what="the cancel to reach the engine")


@pytest.mark.slow
def test_a_model_of_the_orpheus_family_and_its_adapter_speak_to_the_end_token(cluster):
    base = orpheus_checkpoint()
    adapter = write_adapter(base, cluster.folder / "tuned", 0, std=0.1)
    style = ["--speech-style", "orpheus", "--voice", "elise"]
    worker = start_worker(cluster, base, *style, *lora_flags({"tuned": adapter}))
    router = cluster.router([worker], "--snac", snac_checkpoint())

    first, again, other, tuned = (
        speak(router, model=model, voice="elise", sample_rate=None, seed=seed)
        for model, seed in [("tts-1", 1), ("tts-1", 1), ("tts-1", 2), ("tuned", 1)]
    )
    assert len(first) == len(other) == len(tuned) == NUM_FRAMES * 2048
    assert_same_waveform(again, first)
    assert max(snr_db(other, first), snr_db(tuned, first)) < 20

    audio = [(END_ID, END_ID + 1), (FIRST_ID, FIRST_ID + 7 * 4096)]
    with Client(worker.address) as client:
        codes = client.tokens(*(request([1], 28, ranges=audio, model=m) for m in ("", "tuned")))
    assert codes == [Reference(base, each).generate([1], 28) for each in (None, adapter)]
    assert codes[0] != codes[1]
