"""Gathers a checkpoint's tokenizer and chat templates, in the one layout that routers read."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from tokenwire_common.commands import StartupError
from tokenwire_common.text_files import decode_text
from tokenwire_protos.transport import TOOL_FORMAT_FILE

log = logging.getLogger(__name__)

Files = dict[str, bytes]

_CONFIG, _TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
_NAMES = ("tokenizer.json", _CONFIG, "special_tokens_map.json", "added_tokens.json", _TEMPLATE)


class _TextSteps(msgspec.Struct):
    """The parts of tokenizer.json that change a text before it is cut into tokens."""

    normalizer: Any = None
    pre_tokenizer: Any = None


def read_tokenizer_files(folder: Path, trust_remote_code: bool) -> Files:
    """Reads the files from which a router builds the model's tokenizer and chat templates."""
    files = _read(folder)
    if "tokenizer.json" not in files:
        files = _convert(folder, trust_remote_code)
    elif _is_rebuilt_by_its_class(files):
        files |= _rebuild(folder, trust_remote_code)
    try:
        return _with_other_templates(files, folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StartupError(f"A chat template in {folder} cannot be read: {error!r}") from error


def with_overrides(files: Files, chat_template: Path | None, tool_format: str | None) -> Files:
    """Adds the files for --chat-template and --tool-format, which routers prefer to the config."""
    if chat_template:
        files = files | {_TEMPLATE: _read_template(chat_template).encode()}
    if tool_format:
        files = files | {TOOL_FORMAT_FILE: tool_format.encode()}
    return files


def _read(folder: Path) -> Files:
    return {name: (folder / name).read_bytes() for name in _NAMES if (folder / name).is_file()}


def _is_rebuilt_by_its_class(files: Files) -> bool:
    """Whether this is a SentencePiece tokenizer whose config names a class, as Llama 2's does.

    Such a class decides where a "▁" goes, whatever tokenizer.json says. Other tokenizers are spared
    `AutoTokenizer`, which takes seconds to import.
    """
    if b'"tokenizer_class"' not in files.get(_CONFIG, b""):
        return False
    try:
        return "▁" in repr(msgspec.json.decode(files["tokenizer.json"], type=_TextSteps))
    except msgspec.DecodeError:
        return False  # `Checkpoint` reports the damage


def _rebuild(folder: Path, trust_remote_code: bool) -> Files:
    """Gives the tokenizer.json that `AutoTokenizer` runs, or no file if it cannot make one."""
    from transformers import AutoTokenizer

    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
        return {"tokenizer.json": tokenizer.backend_tokenizer.to_str().encode()}
    except Exception as error:  # a model's own code may raise anything
        log.warning("Using tokenizer.json as it is, without its class: %s", _summarize(error))
        return {}


def _summarize(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _convert(folder: Path, trust_remote_code: bool) -> Files:
    """Has transformers make a tokenizer.json from another layout, since routers read only that."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    cause = "it has no vocabulary"
    loaders: list[Any] = [AutoTokenizer]
    if (folder / "tekken.json").is_file():  # which only this class reads without mistral-common
        loaders.insert(0, PreTrainedTokenizerFast)
    for loader in loaders:
        with tempfile.TemporaryDirectory() as converted:
            try:
                tokenizer = loader.from_pretrained(folder, trust_remote_code=trust_remote_code)
                tokenizer.save_pretrained(converted)
            except Exception as error:  # a model's own code may raise anything
                cause = _summarize(error)
                continue
            # With no files at all, transformers makes up a tokenizer of special tokens alone.
            if len(tokenizer) > len(tokenizer.all_special_ids):
                if Path(converted, "tokenizer.json").is_file():
                    return _read(Path(converted))
                cause = f"{type(tokenizer).__name__} is Python code, which cannot be converted"
    raise StartupError(f"{folder} has no tokenizer.json, and none could be made for it: {cause}")


def _with_other_templates(files: Files, folder: Path) -> Files:
    """Moves chat templates from a processor's file or a subfolder into the tokenizer's config.

    Files are sent to routers without folders.
    """
    others = {
        path.stem: decode_text(path.read_bytes())
        for path in sorted(folder.glob("additional_chat_templates/*.jinja"))
    }
    of_processor = _read_processor_templates(folder)
    if not (others or of_processor):
        return files
    config = json.loads(files.get(_CONFIG, b"{}"))
    own = _by_name(config.get("chat_template"))
    if _TEMPLATE in files:
        own["default"] = decode_text(files[_TEMPLATE])
    for_text, for_images = own.get("default", ""), of_processor.get("default", "")
    if not own or ("image" in for_images and "image" not in for_text):
        others = of_processor | others
        if "tools" in for_text and "tools" not in for_images:  # as in Qwen2.5-VL
            own.setdefault("tool_use", for_text)
    if not others:
        return files
    config["chat_template"] = [{"name": n, "template": t} for n, t in (own | others).items()]
    kept = {name: data for name, data in files.items() if name != _TEMPLATE}
    return kept | {_CONFIG: json.dumps(config).encode()}


def _read_processor_templates(folder: Path) -> dict[str, str]:
    templates: dict[str, str] = {}
    for name in "processor_config.json", "chat_template.json":
        if (path := folder / name).is_file():
            templates |= _by_name(dict(json.loads(path.read_bytes())).get("chat_template"))
    return templates


def _by_name(templates: Any) -> dict[str, str]:
    """Turns any form of a config's `chat_template` into a map from name to template."""
    if isinstance(templates, list):
        return {entry["name"]: entry["template"] for entry in templates}
    return {"default": templates} if isinstance(templates, str) else dict(templates or {})


def _read_template(path: Path) -> str:
    """Reads the file of --chat-template, and checks that it is Jinja."""
    try:
        template = decode_text(path.read_bytes())
        # Parsing needs the tags that transformers adds, so only the lexer is asked.
        tokens = [kind for _, kind, _ in jinja2.Environment().lex(template)]
    except (OSError, ValueError, jinja2.TemplateError) as error:
        raise StartupError(f"--chat-template {path} cannot be read: {error}") from error
    if "variable_begin" not in tokens:
        raise StartupError(f"--chat-template {path} is not a Jinja template.")
    return template
