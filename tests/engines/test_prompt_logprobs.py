"""The log probabilities of a prompt's own tokens, against transformers' for the whole prompt."""

import pytest
import torch

from tests.engines.client import request
from tokenwire_protos.v1 import worker_pb2 as pb


def assert_scored(result, reference, prompt_ids, num_top):
    (scores,) = result.prompt_logprobs
    expected = reference.logprobs(prompt_ids[:1], prompt_ids[1:])[:-1]
    own = expected.gather(1, torch.tensor(prompt_ids[1:])[:, None])
    assert scores.logprobs[:] == pytest.approx(own.flatten().tolist(), abs=1e-3)
    ranks = torch.tensor(scores.ranks[:])
    assert (ranks > (expected > own + 1e-3).sum(dim=1)).all()
    assert (ranks <= (expected > own - 1e-3).sum(dim=1)).all()
    best = pytest.approx(expected.topk(num_top).values.flatten().tolist(), abs=1e-3)
    top_ids = torch.tensor(scores.top_ids[:], dtype=torch.long).view(len(own), num_top)
    assert scores.top_logprobs[:] == best
    assert expected.gather(1, top_ids).flatten().tolist() == best


def test_prompts_are_scored_in_one_batch_with_others(client, reference, story, chat):
    question = chat("What is the capital of France?")
    first, second, lone, plain = client.run(
        request(story, 3, prompt_logprobs=5, logprobs=2),
        request(question, 1, prompt_logprobs=0, ranges=[(100, 200)]),
        request(story[:1], 1, prompt_logprobs=1),
        request(story, 3),
    )
    assert_scored(first, reference, story, 5)
    assert_scored(second, reference, question, 0)
    assert lone.prompt_logprobs == [pb.PromptLogprobs()] and plain.prompt_logprobs == []
    assert first.tokens == plain.tokens
    assert [len(each.top_ids) for each in first.logprobs] == [2, 2, 2]


@pytest.mark.slow
def test_a_cached_prompt_of_several_steps_is_scored_whole(client, reference, tokenizer):
    prompt_ids = tokenizer.encode(" ".join(f"Item {n * n} is here." for n in range(40)))
    assert len(prompt_ids) > 256
    client.run(request(prompt_ids, 1))
    (result,) = client.run(request(prompt_ids, 1, prompt_logprobs=2))
    assert_scored(result, reference, prompt_ids, 2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"prompt_logprobs": 21}, "at most 20"), ({"resumed_ids": [5]}, "with resumed_ids")],
)
def test_what_cannot_be_scored_is_refused(client, story, settings, cause):
    (result,) = client.run(request(story, **{"prompt_logprobs": 0} | settings))
    assert cause in result.finish.error.message
