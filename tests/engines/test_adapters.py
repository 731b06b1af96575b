"""Two seeded adapters and their base, on a real engine, against peft."""

import sys
from itertools import islice

import pytest

from tests.engines.client import Client, request
from tests.engines.reference import Reference
from tests.engines.test_prompt_logprobs import assert_scored
from tests.engines.workers import ENVIRONMENT, start_worker
from tests.support.adapters import lora_flags, write_adapter
from tests.support.clients import COMPLETIONS, deltas_of, open_request, read_events
from tests.support.processes import TEXT_MODEL, text_model_folder
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow

MAX_TOKENS = 20
MODELS = [TEXT_MODEL, "plain", "patterned"]


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    import torch

    base, folder = text_model_folder(), tmp_path_factory.mktemp("adapters")
    patterned = {
        "target_modules": ["q_proj", "v_proj", "up_proj", "down_proj"],
        "use_rslora": True,
        "rank_pattern": {"v_proj": 20, "layers.3.mlp.up_proj": 2},
        "alpha_pattern": {"down_proj": 3},
        "dtype": torch.bfloat16,
        "safe_serialization": False,
    }
    return {
        "plain": write_adapter(base, folder / "plain", 1, r=4, lora_alpha=8),
        "patterned": write_adapter(base, folder / "patterned", 2, **patterned),
    }


@pytest.fixture(scope="module")
def worker(module_cluster, adapters):
    return start_worker(module_cluster, TEXT_MODEL, *lora_flags(adapters))


@pytest.fixture(scope="module")
def references(reference, adapters):
    return [reference, *(Reference(TEXT_MODEL, folder) for folder in adapters.values())]


@pytest.fixture(scope="module")
def expected(references, story):
    replies = [each.generate(story, MAX_TOKENS) for each in references]
    assert len(set(map(tuple, replies))) == len(MODELS)
    return replies


def test_each_equals_peft_in_one_batch(worker, expected, story):
    with Client(worker.address) as client:
        assert client.tokens(*(request(story, MAX_TOKENS, model=m) for m in MODELS)) == expected
    assert any(len(set(step.handles)) == len(MODELS) for step in client.steps)


def test_each_scores_a_prompt_as_peft_does(worker, references, story):
    with Client(worker.address) as client:
        results = client.run(*(request(story, 1, model=m, prompt_logprobs=2) for m in MODELS))
    for result, each in zip(results, references, strict=True):
        assert_scored(result, each, story, 2)


def test_each_has_its_own_cache(worker, references, tokenizer):
    prompt = tokenizer.encode("The tide came in, and the boats rose with it. " * 12)
    with Client(worker.address) as client:
        cold, warm = ([client.run(request(prompt, 2, model=m))[0] for m in MODELS] for _ in "12")

    assert not any(result.prefills[-1].cached_tokens for result in cold)
    assert all(result.prefills[-1].cached_tokens for result in warm)
    assert [result.tokens for result in warm] == [each.generate(prompt, 2) for each in references]


def test_other_files_of_the_same_name_are_not_found(worker, story):
    with Client(worker.address) as client:
        plain, patterned = client.model.adapters
        *wrong, right = client.run(
            request(story, 1, model=plain.name, adapter_digest=patterned.digest),
            request(story, 1, adapter_digest=plain.digest),
            request(story, 1, model=plain.name, adapter_digest=plain.digest),
        )
    assert {result.finish.error.code for result in wrong} == {pb.ERROR_CODE_MODEL_NOT_FOUND}
    assert len(right.tokens) == 1


def test_each_equals_peft_after_a_failover(cluster, worker, adapters, expected, tokenizer, story):
    # Only the engine that resumes is under test, and this one starts faster.
    flags = ["--engine", "transformers", "--device", "cpu", "--cache-gib", 1, *lora_flags(adapters)]
    doomed = cluster.worker(TEXT_MODEL, *flags, python=sys.executable, env=ENVIRONMENT)
    router = cluster.router([worker, doomed])
    body = {"prompt": story, "temperature": 0, "max_tokens": MAX_TOKENS, "stream": True}
    streams = []
    for model in MODELS:
        for _ in range(2):  # one for each worker
            opened = open_request(router, COMPLETIONS, body | {"model": model})
            streams.append(read_events(cluster.enter_context(opened).getresponse()))
    received = [list(islice(stream, 2)) for stream in streams]
    doomed.kill()
    for events, stream in zip(received, streams, strict=True):
        events += stream

    for index, reply in enumerate(expected):
        pair = received[2 * index : 2 * index + 2]
        text = tokenizer.decode(reply, skip_special_tokens=True)
        assert ["".join(deltas_of(events)) for events in pair] == [text] * 2
        assert sorted(events.count(": failover") for events in pair) == [0, 1]
