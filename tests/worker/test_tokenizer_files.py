"""Every layout of a tokenizer and its templates reaches the router in one that it reads."""

import base64
import json

import pytest

from tests.support.chat_models import TOOLS
from tests.support.families import ASK, WRITINGS
from tests.support.text import metaspace_tokenizer, write_model
from tokenwire_common.commands import StartupError
from tokenwire_router.text.conversation import Conversation
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_worker.tokenizer_files import read_tokenizer_files, with_overrides

PLAIN = "plain {{ messages[0].content }}"


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path, metaspace_tokenizer(), None)


def template_of(files, tool_format="auto"):
    return ModelTokenizer(files, tool_format).chat_template


def test_a_processors_template_is_used_if_there_is_no_other(folder):
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": PLAIN}))
    assert template_of(read_tokenizer_files(folder, False)).render(Conversation(ASK)) == "plain Hi"

    (folder / "chat_template.jinja").write_text("own")
    assert template_of(read_tokenizer_files(folder, False)).render(Conversation(ASK)) == "own"


def test_a_template_for_tools_is_used_when_there_are_tools(folder):
    (folder / "chat_template.jinja").write_text(PLAIN)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(WRITINGS["kimi"].template)
    template = template_of(read_tokenizer_files(folder, False))

    assert template.dialect_name == "kimi"
    assert template.render(Conversation(ASK)) == "plain Hi"
    assert "get_weather" in template.render(Conversation(ASK, TOOLS))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_flag_replaces_every_template(folder, encoding):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(WRITINGS["kimi"].template)
    (folder / "mine.txt").write_text(WRITINGS["gemma4"].template, encoding)
    files = with_overrides(read_tokenizer_files(folder, False), folder / "mine.txt", None)

    assert template_of(files).dialect_name == "gemma4"
    assert template_of(files).render(Conversation(ASK)).startswith("<|im_start|>user")


@pytest.mark.parametrize("data", [None, b"", b"chatml", b"{{ 'open }}", b"\xff\xfe{\0{"])
def test_a_file_that_is_no_template_is_refused_by_name(tmp_path, data):
    if data is not None:
        (tmp_path / "mine.jinja").write_bytes(data)
    with pytest.raises(StartupError, match=r"--chat-template .*mine\.jinja"):
        with_overrides({}, tmp_path / "mine.jinja", None)


def test_a_workers_format_wins_over_the_routers(folder):
    (folder / "chat_template.jinja").write_text(WRITINGS["kimi"].template)
    files = read_tokenizer_files(folder, False)

    assert template_of(files, "hermes").dialect_name == "hermes"
    assert template_of(with_overrides(files, None, "seed"), "hermes").dialect_name == "seed"
    assert template_of(with_overrides(files, None, "auto"), "hermes").dialect_name == "kimi"
    assert "'hermez'" in template_of(with_overrides(files, None, "hermez")).warning


def test_mistrals_own_vocabulary_is_converted(tmp_path):
    pieces = [bytes([n]) for n in range(256)] + [b"Hi"]
    specials = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "<pad>"]
    tekken = {
        "config": {
            "pattern": r"\w+|\W",
            "default_vocab_size": len(pieces) + len(specials),
            "default_num_special_tokens": len(specials),
            "num_vocab_tokens": len(pieces),
            "version": "v7",
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(pieces)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": text, "is_control": True}
            for rank, text in enumerate(specials)
        ],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    (tmp_path / "chat_template.jinja").write_text("[INST]{{ messages[0].content }}[/INST]")
    tokenizer = ModelTokenizer(read_tokenizer_files(tmp_path, False))

    assert tokenizer.encode(tokenizer.chat_template.render(Conversation(ASK))) == [3, 262, 4]


def test_a_tokenizer_that_is_only_code_is_refused_in_one_line(tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "tokenizer_class": "Own"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(StartupError, match=r"^[^\n]*no tokenizer\.json[^\n]*custom code[^\n]*\Z"):
        read_tokenizer_files(tmp_path, False)
