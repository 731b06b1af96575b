"""A model is answered exactly, or refused in one line."""

import json
import random

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.engines.client import request
from tests.engines.reference import Reference
from tests.engines.tiny_models import VOCAB_SIZE, Run, load, write_gemma_with_vision, write_model
from tests.support.processes import text_model_folder
from tests.support.spark import spark_checkpoint
from tokenwire_common.commands import StartupError
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines import load_engine
from tokenwire_worker.engines.base import EngineSettings
from tokenwire_worker.engines.transformers.loading import choose_dtype

pytestmark = pytest.mark.transformers

MIXED_LAYERS = ["sliding_attention", "full_attention"]
SHAPES = {
    "llama": ("llama", {}),
    "qwen2": ("qwen2", {}),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "sliding window": ("mistral", {"sliding_window": 20}),
    "mixed windows": (
        "gemma3_text",
        {"sliding_window": 20, "layer_types": MIXED_LAYERS, "head_dim": 8},
    ),
    "experts": ("mixtral", {"num_local_experts": 4}),
    "biased head": ("phi", {}),
}


@pytest.mark.parametrize(("model_type", "config"), SHAPES.values(), ids=SHAPES)
async def test_a_batch_equals_generate(tmp_path, model_type, config):
    folder = write_model(tmp_path, model_type, **config)
    text = random.Random(0).choices(range(VOCAB_SIZE), k=700)
    prompts = [text[-1:], text[5:20], text[9:31], text[:300], text[:330], text[100:]]
    reference = Reference(folder)

    async with Run(load(folder)) as run:
        outputs = await run.tokens(*(request(prompt, 24) for prompt in prompts))
        [held] = await run.tokens(request(prompts[1], ranges=[(10, 90), (200, VOCAB_SIZE)]))

    assert outputs == [reference.generate(prompt, 24) for prompt in prompts]
    assert len({tuple(output) for output in outputs}) == len(prompts)
    assert held == reference.generate(prompts[1], suppress_tokens=[*range(10), *range(90, 200)])


@pytest.mark.parametrize(
    ("model_type", "config", "message"),
    [
        ("bloom", {}, "BloomForCausalLM: its attention cannot be replaced"),
        ("gemma2", {"head_dim": 8}, "Gemma2ForCausalLM: its attention uses softcap"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "Lfm2ForCausalLM: it has conv"),
        ("llama", {"is_causal": False}, "LlamaForCausalLM: its answers change"),
    ],
)
def test_a_model_that_cannot_be_batched_is_refused_by_name(tmp_path, model_type, config, message):
    with pytest.raises(StartupError, match=f"cannot batch {message}"):
        load(write_model(tmp_path, model_type, **config))


async def test_sizes_that_a_config_leaves_to_its_class_are_found(tmp_path):
    engine = load(write_gemma_with_vision(tmp_path), cache_gib=0.2)
    assert (engine.model.vocab_size, engine.model.context_length) == (262_208, 131_072)
    prompts = [[200_000, 5, 6], list(range(40))]
    async with Run(engine) as run:
        outputs = await run.tokens(*map(request, prompts))
    assert outputs == list(map(Reference(tmp_path).generate, prompts))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
async def test_a_model_runs_in_the_precision_asked_for(tmp_path, caplog, dtype):
    caplog.set_level("INFO")
    async with Run(load(write_model(tmp_path), dtype=dtype)) as run:
        [tokens] = await run.tokens(request([1, 2], temperature=1, top_p=0.9))
    assert f"in torch.{dtype}" in caplog.text and len(tokens) == 8


def test_a_gpu_without_bfloat16_runs_what_would_overflow_in_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    folders = [spark_checkpoint(), write_gemma_with_vision(tmp_path), text_model_folder()]
    chosen = [choose_dtype(Checkpoint(str(each)), torch.device("cuda"), "auto") for each in folders]
    assert chosen == ["float32", "float32", "float16"]


def test_cudnn_attention_is_off_since_it_plans_anew_for_each_shape(tmp_path):
    torch.backends.cuda.enable_cudnn_sdp(True)
    load(write_model(tmp_path))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_the_context_ends_where_longrope_would_let_requests_affect_each_other(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    write_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=128)
    assert load(tmp_path).model.context_length == 128


def test_auto_says_which_engine_it_took(tmp_path, caplog):
    caplog.set_level("INFO")
    engine = load_engine(
        Checkpoint(str(write_model(tmp_path))), EngineSettings("auto", device="cpu")
    )
    assert engine.model.engine == "transformers"
    assert "with the transformers engine" in caplog.text


def test_vllms_arguments_are_not_silently_dropped(tmp_path):
    with pytest.raises(StartupError, match="is for vLLM"):
        load(write_model(tmp_path), vllm_arguments=["--dtype", "half"])


def drop_a_tensor(weights):
    tensors = load_file(weights)
    del tensors["model.norm.weight"]
    save_file(tensors, weights.with_suffix(".new"))
    weights.with_suffix(".new").replace(weights)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: weights.unlink(), "has no weights"),
        (lambda weights: weights.write_bytes(weights.read_bytes()[:5000]), "Cannot load the model"),
        (drop_a_tensor, "lack model.norm.weight"),
    ],
    ids=["missing", "truncated", "incomplete"],
)
def test_damaged_weights_are_one_clear_line(tmp_path, damage, message):
    damage(write_model(tmp_path) / "model.safetensors")
    with pytest.raises(StartupError, match=message) as caught:
        load(tmp_path)
    assert "\n" not in caught.value.message


def test_a_models_own_code_runs_only_if_asked_for(tmp_path, monkeypatch):
    folder = write_model(tmp_path / "model")
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    mark = tmp_path / "ran"
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(mark)!r}, 'w').close()\n"
        "class Config(LlamaConfig): model_type = 'own'\n"
        "class Model(LlamaForCausalLM): config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )

    with pytest.raises(StartupError, match="--trust-remote-code"):
        load(folder)
    assert not mark.exists()
    load(folder, trust_remote_code=True)
    assert mark.exists()
