"""An adapter, as peft saves it, is applied exactly or refused in one line."""

import random

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.engines.client import request
from tests.engines.reference import Reference
from tests.engines.tiny_models import VOCAB_SIZE, Run, load, write_gemma_with_vision, write_model
from tests.engines.whisper_models import write_whisper
from tests.support.adapters import stub_adapter, write_adapter
from tokenwire_common.commands import StartupError
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines import load_engine
from tokenwire_worker.engines.base import EngineSettings

pytestmark = [pytest.mark.transformers, pytest.mark.filterwarnings("ignore::UserWarning:peft")]

PATTERNS = {"rank_pattern": {"k_proj": 3, r"1\.mlp\..*": 12}, "alpha_pattern": {"o_proj": 30}}
ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
KINDS = {
    "rslora with patterns": ("llama", {"use_rslora": True, **PATTERNS}),
    "one layer, in bfloat16": (
        "qwen2",
        {**ATTENTION, "layers_to_transform": [0], "dtype": torch.bfloat16},
    ),
    "a .bin file": ("qwen3", {"safe_serialization": False, "lora_dropout": 0.5}),
    "fused projections": ("phi3", {"init_lora_weights": "gaussian", "task_type": "CAUSAL_LM"}),
    "interleaved projections": ("gpt_neox", {}),
    "Conv1D": ("gpt2", {}),
    "attention beside experts": ("mixtral", ATTENTION),
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("base"))


@pytest.mark.parametrize(("model_type", "config"), KINDS.values(), ids=KINDS)
async def test_a_mixed_batch_equals_peft(tmp_path, model_type, config):
    base = write_model(tmp_path / "base", model_type)
    adapters = {n: write_adapter(base, tmp_path / n, ord(n), std=0.2, **config) for n in "ab"}
    text = random.Random(0).choices(range(VOCAB_SIZE), k=300)
    prompts = [text[-1:], text[:40], text]
    references = {name: Reference(base, adapters.get(name)) for name in ("a", "", "b")}

    async with Run(load(base, adapters)) as run:
        outputs = await run.tokens(*(request(p, model=n) for p in prompts for n in references))

    assert outputs == [each.generate(prompt) for prompt in prompts for each in references.values()]
    assert len(set(map(tuple, outputs[-3:]))) == 3


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"use_dora": True}, "not plain LoRA.*use_dora: true"),
        ({"modules_to_save": ["lm_head"]}, "not plain LoRA.*modules_to_save"),
        ({"lora_bias": True}, "not plain LoRA.*lora_bias"),
        ({"bias": "all"}, 'not plain LoRA.*bias: "all"'),
        ({"init_lora_weights": "pissa"}, 'not plain LoRA.*"pissa"'),
        ({"trainable_token_indices": [1]}, "not plain LoRA.*trainable_token_indices"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens.*not LoRA on a linear layer"),
        ({"target_modules": ["q_proj", "lm_head"]}, "lm_head"),
    ],
)
def test_more_than_plain_lora_is_refused(base, tmp_path, config, reason):
    with pytest.raises(StartupError, match=f"adapter 'x': .*{reason}.*merge_and_unload"):
        load(base, {"x": write_adapter(base, tmp_path, 0, **config)})


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ({"num_hidden_layers": 3}, "no layer model.layers.2"),
        ({"hidden_size": 16}, r"has the shape \(\d+, \d+\), not"),
    ],
)
def test_an_adapter_of_another_model_is_refused(base, tmp_path, sizes, reason):
    adapter = write_adapter(write_model(tmp_path / "other", **sizes), tmp_path / "adapter", 0)
    with pytest.raises(StartupError, match=f"{reason}.*another model"):
        load(base, {"x": adapter})


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda weights: weights.pop(min(weights)), "lacks lora_A"),
        (lambda weights: weights[min(weights)].fill_(torch.nan), "holds NaN"),
        (dict.clear, "holds no weights"),
    ],
)
def test_damaged_weights_are_refused(base, tmp_path, damage, reason):
    path = write_adapter(base, tmp_path, 0) / "adapter_model.safetensors"
    weights = {key: tensor.clone() for key, tensor in load_file(path).items()}
    damage(weights)
    save_file(weights, path)
    with pytest.raises(StartupError, match=reason):
        load(base, {"x": tmp_path})


def test_a_file_that_is_no_weights_is_refused(base, tmp_path):
    with pytest.raises(StartupError, match=r"adapter_model\.safetensors cannot be read"):
        load(base, {"x": stub_adapter(tmp_path)})


def test_files_that_change_during_the_start_are_refused(base, tmp_path):
    checkpoint = Checkpoint(str(base))
    checkpoint.add_adapter("x", str(write_adapter(base, tmp_path, 0)))
    write_adapter(base, tmp_path, 1)
    with pytest.raises(StartupError, match="changed while the worker was starting"):
        load_engine(checkpoint, EngineSettings("transformers", device="cpu"))


async def test_a_model_that_sees_takes_an_adapter_of_its_decoder_alone(tmp_path):
    base = write_gemma_with_vision(tmp_path / "base")
    with pytest.raises(StartupError, match=r"it changes model\.vision_tower"):
        load(base, {"x": write_adapter(base, tmp_path / "all", 0, **ATTENTION)}, cache_gib=0.01)

    decoder = r".*language_model.*_proj"
    adapter = write_adapter(base, tmp_path / "text", 0, std=1, target_modules=decoder)
    async with Run(load(base, {"x": adapter}, cache_gib=0.01)) as run:
        plain, adapted = await run.tokens(request([5, 6, 7]), request([5, 6, 7], model="x"))
    assert plain != adapted == Reference(base, adapter).generate([5, 6, 7])


def test_whisper_takes_none(tmp_path):
    with pytest.raises(StartupError, match="Whisper takes no adapters"):
        load(write_whisper(tmp_path / "base"), {"x": stub_adapter(tmp_path / "x")})
