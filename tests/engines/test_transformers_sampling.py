"""The batched sampler by itself, on logits that the test chooses."""

import random
from collections import Counter

import pytest
import torch
from llguidance import LLMatcher, LLTokenizer
from torch.overrides import TorchFunctionMode

from tests.engines.client import request
from tests.engines.tiny_models import make_model
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.engines.transformers.model_runner import ModelRunner
from tokenwire_worker.engines.transformers.sampler import sample
from tokenwire_worker.engines.transformers.sampling_state import SamplingState
from tokenwire_worker.engines.transformers.scheduler import Chunk, TokenSequence

pytestmark = pytest.mark.transformers

SETTINGS = [
    {"temperature": 1},
    {"temperature": 0.8, "top_k": 50, "top_p": 0.95, "ranges": [(2, 3), (100, 900)]},
    {"temperature": 1.5, "top_p": 0.9},
    {"temperature": 1, "top_k": 5, "presence_penalty": 1, "frequency_penalty": 0.5},
    {"temperature": 2, "min_p": 0.2, "repetition_penalty": 1.3, "logprobs": 2},
    {"temperature": 1, "logit_bias": {2: 30, 7: 8}, "min_tokens": 4},
    {"temperature": 0, "repetition_penalty": 1.5},
]
# What release 0.1.0 drew for each, with its index as the seed. Users rely on their seeds.
RELEASED_TOKENS = [
    [49, 522, 885, 715, 767, 143],
    [495, 599, 565, 530, 215, 893],
    [293, 254, 485, 948, 728, 728],
    [94, 666, 319, 341, 215, 143],
    [979, 992, 88, 948, 90, 81],
    [143, 254, 969, 461, 2, 2],
    [666, 215, 94, 530, 388, 341],
]


def prefer(seed=None, **settings):
    return SamplingState(request([5, 6, 7], seed=seed, **settings), pb.Model(end_token_ids=[2]))


def generate(logits, requests, num_steps):
    tokens = [[] for _ in requests]
    for _ in range(num_steps):
        choices = sample(logits.repeat(len(requests), 1), requests)
        for each, choice, output in zip(requests, choices, tokens, strict=True):
            each.accept(choice.token_id)
            output.append(choice.token_id)
    return tokens


def test_a_seed_gives_the_tokens_that_it_always_has_alone_and_in_a_batch():
    source = random.Random(0)
    logits = torch.tensor([8 * source.random() ** 3 for _ in range(1000)])

    def fresh():
        return [prefer(seed, **settings) for seed, settings in enumerate(SETTINGS)]

    assert [generate(logits, [each], 6)[0] for each in fresh()] == RELEASED_TOKENS
    assert generate(logits, fresh() + fresh(), 6) == RELEASED_TOKENS * 2


def test_draws_follow_the_distribution():
    probabilities = torch.tensor([0.5, 0.3, 0.15, 0.05])
    requests = [prefer(seed, temperature=0.5) for seed in range(30)]
    draws = Counter(t for tokens in generate(probabilities.log(), requests, 100) for t in tokens)
    expected = probabilities**2 / (probabilities**2).sum()
    assert [draws[token] / 3000 for token in range(4)] == pytest.approx(expected, abs=0.03)


def test_a_wide_nucleus_is_cut_at_the_right_token_beside_a_narrow_one():
    nearly_flat = -1e-5 * torch.arange(1000.0)
    requests = [prefer(1, temperature=1, top_p=top_p) for top_p in (0.5, 0.01)]
    wide, narrow = generate(nearly_flat, requests, 500)
    assert 490 <= max(wide) < 500 and max(narrow) == 9


@pytest.mark.parametrize("settings", SETTINGS, ids=range(len(SETTINGS)))
def test_a_logit_that_is_not_a_number_fails_its_request_alone(settings):
    logits = torch.randn(2, 1000, generator=torch.Generator().manual_seed(0))
    [alone] = sample(logits[1:].clone(), [prefer(1, **settings)])
    logits[0, 500] = torch.nan
    broken, neighbour = sample(logits, [prefer(1, **settings), prefer(1, **settings)])

    assert neighbour == alone
    with pytest.raises(RequestError, match="logit of nan"):
        broken.check()


def test_a_grammar_that_breaks_on_the_way_fails_its_request_alone():
    tokenizer = LLTokenizer("byte")
    broken, neighbour = requests = [prefer(), prefer()]
    for each in requests:
        each.grammar = LLMatcher(tokenizer, 'start: "a"', log_level=0)
    broken.grammar.consume_token(ord("b"))

    assert sample(torch.zeros(2, tokenizer.vocab_size), requests)[1].token_id == ord("a")
    neighbour.check_grammar()
    with pytest.raises(RequestError, match="cannot be followed"):
        broken.check_grammar()


class DeviceCalls(TorchFunctionMode):
    """Counts the work of a step on the `meta` device, where reading any value raises an error."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.tolist and args[0].is_meta:
            self.counts["waits"] += 1
            return torch.zeros(args[0].shape).tolist()
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta:
            self.counts[function.__name__] += 1
            is_upload = function is torch.tensor or (function is torch.Tensor.to and args[0].is_cpu)
            self.counts["waits"] += is_upload and not kwargs.get("non_blocking")
        return result


@pytest.fixture
def generator_for_meta(monkeypatch):
    class Generator(torch.Generator):
        def __new__(cls, device=None):
            return super().__new__(cls)

    monkeypatch.setattr(torch, "Generator", Generator)


def test_only_the_noise_of_a_draw_takes_a_call_for_each_request(generator_for_meta):
    def count(num_copies):
        requests = [prefer(**settings) for settings in SETTINGS * num_copies]
        logits = torch.empty(len(requests), 1000, device="meta")
        with DeviceCalls() as calls:
            sample(logits, requests)
        return calls.counts

    few, many = count(1), count(9)
    assert many - few == {"uniform_": 6 * 8}
    assert many["waits"] == 1


def test_a_whole_step_waits_for_the_device_once(generator_for_meta):
    with torch.device("meta"):
        runner = ModelRunner(make_model(), num_blocks=len(SETTINGS))
    requests = [prefer(**settings | {"ranges": [(0, 100)]}) for settings in SETTINGS]
    sequences = [
        TokenSequence(key, [1] * (key + 1), block_table=[key]) for key in range(len(SETTINGS))
    ]
    # Some are in prefill and some decode.
    chunks = [Chunk(each, each.key % 2 * each.key, each.key + 1) for each in sequences]

    with DeviceCalls() as calls:
        logits = runner.run(chunks, ranges=None)
        choices = sample(torch.stack(list(logits.values())), requests)
    assert len(choices) == len(SETTINGS) and calls.counts["waits"] == 1
