"""A model's images give its own logits, or the trial at start-up leaves it with text."""

import pytest

from tests.engines.client import request
from tests.engines.tiny_models import Run, load, write_gemma_with_vision
from tests.engines.tiny_vision_models import (
    CONFIGS,
    answer,
    find_logprob_errors,
    image_mark,
    make_prompts,
    seeing_model,
)
from tests.support.vision import picture
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.transformers import image_encoder
from tokenwire_worker.engines.transformers.image_encoder import ImageEncoder
from tokenwire_worker.engines.transformers.prompt_images import PromptImages
from tokenwire_worker.images.cache import SizedCache

pytestmark = pytest.mark.transformers


@pytest.fixture
def encoded(monkeypatch):
    """The inputs of each encoder pass."""
    calls, encode = [], ImageEncoder.encode
    monkeypatch.setattr(
        ImageEncoder, "encode", lambda self, inputs: calls.append(inputs) or encode(self, inputs)
    )
    return calls


@pytest.mark.parametrize("model_type", CONFIGS)
async def test_a_batch_has_the_models_own_logits_cold_and_warm(tmp_path, encoded, model_type):
    with seeing_model(tmp_path, model_type) as reference:
        engine = load(tmp_path, cache_gib=0.01)
    stray = reference.processor.tokenizer.decode(engine._runner.vision._encoder.feature_token)
    prompts = [(f"Stray {stray}. " * 30, []), *make_prompts(model_type)]
    encoded.clear()

    cold = await answer(engine, reference, prompts, logprobs=5)
    warm = await answer(engine, reference, prompts, logprobs=5)

    assert max(find_logprob_errors(reference, prompts * 2, cold + warm)) < 1e-4
    assert cold[1][-1].logprobs != cold[2][-1].logprobs
    assert all(steps[0].prefill.cached_tokens for steps in warm)
    assert len(encoded) == 5


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("model_type", CONFIGS)
async def test_a_model_sees_in_half_precision(tmp_path, model_type, dtype):
    with seeing_model(tmp_path, model_type) as reference:
        engine = load(tmp_path, cache_gib=0.01, dtype=dtype)
    prompts = make_prompts(model_type)[:2]
    outputs = await answer(engine, reference, prompts, 3, logprobs=5)
    assert max(find_logprob_errors(reference, prompts, outputs)) < 0.15


FAULTS = {
    "qwen2_5_vl": (ImageEncoder, "has_position_axes", False),
    "qwen3_vl": (image_encoder, "_shape_like", lambda sample, rows: [rows * 0]),
    "mistral3": (ImageEncoder, "encode", lambda self, inputs: 1 / 0),
    "gemma3": (PromptImages, "find_chunk_end", lambda self, end: end),
}


@pytest.mark.parametrize("model_type", FAULTS)
async def test_a_model_that_would_see_wrongly_serves_its_text(
    tmp_path, monkeypatch, caplog, model_type
):
    monkeypatch.setattr(*FAULTS[model_type])
    with seeing_model(tmp_path, model_type) as reference:
        engine = load(tmp_path, cache_gib=0.01)
    assert pb.FEATURE_IMAGES not in engine.model.features
    cause = "The model failed" if model_type == "mistral3" else "its answers change"
    assert f"Serving text only, since a trial image failed: {cause}" in caplog.text
    async with Run(engine) as run:
        outputs = await run.finish(request(reference.encode("Hello"), logprobs=5))
    assert max(find_logprob_errors(reference, [("Hello", [])], outputs)) < 1e-4


def test_a_model_without_a_processor_serves_its_text(tmp_path, caplog):
    engine = load(write_gemma_with_vision(tmp_path), cache_gib=0.01)
    assert pb.FEATURE_IMAGES not in engine.model.features and "Serving text only" in caplog.text


async def test_images_that_the_caches_have_dropped_are_made_again(tmp_path, monkeypatch):
    with seeing_model(tmp_path, "qwen3_vl") as reference:
        engine = load(tmp_path, cache_gib=0.01)
    monkeypatch.setattr(SizedCache, "put", lambda *_: None)
    prompts = make_prompts("qwen3_vl")
    outputs = await answer(engine, reference, prompts, logprobs=5)
    assert max(find_logprob_errors(reference, prompts, outputs)) < 1e-4


async def test_an_encoder_that_fails_ends_only_that_request(tmp_path, monkeypatch):
    def run_out(*_):
        raise MemoryError("out of memory")

    with seeing_model(tmp_path, "mistral3") as reference:
        engine = load(tmp_path, cache_gib=0.01)
    monkeypatch.setattr(ImageEncoder, "encode", run_out)
    failed, served = await answer(engine, reference, make_prompts("mistral3")[-2:])
    assert failed[-1].error.message == "The model failed on an image: out of memory"
    assert served[-1].finish_reason == pb.FINISH_REASON_LENGTH


async def test_an_image_of_too_many_tokens_is_scaled_down(tmp_path):
    with seeing_model(tmp_path, "qwen3_vl") as reference:
        engine = load(tmp_path, cache_gib=0.01)
    data = picture("red", (800, 800))
    assert reference.process(image_mark("qwen3_vl"), [data])["input_ids"].numel() > 10_000
    [measured] = await engine.images.measure([pb.Image(data=data)], "")
    assert 3000 < measured.num_tokens <= 4096
