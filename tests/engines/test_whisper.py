"""The published whisper-tiny on real speech, at the worker's port and through a router."""

import json
import wave
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from tokenizers import Tokenizer

from tests.engines.client import Client, request
from tests.engines.workers import ENVIRONMENT, start_worker
from tests.support.audio import ffmpeg, from_pcm, to_wav
from tests.support.clients import engine_load, sdk
from tests.support.processes import wait_until
from tests.support.recordings import (
    TRANSLATIONS,
    english_transcripts,
    join,
    load,
    upload,
    word_error_rate,
)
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
    whisper_folder,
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


# ---- Through a router ----


@pytest.fixture(scope="module")
def router(module_cluster, worker):
    return module_cluster.router([worker])


@pytest.fixture(scope="module")
def transcribe(router):
    with sdk(router, timeout=240) as client:
        create = partial(client.audio.transcriptions.create, model="gpt-transcribe")
        yield lambda file, **fields: create(file=file, response_format="verbose_json", **fields)


@pytest.fixture(scope="module")
def english(reference_data):
    return english_transcripts(reference_data)


@pytest.fixture(scope="module")
def error_rate_allowed(english, reference):
    """Two points more than transformers' own word error rate on the single clips."""
    tokenizer = Tokenizer.from_file(str(whisper_folder() / "tokenizer.json"))
    pcms = (to_wav(load(path))[44:] for path in english)
    heard = [tokenizer.decode(reference.transcribe(pcm, language="en")) for pcm in pcms]
    own = word_error_rate(english.values(), heard)
    assert len(english) == 6 and own < 0.05
    return own + 0.02


def generated_text_ids(reference, pcm):
    token_ids = reference.transcribe(pcm, language="en", return_timestamps=True)
    return [token_id for token_id in token_ids if token_id < END]


@pytest.mark.parametrize(("index", "fields"), [(0, {"language": "en"}), (3, {})])
def test_a_routers_tokens_equal_generate(transcribe, clips, reference, index, fields):
    result = transcribe(to_wav(from_pcm(clips[index])), **fields)
    tokens = [token for segment in result.segments for token in segment.tokens]
    assert (tokens, result.language) == (generated_text_ids(reference, clips[index]), "english")


def test_they_do_also_if_a_worker_is_killed_in_the_middle(cluster, worker, clips, reference):
    """The one that dies is quick to start, and the engine under test takes over."""
    victim = cluster.worker(WHISPER_MODEL, "--engine", "transformers", env=ENVIRONMENT)
    router = cluster.router([victim, worker])
    samples = join([from_pcm(clips[n]) for n in (0, 1, 2)], 0.2)
    fields = {"model": "whisper-1", "language": "en", "stream": True, "include": ["logprobs"]}
    with sdk(router, timeout=240) as client:
        for _ in range(2):  # idle workers take turns
            with client.audio.transcriptions.create(file=to_wav(samples), **fields) as events:
                next(events)
                if engine_load(victim):
                    victim.kill()
                    *_, done = events
                    break
            wait_until(lambda: not engine_load(worker))
    router.find_in_log("failovers=1")
    tokenizer = Tokenizer.from_file(str(whisper_folder() / "tokenizer.json"))
    wanted = generated_text_ids(reference, to_wav(samples)[44:])
    assert [each.token for each in done.logprobs] == [tokenizer.decode([n]) for n in wanted]


def test_the_error_rate_of_single_clips(transcribe, english, error_rate_allowed):
    with ThreadPoolExecutor(len(english)) as threads:
        heard = [result.text for result in threads.map(transcribe, english)]
    assert word_error_rate(english.values(), heard) <= error_rate_allowed


@pytest.mark.parametrize(
    ("pause_s", "encoding"),
    [(0, "-f wav"), (0.5, "-ar 44100 -ac 2 -f mp3"), (2, "-ar 48000 -f flac")],
)
def test_the_error_rate_of_joined_and_resampled_clips(
    transcribe, english, error_rate_allowed, pause_s, encoding
):
    result = transcribe(ffmpeg(to_wav(join(map(load, english), pause_s)), *encoding.split()))
    assert result.duration > 40
    assert word_error_rate([" ".join(english.values())], [result.text]) <= error_rate_allowed


def test_a_sentence_that_is_said_again_is_no_loop(transcribe, clips):
    text = transcribe(to_wav(join([from_pcm(clips[0])] * 4, 0.4)), language="en").text
    assert text.count("young man") == 4


def test_other_languages_are_found_and_translated(router, transcribe, reference_data):
    french, chinese = (reference_data / "recordings" / n for n in ("french.aiff", "chinese.flac"))
    result = transcribe(french)
    assert result.language == "french" and "la dictée numéro" in result.text
    assert "自己的" in transcribe(chinese, extra_body={"languages": ["en", "zh-TW"]}).text
    assert "number" in upload(router, french.read_bytes(), TRANSLATIONS).json()["text"]
