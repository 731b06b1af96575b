"""A model's files, and what they say about it. Reading them needs no torch."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tokenwire_common.commands import StartupError
from tokenwire_common.hub import fetch_checkpoint
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.adapters import (
    CONFIG_FILE,
    MERGE_INSTEAD,
    Adapter,
    read_adapter,
    refusal,
    warn_of_own_template,
)
from tokenwire_worker.families import (
    ROUTER_FILES,
    SPARK_FOLDER,
    SpeechHints,
    detect_family,
    detect_whisper,
    find_language_model,
)
from tokenwire_worker.tokenizer_files import read_tokenizer_files

_SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model")
_IGNORE_PATTERNS = (*ROUTER_FILES, "onnx/*", "original/*", "consolidated*")
_TEXT_SECTIONS = ("thinker_config", "llm_config", "language_config", "text_config")
_CONTEXT_LENGTH_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_target_positions",
)
_FLOAT16_OVERFLOWS = ("gemma2", "gemma3", "gemma3_text", "glm4")
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class ModelSizes(NamedTuple):
    """A model's context length and vocabulary size, as its engine has them."""

    context_length: int
    vocab_size: int


class _AddedToken(msgspec.Struct):
    id: int
    content: str


class _Tokenizer(msgspec.Struct):
    added_tokens: list[_AddedToken] = []


def find_context_length(config: Mapping[str, Any]) -> int | None:
    return next(filter(None, map(config.get, _CONTEXT_LENGTH_KEYS)), None)


class Checkpoint:
    """A model's files: one commit on the hub, or a folder.

    The configs and tokenizer are read at once. The weights are fetched only if asked for.
    """

    def __init__(
        self,
        source: str,
        served_names: Iterable[str] = (),
        trust_remote_code: bool = False,
        revision: str | None = None,
        hints: SpeechHints | None = None,
    ) -> None:
        self.name, *self._aliases = dict.fromkeys(filter(None, served_names)) or [source]
        is_folder = Path(source).expanduser().is_dir()
        if is_folder and revision:
            raise StartupError(f"--revision is for Hugging Face, but {source!r} is a folder.")
        patterns = [*_SMALL_FILES, "*.py"] if trust_remote_code else _SMALL_FILES
        root = fetch_checkpoint(source, patterns, _IGNORE_PATTERNS, revision)
        # Later fetches name the commit, since a branch may move in between.
        self.source, self._commit = (str(root), "") if is_folder else (source, root.name)
        self.folder = find_language_model(root)
        _refuse_adapter(source, root)
        if not (self.folder / "config.json").is_file():
            raise StartupError(f"{source!r} has no config.json, so it is not a model.")
        self.tokenizer_files = read_tokenizer_files(self.folder, trust_remote_code)
        self._added_tokens = self._read_added_tokens()
        vocab_size = self.text_config.get("vocab_size") or 0
        whisper = detect_whisper(self.text_config | self._read_json("generation_config.json"))
        hints = hints or SpeechHints()
        self.family = whisper or detect_family(root, self._added_tokens, vocab_size, hints)
        self.adapters: list[Adapter] = []

    @property
    def text_config(self) -> dict[str, Any]:
        """The language model's settings in config.json, without the defaults of its class."""
        config = self._read_json("config.json")
        for section in _TEXT_SECTIONS:
            config |= config.get(section) or {}
        return config

    @property
    def model_type(self) -> str | None:
        """The architecture of the whole model, of which the language model may be one part."""
        return self._read_json("config.json").get("model_type")

    @property
    def fails_in_float16(self) -> bool:
        model_type = self.text_config.get("model_type")
        return self.family.fails_in_float16 or model_type in _FLOAT16_OVERFLOWS

    def add_adapter(self, name: str, source: str) -> None:
        """Reads a LoRA adapter for the engine to serve beside this model."""
        if name in (self.name, *self._aliases):
            raise refusal(name, "that is a name of the model itself.")
        if self.family.kind == pb.MODEL_KIND_WHISPER:
            raise refusal(name, f"Whisper takes no adapters. {MERGE_INSTEAD}")
        self.adapters.append(adapter := read_adapter(name, source))
        warn_of_own_template(adapter, self.tokenizer_files)

    def fetch_weights(self) -> Path:
        """Downloads the weights if need be, and gives the folder that an engine loads."""
        fetch_checkpoint(self.source, ["*.safetensors"], _IGNORE_PATTERNS, self._commit)
        if not any(self.folder.glob("*.safetensors")):
            raise StartupError(f"{self.source!r} has no weights in the safetensors format.")
        return self.folder

    def describe(
        self,
        engine: str,
        sizes: ModelSizes,
        capacity: int,
        features: Iterable[pb.Feature.ValueType],
    ) -> pb.Model:
        """Builds the `Model` message that tells routers what this worker serves."""
        generation = self._read_json("generation_config.json")
        ends = self._find_end_tokens(generation)
        return pb.Model(
            name=self.name,
            aliases=self._aliases,
            adapters=[pb.Adapter(name=each.name, digest=each.digest) for each in self.adapters],
            source=self.source,
            revision=self._commit,
            kind=self.family.kind,
            speech_style=self.family.speech_style,
            voices=self.family.voices,
            sample_rate=self.family.sample_rate,
            max_audio_samples=self.family.max_audio_samples,
            suppressed_token_ids=self.family.suppressed_token_ids,
            multilingual=self.family.multilingual,
            context_length=sizes.context_length,
            vocab_size=sizes.vocab_size,
            end_token_ids=sorted(end for end in ends if 0 <= end < sizes.vocab_size),
            capacity=capacity,
            engine=engine,
            features=features,
            tokenizer_fingerprint=_fingerprint(self.tokenizer_files),
            recommended_sampling=pb.Sampling(
                **{key: generation[key] for key in _SAMPLING_KEYS if generation.get(key, -1) != -1}
            ),
        )

    def _find_end_tokens(self, generation: dict[str, Any]) -> set[int]:
        ends: set[int] = set()
        for config in self._read_json("config.json"), self.text_config, generation:
            declared = config.get("eos_token_id")
            ends.update([declared] if isinstance(declared, int) else declared or [])

        # Chat fine-tunes often name their end-of-turn token in the tokenizer alone.
        eos_token = self._read_json("tokenizer_config.json").get("eos_token")
        end_tokens = [
            eos_token["content"] if isinstance(eos_token, dict) else eos_token,
            *self.family.end_tokens,
        ]
        return ends | {n for token, n in self._added_tokens.items() if token in end_tokens}

    def _read_added_tokens(self) -> dict[str, int]:
        try:
            tokenizer = msgspec.json.decode(self.tokenizer_files["tokenizer.json"], type=_Tokenizer)
        except msgspec.DecodeError as error:
            raise StartupError(f"The tokenizer of {self.source!r} is damaged: {error}") from error
        return {token.content: token.id for token in tokenizer.added_tokens}

    def _read_json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise StartupError(f"{path} is not a JSON object: {error}") from error


def _refuse_adapter(source: str, root: Path) -> None:
    """Refuses a PEFT adapter, which vLLM would leave out and transformers apply only with peft."""
    for name in CONFIG_FILE, f"{SPARK_FOLDER}/{CONFIG_FILE}":
        if (root / name).is_file():
            raise StartupError(
                f"{source!r} holds an adapter ({name}), but --model takes only full weights. "
                f"Give it the base model alone, and add --lora NAME={source}."
            )


def _fingerprint(files: dict[str, bytes]) -> str:
    """Hashes the tokenizer files, so that a router can tell whether it has them already."""
    digest = hashlib.sha256()
    for name, data in files.items():
        digest.update(name.encode() + hashlib.sha256(data).digest())
    return digest.hexdigest()
