"""What a worker reads of an adapter before any engine does."""

import json
import logging

import pytest
from click.testing import CliRunner

from tests.support.adapters import stub_adapter
from tests.support.processes import text_model_folder
from tokenwire_common.commands import StartupError
from tokenwire_worker.adapters import CONFIG_FILE, read_adapter
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.cli import worker


def digest_of(folder, *weights, **config):
    return read_adapter("x", str(stub_adapter(folder, *weights, **config))).digest


def test_a_digest_follows_the_weights_and_scales_alone(tmp_path):
    plain = digest_of(tmp_path, target_modules=["q_proj", "v_proj"])
    resaved = {"target_modules": ["v_proj", "q_proj"], "rank_pattern": {}, "lora_alpha": 16.0}
    assert digest_of(tmp_path / "LLM", use_rslora=False, next_years_option=None, **resaved) == plain

    changes = [{"lora_alpha": 8}, {"use_rslora": True}, {"alpha_pattern": {"q_proj": 1}}]
    others = [digest_of(tmp_path / "b", **change) for change in changes]
    assert len({plain, digest_of(tmp_path / "b", b"retrained"), *others}) == 5


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"peft_type": "IA3"}, 'peft_type: "IA3"'),
        ({"next_years_option": {"on": 1}}, "not plain LoRA.*next_years_option"),
        ({"r": 0}, r"\$\.r"),
        ({"rank_pattern": {"q_proj(": 4}}, "cannot be read"),
    ],
)
def test_a_config_that_is_not_understood_is_refused(tmp_path, config, reason):
    with pytest.raises(StartupError, match=f"Cannot serve the adapter 'x': .*{reason}"):
        digest_of(tmp_path, **config)


@pytest.mark.parametrize("name", [CONFIG_FILE, "adapter_model.safetensors"])
def test_a_missing_file_is_named(tmp_path, name):
    (stub_adapter(tmp_path) / name).unlink()
    with pytest.raises(StartupError, match=name):
        read_adapter("x", str(tmp_path))


@pytest.mark.parametrize(
    ("values", "reason"),
    [(["./sql"], "is not NAME=FOLDER"), (["a=one", "a=two"], "Two adapters are named 'a'")],
)
def test_a_bad_flag_is_a_usage_error(values, reason):
    result = CliRunner().invoke(worker, ["--model=.", *(f"--lora={value}" for value in values)])
    assert result.exit_code == 2 and reason in result.output


def test_an_adapter_cannot_take_a_name_of_its_base(tmp_path):
    checkpoint = Checkpoint(str(text_model_folder()), ["base", "alias"])
    with pytest.raises(StartupError, match="a name of the model itself"):
        checkpoint.add_adapter("alias", str(stub_adapter(tmp_path)))


@pytest.mark.parametrize("change", ["", "{{ bos_token }}"])
def test_a_chat_template_of_its_own_is_pointed_out(tmp_path, caplog, change):
    config = json.loads((text_model_folder() / "tokenizer_config.json").read_text())
    (stub_adapter(tmp_path) / "chat_template.jinja").write_text(change + config["chat_template"])
    with caplog.at_level(logging.WARNING):
        Checkpoint(str(text_model_folder())).add_adapter("x", str(tmp_path))
    assert ("--chat-template" in caplog.text) == bool(change)
