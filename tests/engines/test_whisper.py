"""The published whisper-tiny on real speech, at the worker's port."""

import json
import wave

import pytest

from tests.engines.client import Client, request
from tests.engines.workers import start_worker
from tests.support.whisper import (
    END,
    ENGLISH,
    NO_SPEECH,
    NO_TIMESTAMPS,
    PREVIOUS,
    START,
    TRANSCRIBE,
    TRANSLATE,
    WHISPER_MODEL,
)
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow

PROMPT = [START, ENGLISH, TRANSCRIBE, NO_TIMESTAMPS]
HINT = [PREVIOUS, 2221, 13, 2619, 23453, 6092, 293, 702, 11589, 13]
FULL_WINDOW = bytes(960_000)


@pytest.fixture(scope="module")
def clips(reference_data):
    def read(name):
        with wave.open(str(reference_data / "recordings" / f"{name}.wav")) as file:
            return file.readframes(file.getnframes())

    return [read(name) for name in ("austen-0880", "austen-0870", "austen-0920", "jfk")]


@pytest.fixture(scope="module")
def worker(clips, module_cluster):
    # vLLM's encoder needs a step with room for all of its 1,500 positions.
    vllm_flags = ["--max-num-batched-tokens", 4096]
    return start_worker(module_cluster, WHISPER_MODEL, vllm_flags=vllm_flags)


@pytest.fixture
def client(worker):
    with Client(worker.address) as client:
        yield client


@pytest.fixture(scope="module")
def reference(worker):
    from tests.engines.whisper_models import WhisperReference

    return WhisperReference(WHISPER_MODEL)


@pytest.fixture(scope="module")
def expected(reference, clips):
    return [[*reference.transcribe(clip, language="en"), END] for clip in clips]


@pytest.fixture
def transcription(client):
    def make(audio, prompt_ids=PROMPT, max_tokens=100, **settings):
        biases = dict.fromkeys(client.model.suppressed_token_ids, -100)
        return request(prompt_ids, max_tokens, audio=audio, logit_bias=biases, **settings)

    return make


def test_describes_whisper(expected, client):
    model = client.model
    assert (model.kind, model.max_audio_samples) == (pb.MODEL_KIND_WHISPER, 480_000)
    assert (model.context_length, model.vocab_size, model.end_token_ids) == (448, 51865, [END])
    assert {pb.FEATURE_LOGPROBS, pb.FEATURE_ALLOWED_RANGES} <= set(model.features)


def test_greedy_tokens_equal_generate_alone(client, transcription, clips, expected):
    (result,) = client.run(transcription(clips[0], cache_salt="alone"))
    assert (result.tokens, result.finish.reason) == (expected[0], pb.FINISH_REASON_STOP)
    assert result.prefills[-1].processed_tokens == len(PROMPT)


def test_greedy_tokens_equal_generate_in_a_batch(client, transcription, clips, expected):
    assert client.tokens(*map(transcription, [*clips, clips[1]])) == [*expected, expected[1]]
    assert max(len(set(step.handles)) for step in client.steps) > 1


def test_resuming_is_exact(client, transcription, clips, expected):
    whole = expected[3]
    cuts = 1, 13, len(whole) - 1
    rests = client.tokens(*(transcription(clips[3], resumed_ids=whole[:n]) for n in cuts))
    assert rests == [whole[cut:] for cut in cuts]


def test_a_hint_gets_no_second_start_token(client, transcription, clips, reference):
    import torch

    (result,) = client.run(transcription(clips[1], HINT + PROMPT, logprobs=0))
    wanted = reference.transcribe(clips[1], language="en", prompt_ids=torch.tensor(HINT))
    assert result.tokens == [*wanted, END]
    rows = reference.logprobs(HINT + PROMPT, wanted, audio=clips[1])
    assert [each.logprob for each in result.logprobs] == pytest.approx(
        [float(row[token]) for row, token in zip(rows, result.tokens, strict=True)], abs=2e-3
    )


def test_one_long_prompt_serves_two_audios(client, transcription, clips, reference):
    """A prefix that was computed for one audio must not be reused for another."""
    prompt = HINT + HINT[1:] * 15 + PROMPT
    for clip in clips[2:]:
        (result,) = client.run(transcription(clip, prompt, 1, logprobs=1))
        best = reference.logprobs(prompt, audio=clip)[0].max()
        assert result.logprobs[0].top_logprobs[0] == pytest.approx(float(best), abs=2e-3)


def test_a_probe_gives_the_language_and_the_odds_of_silence(client, clips):
    speech, silence = client.run(
        *(
            request([START], 1, audio=audio, ranges=[(ENGLISH, TRANSLATE)], logprobs=20)
            for audio in (clips[0], FULL_WINDOW)
        )
    )
    assert speech.tokens == [ENGLISH]
    assert speech.logprobs[0].top_ids[0] == ENGLISH
    assert silence.tokens[0] in range(ENGLISH, TRANSLATE)
    assert silence.logprobs[0].top_ids[0] == NO_SPEECH


def test_a_seed_repeats_a_warm_transcript(client, transcription, clips):
    warm = [transcription(clips[0], max_tokens=12, temperature=2, seed=n) for n in (1, 1, 2)]
    first, again, other = client.tokens(*warm)
    assert first == again != other


def test_a_grammar_holds(client, transcription, clips):
    grammar = {"json_schema": json.dumps({"enum": [1, 2]})}
    (tokens,) = client.tokens(transcription(clips[0], grammar=grammar))
    assert tokens[0] in (16, 17)  # the two digits


def test_odd_requests_harm_no_later_one(client, transcription, clips, expected):
    refused = client.run(*map(transcription, (b"", clips[0] + b"\0", FULL_WINDOW + b"\0\0")))
    assert [each.finish.error.code for each in refused] == [pb.ERROR_CODE_INVALID_REQUEST] * 3
    one_sample = transcription(b"\0\x80", max_tokens=2, ignore_eos=True)
    full_context = transcription(clips[0], HINT + [13] * 433 + PROMPT, ignore_eos=True)
    assert list(map(len, client.tokens(one_sample, full_context))) == [2, 1]
    assert client.tokens(transcription(clips[0], cache_salt="later")) == expected[:1]


def test_cancelling_frees_the_engine(client, transcription, clips, expected):
    (running,) = client.submit(transcription(clips[0], max_tokens=440, min_tokens=440))
    client.read_until(lambda _: client.results[running].tokens)
    client.cancel(running, *client.submit(transcription(clips[1], cache_salt="cancelled")))
    assert client.tokens(transcription(clips[2])) == [expected[2]]
    assert client.results[running].finish is None
    if client.steps[-1].load.running:
        client.read_until(lambda step: not step.load.running)
    assert len(client.results[running].tokens) < 440
