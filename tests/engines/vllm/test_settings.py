"""What vLLM makes of a worker's flags, short of starting. This runs in vLLM's environment."""

import inspect
import json
import re
import shutil
import signal
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("vllm", reason="`make test-vllm` runs this in vLLM's environment")

from safetensors.torch import save
from vllm import AsyncEngineArgs, AsyncLLMEngine
from vllm.engine import arg_utils
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.worker.utils import request_memory

from tests.engines.tiny_models import write_model
from tests.support.adapters import stub_adapter
from tests.support.processes import text_model_folder
from tokenwire_common.commands import StartupError
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import GIB, EngineSettings
from tokenwire_worker.engines.vllm.arguments import REFUSED_ARGUMENTS, parse_arguments
from tokenwire_worker.engines.vllm.launch import configure, find_features, find_sizes, launch

pytestmark = [pytest.mark.external, pytest.mark.vllm]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Laid out as Spark-TTS is. Its LLM folder by itself is a text model."""
    folder = tmp_path_factory.mktemp("spark")
    write_model(folder / "LLM")
    shutil.copyfile(text_model_folder() / "tokenizer.json", folder / "LLM" / "tokenizer.json")
    return folder


def config_of(folder, arguments="", **settings):
    settings = EngineSettings("vllm", vllm_arguments=arguments.split(), **settings)
    checkpoint = Checkpoint(str(folder))
    return configure(checkpoint, parse_arguments(checkpoint, settings))


def features_of(config):
    tokenizer = cached_tokenizer_from_config(config.model_config)
    return set(find_features(SimpleNamespace(vllm_config=config, tokenizer=tokenizer)))


def test_batch_limits_are_those_of_vllm_serve_on_an_h100(folder, monkeypatch):
    h100 = SimpleNamespace(
        get_device_total_memory=lambda: 80 * GIB,
        get_device_name=lambda: "NVIDIA H100",
        is_device_capability=lambda capability: capability == (9, 0),
        is_cpu=lambda: False,
        is_tpu=lambda: False,
    )
    with monkeypatch.context() as patch:
        patch.setattr(arg_utils, "current_platform", h100)
        limits = AsyncEngineArgs.get_batch_defaults(world_size=1)
    monkeypatch.setattr(AsyncEngineArgs, "get_batch_defaults", lambda *_: limits)

    scheduler = config_of(folder).scheduler_config
    assert (scheduler.max_num_seqs, scheduler.max_num_batched_tokens) == (1024, 8192)


def test_precision_is_vllms_choice_unless_the_model_or_a_flag_needs_another(folder, monkeypatch):
    def dtypes():
        return [config_of(each).model_config.dtype for each in (folder / "LLM", folder)]

    assert dtypes() == [torch.bfloat16] * 2
    t4 = [torch.float16, torch.float32]
    monkeypatch.setattr(type(current_platform), "supported_dtypes", t4)
    assert dtypes() == [torch.float16, torch.float32]
    assert config_of(folder, dtype="float16").model_config.dtype == torch.float16
    assert config_of(folder, "--dtype half", dtype="float32").model_config.dtype == torch.float16


def test_a_cache_of_a_given_size_fits_a_gpu_that_others_use(folder):
    gpu = SimpleNamespace(total_memory=80 * GIB, free_memory=8 * GIB, device_="cuda:0")
    cache = config_of(folder, cache_gib=2).cache_config
    assert request_memory(gpu, cache) < gpu.free_memory and cache.kv_cache_memory_bytes == 2 * GIB
    with pytest.raises(ValueError, match="less than desired"):
        request_memory(gpu, config_of(folder).cache_config)


def test_sizes_that_a_config_leaves_to_its_class_are_found(folder, tmp_path):
    model = shutil.copytree(folder / "LLM", tmp_path / "bare")
    saved = json.loads((model / "config.json").read_text())
    del saved["vocab_size"], saved["max_position_embeddings"]
    (model / "config.json").write_text(json.dumps(saved))
    assert find_sizes(config_of(model)) == (2048, 32_000)


def test_a_setting_that_vllm_refuses_is_explained(folder):
    with pytest.raises(StartupError, match=r"max_model_len \(5000\) is greater"):
        config_of(folder, "--max-model-len 5000")


def test_a_grammar_holds_from_the_first_token_though_a_reasoning_parser_is_named(folder):
    settings = EngineSettings("vllm", vllm_arguments=["--reasoning-parser", "deepseek_r1"])
    config = parse_arguments(Checkpoint(str(folder)), settings).create_structured_outputs_config()
    assert config.reasoning_parser == "deepseek_r1" and config.enable_in_reasoning


def test_a_share_of_the_gpu_that_follows_the_dashes_is_kept_beside_a_cache_size(folder):
    config = config_of(folder, "--gpu-memory-utilization 0.5", cache_gib=2)
    assert config.cache_config.gpu_memory_utilization == 0.5


@pytest.mark.parametrize(
    ("is_gpu", "count", "arguments", "slots"),
    [
        (True, 2, "", (2, 2)),
        (True, 20, "", (16, 20)),
        (True, 20, "--max-loras 4", (4, 20)),
        (False, 20, "--max-loras 4", (21, 21)),
    ],
)
def test_all_adapters_stay_loaded(folder, tmp_path, monkeypatch, is_gpu, count, arguments, slots):
    platform = SimpleNamespace(is_cuda_alike=lambda: is_gpu)
    monkeypatch.setattr("tokenwire_worker.engines.vllm.adapters.current_platform", platform)
    checkpoint = Checkpoint(str(folder))
    weights = save({"base_model.model.layers.0.fc1.lora_A.weight": torch.zeros(1)})
    for rank in range(1, count + 1):
        adapter = stub_adapter(tmp_path / str(rank), weights, r=rank)
        checkpoint.add_adapter(f"rank-{rank}", str(adapter))
    given = parse_arguments(checkpoint, EngineSettings("vllm", vllm_arguments=arguments.split()))
    assert (given.max_loras, given.max_cpu_loras) == slots
    assert given.max_lora_rank == (8 if count == 2 else 32)
    assert "fc1" in given.lora_target_modules and "lm_head" not in given.lora_target_modules


def test_request_logging_reaches_the_engine(folder, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(AsyncLLMEngine, "from_vllm_config", lambda _, **options: options)
    settings = EngineSettings("vllm", vllm_arguments=["--enable-log-requests"])
    assert launch(Checkpoint(str(folder)), settings, print)["enable_log_requests"]


def test_each_argument_that_vllms_config_does_not_read_is_passed_on_or_refused():
    """Catches an argument of a new release that only `vllm serve` acts on."""
    read = set(re.findall(r"self\.(\w+)", inspect.getsource(arg_utils)))
    flags = vars(AsyncEngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args([]))
    passed_on = {"enable_log_requests", "disable_log_stats"}
    assert flags.keys() - read - passed_on - REFUSED_ARGUMENTS.keys() == set()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--revision v1", "--revision before"),
        ("--code-revision v1", "--revision before"),
        ("--tokenizer-revision v1", "--revision before"),
        ("--model org/other", "--model before"),
        ("--tokenizer org/other", "--model"),
        ("--download-dir /models", "HF_HUB_CACHE"),
        ("--hf-token secret", "HF_TOKEN"),
        ("--ignore-patterns *.bin", "fetches"),
        ("--served-model-name other", "--served-name"),
        ("--generation-config vllm", "generation_config.json"),
        ('--override-generation-config {"temperature":0.5}', "generation_config.json"),
        ("--aggregate-engine-logging", "--metrics-port"),
        ("--data-parallel-multi-port-external-lb", "each rank"),
        ('--structured-outputs-config {"backend":"xgrammar"}', "llguidance"),
        (
            '--structured-outputs-config {"backend":"guidance","disable_any_whitespace":true}',
            "Lark",
        ),
        ("--headless", "vllm serve --headless"),
        ("--node-rank 1 --nnodes 2", "vllm serve --headless"),
        ("--max-cpu-loras 1", "stays loaded"),
        ("--lora-target-modules o_proj", "applied whole"),
        ("--no-such-flag", "unrecognized arguments"),
    ],
)
def test_an_argument_that_could_not_work_is_refused_by_name(folder, arguments, advice):
    with pytest.raises(StartupError, match=advice) as caught:
        config_of(folder, arguments)
    assert arguments.split()[0] in caught.value.message and "secret" not in caught.value.message


@pytest.mark.parametrize(
    "arguments",
    ["--nnodes 2 --tensor-parallel-size 2", "--data-parallel-size 2 --data-parallel-size-local 1"],
)
def test_with_followers_no_processor_is_used_that_they_lack(folder, arguments):
    config = config_of(folder, arguments)
    assert not config.model_config.logits_processors
    assert pb.FEATURE_ALLOWED_RANGES not in features_of(config)


def test_a_mistral_folder_with_both_formats_is_read_as_the_router_reads_it(folder, tmp_path):
    model = shutil.copytree(folder / "LLM", tmp_path / "mistral")
    for name in "consolidated.safetensors", "tokenizer.model.v3", "params.json":
        (model / name).write_text(json.dumps("not for us"))

    config = config_of(model)
    assert config.load_config.load_format == "hf"
    assert pb.FEATURE_GRAMMAR in features_of(config)


def test_grammars_are_not_offered_without_a_tokenizer(folder):
    assert pb.FEATURE_GRAMMAR not in features_of(config_of(folder, "--skip-tokenizer-init"))
