"""Every layout of a tokenizer and its templates reaches the router in one that it reads."""

import base64
import json
import subprocess
import sys

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

from tests.support.chat_models import TOOLS
from tests.support.conversations import conversation
from tests.support.families import ASK, WRITINGS
from tests.support.processes import text_model_folder
from tests.support.text import metaspace_tokenizer, write_model
from tokenwire_common.commands import StartupError
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_worker.tokenizer_files import read_tokenizer_files, with_overrides

PLAIN = "plain {{ messages[0].content }}"


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path, metaspace_tokenizer(), None)


def load(files, tool_format="auto"):
    return ModelTokenizer(files, tool_format)


def test_a_processors_template_is_used_if_there_is_no_other(folder):
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": PLAIN}))
    assert load(read_tokenizer_files(folder, False)).render_chat(conversation(ASK)) == "plain Hi"

    (folder / "chat_template.jinja").write_text(PLAIN.replace("plain", "own"))
    assert load(read_tokenizer_files(folder, False)).render_chat(conversation(ASK)) == "own Hi"


@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_a_processors_template_that_shows_images_wins_but_tools_keep_theirs(folder, name):
    (folder / "chat_template.jinja").write_text(WRITINGS["kimi"].template)
    (folder / name).write_text(json.dumps({"chat_template": PLAIN + "{{ image }}"}))
    template = load(read_tokenizer_files(folder, False))

    assert template.render_chat(conversation(ASK)) == "plain Hi"
    assert "get_weather" in template.render_chat(conversation(ASK, TOOLS))


def test_a_template_for_tools_is_used_when_there_are_tools(folder):
    (folder / "chat_template.jinja").write_text(PLAIN)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(WRITINGS["kimi"].template)
    template = load(read_tokenizer_files(folder, False))

    assert template.profile.dialect_name == "kimi"
    assert template.render_chat(conversation(ASK)) == "plain Hi"
    assert "get_weather" in template.render_chat(conversation(ASK, TOOLS))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_flag_replaces_every_template(folder, encoding):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(WRITINGS["kimi"].template)
    (folder / "mine.txt").write_text(WRITINGS["gemma4"].template, encoding)
    files = with_overrides(read_tokenizer_files(folder, False), folder / "mine.txt", None)

    assert load(files).profile.dialect_name == "gemma4"
    assert load(files).render_chat(conversation(ASK)).startswith("<|im_start|>user")


@pytest.mark.parametrize("data", [None, b"", b"chatml", b"{{ 'open }}", b"\xff\xfe{\0{"])
def test_a_file_that_is_no_template_is_refused_by_name(tmp_path, data):
    if data is not None:
        (tmp_path / "mine.jinja").write_bytes(data)
    with pytest.raises(StartupError, match=r"--chat-template .*mine\.jinja"):
        with_overrides({}, tmp_path / "mine.jinja", None)


def test_a_workers_format_wins_over_the_routers(folder):
    (folder / "chat_template.jinja").write_text(WRITINGS["kimi"].template)
    files = read_tokenizer_files(folder, False)

    assert load(files, "hermes").profile.dialect_name == "hermes"
    assert load(with_overrides(files, None, "seed"), "hermes").profile.dialect_name == "seed"
    assert load(with_overrides(files, None, "auto"), "hermes").profile.dialect_name == "kimi"
    assert "'hermez'" in load(with_overrides(files, None, "hermez")).profile.warning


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

    assert tokenizer.encode(tokenizer.render_chat(conversation(ASK))) == [3, 262, 4]


def test_a_tokenizer_that_is_only_code_is_refused_in_one_line(tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "tokenizer_class": "Own"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(StartupError, match=r"^[^\n]*no tokenizer\.json[^\n]*custom code[^\n]*\Z"):
        read_tokenizer_files(tmp_path, False)


def write_llama2_tokenizer(folder, layout, model_type="llama", **config):
    """A small BPE with byte fallback, in one of the layouts of published checkpoints."""
    merges = [("▁", "H"), ("H", "i"), ("▁H", "i"), ("▁", "["), ("▁", "▁")]
    specials = ["<unk>", "<s>", "</s>"]
    pieces = [
        *specials,
        *(f"<0x{n:02X}>" for n in range(256)),
        *"▁Hi[]/INST",
        *map("".join, merges),
    ]
    vocab = {piece: n for n, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, fuse_unk=True, byte_fallback=True))
    spaces = normalizers.Replace(" ", "▁")
    if layout == "prepend":  # Llama 2, TinyLlama
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), spaces])
    elif layout == "replace":  # Yi, Gemma
        tokenizer.normalizer = spaces
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=layout, split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(specials)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    config = {key: value for key, value in (names | config).items() if value is not None}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))


@pytest.mark.parametrize("layout", ["prepend", "replace", "always", "first"])
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"legacy": False},
        {"legacy": True},
        {"legacy": True, "add_prefix_space": False},
        {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": False},
        {"tokenizer_class": "CodeLlamaTokenizer"},
        {"tokenizer_class": "GemmaTokenizer", "model_type": "gemma"},
        {"tokenizer_class": "PreTrainedTokenizerFast"},
        {"tokenizer_class": None},
        {"legacy": False, "model_type": "mistral"},
        {"legacy": False, "model_type": "phi3"},
    ],
    ids=str,
)
def test_a_sentencepiece_layout_gives_the_ids_of_autotokenizer(tmp_path, layout, config):
    write_llama2_tokenizer(tmp_path, layout, **config)
    expected = AutoTokenizer.from_pretrained(tmp_path)
    ours = ModelTokenizer(read_tokenizer_files(tmp_path, False))

    turn = "<s>[INST] Hi [/INST]Hi</s>"
    for text in "Hi", " Hi", "  Hi é\n", "<s>Hi", "<s> Hi", "Hi</s>\nHi </s> ", turn, turn * 99:
        for add in False, True:
            request = ours.encode_prompt(text, add_special_tokens=add)
            assert request.prompt_ids == expected.encode(text, add_special_tokens=add), text[:30]


def test_a_tokenizer_json_is_used_as_it_is_if_its_class_cannot_be_loaded(tmp_path, caplog):
    code = {"AutoTokenizer": ["own.Own", None]}
    write_llama2_tokenizer(tmp_path, "prepend", "own", tokenizer_class="Own", auto_map=code)
    files = read_tokenizer_files(tmp_path, False)
    assert files["tokenizer.json"] == (tmp_path / "tokenizer.json").read_bytes()
    assert "custom code" in caplog.text


def test_a_byte_level_tokenizer_is_read_without_importing_transformers():
    code = (
        "import sys, pathlib, tokenwire_worker.tokenizer_files as files\n"
        "files.read_tokenizer_files(pathlib.Path(sys.argv[1]), False)\n"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, text_model_folder()], check=True)
