"""Batching, endings, resuming, cancelling and the cache."""

import random

import pytest

from tests.engines.client import request
from tests.engines.workers import ENGINE
from tokenwire_protos.v1 import worker_pb2 as pb

END = 2


def noise(length, seed):
    """A prompt that no other test has left in the cache."""
    return random.Random(seed).choices(range(100, 20_000), k=length)


def test_the_model_is_described(client):
    model = client.model
    assert (model.engine, model.context_length, model.vocab_size) == (ENGINE, 8192, 49_152)
    assert model.end_token_ids == [END]
    assert model.capacity >= 16
    lacking = set(pb.Feature.values()) - set(model.features)
    assert lacking == {pb.FEATURE_UNSPECIFIED, pb.FEATURE_IMAGES}  # this model reads only text


def test_greedy_output_equals_generate_as_requests_join_and_leave(client, reference, tokenizer):
    texts = ["1, 2, 3,", "The sea is wide. " * 12 + "But", "def add(a, b):", "Paris is"]
    jobs = list(zip(map(tokenizer.encode, texts), [16, 6, 3, 9], strict=True))

    [first] = client.submit(request(*jobs[0]))
    client.read_until(lambda step: step.token_ids)
    others = client.submit(*(request(*job) for job in jobs[1:]))

    results = client.wait(first, *others)
    assert [result.tokens for result in results] == [reference.generate(*job) for job in jobs]
    assert {result.finish.reason for result in results} == {pb.FINISH_REASON_LENGTH}


def test_a_step_carries_the_tokens_of_all_requests(client, story):
    client.run(*[request(story, 6)] * 8)
    assert max(len(set(step.handles)) for step in client.steps) == 8
    busiest = max((step.load for step in client.steps), key=lambda load: load.running)
    assert busiest.running == 8
    assert 0 < busiest.cache_usage < 1


def test_what_ends_a_request(client, reference, chat):
    prompt = chat("What is the capital of France?")
    answer = reference.generate(prompt, 20)
    assert answer[-1] == END
    longer = len(answer) + 2

    plain, stopped, ignoring, held = client.run(
        request(prompt, 20),
        request(prompt, 20, stop_token_ids=[answer[2]], ignore_eos=True),
        request(prompt, longer, ignore_eos=True),
        request(prompt, longer, min_tokens=longer),
    )

    assert (plain.tokens, plain.finish.reason) == (answer, pb.FINISH_REASON_STOP)
    assert (stopped.tokens, stopped.finish.reason) == (answer[:3], pb.FINISH_REASON_STOP)
    assert (ignoring.tokens[:-2], ignoring.finish.reason) == (answer, pb.FINISH_REASON_LENGTH)
    assert held.tokens == reference.generate(prompt, longer, min_new_tokens=longer)


def test_a_resumed_greedy_request_goes_on_exactly(client, story):
    [whole] = client.tokens(request(story, 10))
    cuts = [1, 5, 9]
    rests = client.tokens(*(request(story, 10, resumed_ids=whole[:cut]) for cut in cuts))
    assert rests == [whole[cut:] for cut in cuts]


def test_resumed_tokens_count_towards_min_tokens(client, story):
    eager_to_end = request(story, min_tokens=5, logit_bias={END: 100}, resumed_ids=[500] * 3)
    [tokens] = client.tokens(eager_to_end)
    assert tokens.index(END) == 2


def test_the_next_turn_reuses_the_cache_and_answers_the_same(client, reference):
    prompt = noise(270, seed=1)
    [first] = client.run(request(prompt, 2))
    prompt += first.tokens + noise(10, seed=2)
    [second] = client.run(request(prompt, 4))

    assert first.prefills[-1] == pb.Prefill(cached_tokens=0, processed_tokens=270)
    assert second.prefills[-1] == pb.Prefill(cached_tokens=256, processed_tokens=282)
    assert second.tokens == reference.generate(prompt, 4)


def test_only_requests_with_the_same_salt_share_the_cache(client):
    def ask(salt):
        [result] = client.run(request(noise(130, seed=5), 1, cache_salt=salt))
        return result.prefills[-1].cached_tokens, result.tokens

    salts = ["team/ä", "", "b" * 1024]
    first, second = [[ask(salt) for salt in salts] for _ in range(2)]
    tokens = first[0][1]
    assert (first, second) == ([(0, tokens)] * 3, [(128, tokens)] * 3)


@pytest.mark.parametrize("prompt_length", [4, 8000], ids=["decoding", "prefilling"])
def test_a_cancel_frees_the_slot(client, prompt_length):
    [handle] = client.submit(request(noise(prompt_length, seed=3), 150, ignore_eos=True))
    running = client.read_until(lambda step: step.load.running and step.load.cache_usage)

    client.cancel(handle)
    idle = client.read_until(lambda step: step.load == pb.Load())

    assert idle.progress - running.progress < 20  # either request needs more than 30 steps
    assert client.results[handle].finish is None


@pytest.mark.slow
def test_a_long_prefill_shows_progress_and_lets_others_decode(client, story):
    [short] = client.submit(request(story, 3))
    [long] = client.submit(request(noise(8000, seed=4)))
    done = client.read_until(lambda _: client.results[short].finish)
    client.read_until(lambda step: step.progress > done.progress and step.load.running == 1)

    assert len(client.results[short].tokens) == 3
    assert client.results[long].tokens == []
    client.cancel(long)
    client.read_until(lambda step: step.load == pb.Load())
