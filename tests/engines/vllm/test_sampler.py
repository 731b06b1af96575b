"""Allowed ranges in vLLM's GPU sampler, on CPU tensors. This runs in vLLM's environment."""

import ast
import dataclasses
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.profiler import profile

pytest.importorskip("vllm", reason="`make test-vllm` runs this in vLLM's environment")

from vllm import SamplingParams, __version__
from vllm.platforms import current_platform
from vllm.v1.sample.ops import topk_topp_triton
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, loader

from tokenwire_worker.engines.vllm.ranges import ARGUMENT

pytestmark = [pytest.mark.external, pytest.mark.vllm]

VOCAB_SIZE = 166_000
BATCH_SIZE = 16
SPEECH_RANGES = [(151_643, 151_646), (155_761, 163_953)]  # about Spark-TTS's
KERNEL_PARTS = {
    "_NORMAL_CDF_TO_SIGMA_TABLE",
    "_PERCENTILE_TO_STD_TABLE",
    "_update_min_larger_stats",
    "_topk_topp_kernel",
}


def make_processor():
    name = "tokenwire_worker.engines.vllm.ranges:RangeProcessor"
    [processor_type] = loader._load_v2_logitsprocs([name])
    return processor_type(None, None)


def params(ranges):
    return SamplingParams(extra_args={ARGUMENT: ranges} if ranges else None)


def context(slots):
    unused = dict.fromkeys(field.name for field in dataclasses.fields(LogitsContext))
    return LogitsContext(**unused | {"idx_mapping_np": np.array(slots)})


def restrict(logits, ranges_of_rows):
    processor = make_processor()
    for slot, ranges in enumerate(ranges_of_rows):
        processor.add_request(slot, params(ranges))
    return processor.apply(logits, context(range(len(logits))))


def truncate_with_vllm(row, top_k, top_p):
    """Goes through vLLM's own entry point, which picks the kernel of its release and device."""
    logits = row.to(current_platform.device_type).repeat(BATCH_SIZE, 1)
    k = logits.new_full([BATCH_SIZE], top_k, dtype=torch.int32)
    kept = apply_top_k_top_p(logits, k, logits.new_full([BATCH_SIZE], top_p))
    return set(kept[0].isfinite().nonzero()[:, 0].tolist())


@pytest.fixture(scope="module", params=["installed", "interpreted"])
def truncate(request):
    if request.param == "installed":
        return truncate_with_vllm
    if not current_platform.is_cpu() or not __version__.startswith("0.32."):
        pytest.skip("The interpreter stands in for a GPU beside vLLM 0.32's CPU build.")
    return request.getfixturevalue("interpreted_kernel")


@pytest.fixture(scope="module")
def interpreted_kernel(tmp_path_factory):
    """vLLM 0.32's top-k and top-p kernel under Triton's interpreter, with a GPU's block sizes."""
    path = Path(topk_topp_triton.__file__)
    source = "import triton\nimport triton.language as tl\n"
    for node in ast.parse(path.read_text()).body:
        name = node.targets[0].id if isinstance(node, ast.Assign) else getattr(node, "name", None)
        if name in KERNEL_PARTS:
            source += ast.unparse(node) + "\n"
    folder = tmp_path_factory.mktemp("kernel")
    # The interpreter's loop variable is a plain int.
    (folder / "kernel.py").write_text(source.replace("row_id.to(tl.int64)", "row_id"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        patch.syspath_prepend(Path(sys.prefix, "triton"))
        patch.syspath_prepend(folder)
        kernel = importlib.import_module("kernel")

        def truncate(row, top_k, top_p):
            tables = kernel._PERCENTILE_TO_STD_TABLE, kernel._NORMAL_CDF_TO_SIGMA_TABLE
            kernel._topk_topp_kernel[(1,)](
                *(row, len(row), torch.empty_like(row), *map(torch.tensor, tables)),
                *(torch.tensor([top_k], dtype=torch.int32), torch.tensor([top_p]), 1),
                VOCAB_SIZE=len(row),
                MASK_VALUE=-torch.inf,
                BLOCK_SIZE=8192,
                BLOCK_SIZE_TRUNC=4096,
                TOPK_ENABLED=True,
                TOPP_ENABLED=True,
                SPLIT_COVERS_PONLY=False,
            )
            return set(row.isfinite().nonzero()[:, 0].tolist())

        yield truncate


@pytest.mark.parametrize(
    ("ranges", "temperature", "top_k", "top_p"),
    [(SPEECH_RANGES, 0.8, 50, 0.95), ([(0, 5000), (90_000, 91_000)], 0.1, 7, 1.0)],
    ids=["speech", "cold"],
)
def test_top_k_keeps_the_likeliest_allowed_tokens(truncate, ranges, temperature, top_k, top_p):
    logits = 2 * torch.randn(1, VOCAB_SIZE, generator=torch.Generator().manual_seed(0))
    allowed = torch.cat([torch.arange(*each) for each in ranges])
    top = (logits[0, allowed] / temperature).topk(top_k)
    shares = top.values.double().softmax(dim=0)
    expected = allowed[top.indices[shares.cumsum(dim=0) - shares < top_p]]

    kept = truncate(restrict(logits, [ranges])[0] / temperature, top_k, top_p)
    assert len(kept) == len(expected)
    assert kept == set(expected.tolist())


def test_ranges_follow_their_slots():
    processor = make_processor()
    assert processor.add_request(7, params([[1, 3], [4, 5]]))
    assert processor.add_request(3, params([[0, 1]]))
    assert processor.add_request(2, params([[0, 1]]))
    assert not processor.add_request(2, params(None))  # the slot is used again

    possible = processor.apply(torch.zeros(3, 6), context([2, 7, 3])).isfinite()
    assert possible.int().tolist() == [[1, 1, 1, 1, 1, 1], [0, 1, 1, 0, 1, 0], [1, 0, 0, 0, 0, 0]]


def test_a_row_with_no_token_left_keeps_a_distribution():
    logits = torch.tensor([[1, -torch.inf, 3], [1, 2, 3]])
    restricted = restrict(logits, [[(1, 2)]] * 2)
    assert restricted.tolist() == [[1, -torch.inf, 3], [-torch.inf, 2, -torch.inf]]


def test_the_work_grows_with_distinct_masks_not_with_requests_and_never_waits():
    def count_operations(num_requests):
        logits = torch.empty(num_requests, VOCAB_SIZE, device="meta")  # has no value to wait for
        with profile() as profiler:
            restrict(logits, [SPEECH_RANGES, None] * (num_requests // 2))
        return len(profiler.events())

    count_operations(2)  # makes the mask
    assert count_operations(200) == count_operations(4) > 0
