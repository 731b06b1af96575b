"""A resumed request's penalties in both of vLLM's runners. This runs in vLLM's environment."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.profiler import profile

pytest.importorskip("vllm", reason="`make test-vllm` runs this in vLLM's environment")

from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, loader

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.vllm.translation import to_sampling_params

pytestmark = [pytest.mark.external, pytest.mark.vllm]

MODEL = pb.Model(vocab_size=8, features=[pb.FEATURE_ALLOWED_RANGES])
PROMPT = [7, 1]


def params(resumed_ids, model=MODEL, **sampling):
    request = pb.GenerateRequest(
        prompt_ids=PROMPT, resumed_ids=resumed_ids, max_tokens=99, sampling=sampling
    )
    return to_sampling_params(request, model)


def penalties_of(output_ids, presence, frequency):
    counts = torch.bincount(torch.tensor(output_ids), minlength=MODEL.vocab_size)
    return presence * (counts > 0) + frequency * counts


def gpu_processor(all_token_ids):
    name = "tokenwire_worker.engines.vllm.penalties:PenaltyProcessor"
    [processor_type] = loader._load_v2_logitsprocs([name])
    return processor_type(None, SimpleNamespace(all_token_ids=SimpleNamespace(gpu=all_token_ids)))


def context(slots, lengths):
    unused = dict.fromkeys(field.name for field in dataclasses.fields(LogitsContext))
    used = {"idx_mapping_np": np.array(slots), "seq_lens_upper_bound_np": np.array(lengths)}
    return LogitsContext(**unused | used)


def test_the_gpus_runner_counts_resumed_and_new_tokens_together():
    outputs = [[1, 2, 2, 1, 3, 2], [4, 4], [5, 5], [6, 6]]
    stale = [[*PROMPT, *output, 0, 0, 0, 0][:8] for output in outputs]
    processor = gpu_processor(torch.tensor(stale, dtype=torch.int32))
    assert processor.add_request(0, params([1, 2, 2], presence_penalty=1, frequency_penalty=0.25))
    assert processor.add_request(1, params([4, 4], frequency_penalty=-0.5))
    assert processor.add_request(2, params([5], presence_penalty=1))
    assert not processor.add_request(2, params([], presence_penalty=1))  # the slot is used again
    assert processor.add_request(3, params([6, 6], presence_penalty=1))  # and is still in prefill

    logits = processor.apply(torch.zeros(4, 8), context([3, 1, 2, 0], [1, 4, 4, 8]))
    assert not logits[[0, 2]].any()
    assert logits[1].equal(-penalties_of(outputs[1], 0, -0.5))
    assert logits[3].equal(-penalties_of(outputs[0], 1, 0.25))


def test_the_work_on_a_gpu_does_not_grow_with_the_requests_and_never_waits():
    def count_operations(num_requests):
        processor = gpu_processor(torch.empty(num_requests, 99, dtype=torch.int32, device="meta"))
        for slot in range(num_requests):
            processor.add_request(slot, params([1], presence_penalty=1))
        logits = torch.empty(num_requests, 8, device="meta")  # has no value to wait for
        with profile() as profiler:
            processor.apply(logits, context(range(num_requests), [50] * num_requests))
        return len(profiler.events())

    count_operations(2)
    assert count_operations(200) == count_operations(4) > 0


def test_the_older_runner_applies_them_as_if_after_the_repetition_penalty():
    v1 = pytest.importorskip("vllm.v1.sample.logits_processor", reason="It went after vLLM 0.32")
    from tokenwire_worker.engines.vllm.processors_v1 import PenaltyProcessorV1

    def repeat(row):
        is_seen = penalties_of([*PROMPT, 1, 2, 2, 3], 1, 0) > 0
        return torch.where(is_seen, torch.where(row > 0, row / 2, row * 2), row)

    processor, new_ids = PenaltyProcessorV1(None, None, False), []
    given = params([1, 2, 2], presence_penalty=1, frequency_penalty=0.25, repetition_penalty=2)
    processor.update_state(v1.BatchUpdate(2, [], [(1, given, [*PROMPT, 1, 2, 2], new_ids)], []))
    new_ids += [2, 3]
    before = torch.tensor([1.0, 8, 1, -1, 1, 1, 1, 1])
    logits = processor.apply(before.repeat(2, 2)[:, :8])  # as a padded vocabulary leaves them
    assert logits[0].equal(before)
    assert repeat(logits[1]).equal(repeat(before) - penalties_of([1, 2, 2, 2, 3], 1, 0.25))


def test_vllm_applies_them_itself_only_where_ours_do_not():
    assert params([1], presence_penalty=1).presence_penalty == 0
    assert params([], presence_penalty=1).presence_penalty == 1
    assert params([1], pb.Model(vocab_size=8), presence_penalty=1).presence_penalty == 1
