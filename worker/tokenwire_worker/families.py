"""Tells from a checkpoint's files whether it speaks or listens, and as which family."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tokenwire_common.commands import StartupError
from tokenwire_protos.v1 import worker_pb2 as pb

SPEECH_STYLES = ("orpheus", "maya1", "veena", "svara")
ROUTER_FILES = ("BiCodec/*", "wav2vec2*")  # parts of a checkpoint that a worker does not need

SPARK_FOLDER = "LLM"
_ORPHEUS_TOKENS = (
    "<custom_token_1>",
    "<custom_token_28681>",
)  # first control token, last audio code
_ORPHEUS_SPAN = 28_680
_STYLE_TOKENS = {"<spk_kavya>": "veena", "<laugh_harder>": "maya1"}
_WHISPER_SAMPLE_RATE = 16_000
_WHISPER_SAMPLES_PER_POSITION = 320
_WHISPER_ENGLISH_VOCAB_SIZE = 51_864


class SpeechHints(NamedTuple):
    """The operator's --speech-style and --voice, for a checkpoint whose files do not tell."""

    style: str | None = None
    voices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Family:
    """The kind of a model, with what a worker must know about it."""

    kind: pb.ModelKind.ValueType = pb.MODEL_KIND_TEXT
    end_tokens: tuple[str, ...] = ()  # besides those that its configs name
    fails_in_float16: bool = False
    speech_style: str = ""
    voices: tuple[str, ...] = ()
    sample_rate: int = 0
    max_audio_samples: int = 0
    suppressed_token_ids: tuple[int, ...] = ()
    multilingual: bool = False


_SPARK = Family(
    pb.MODEL_KIND_SPARK_TTS,
    end_tokens=("<|im_end|>", "<|end_semantic_token|>", "<|endoftext|>"),
    fails_in_float16=True,
)


def find_language_model(root: Path) -> Path:
    """Gives the folder that an engine loads: Spark-TTS's subfolder, or else the root."""
    return root / SPARK_FOLDER if (root / SPARK_FOLDER / "config.json").is_file() else root


def detect_whisper(config: Mapping[str, Any]) -> Family | None:
    """Gives Whisper's family if the model and generation configs, merged, are a Whisper's."""
    if config.get("model_type") != "whisper":
        return None
    has_more_than_english = config.get("vocab_size", 0) > _WHISPER_ENGLISH_VOCAB_SIZE
    return Family(
        pb.MODEL_KIND_WHISPER,
        sample_rate=_WHISPER_SAMPLE_RATE,
        max_audio_samples=config.get("max_source_positions", 1500) * _WHISPER_SAMPLES_PER_POSITION,
        suppressed_token_ids=tuple(config.get("suppress_tokens") or ()),
        multilingual=config.get("is_multilingual", has_more_than_english),
    )


def detect_family(
    root: Path, added_tokens: Mapping[str, int], vocab_size: int, hints: SpeechHints
) -> Family:
    """Finds a checkpoint's family from its layout and its added tokens.

    Hints that do not apply are ignored, since `serve` gives all its workers the same ones.
    """
    if find_language_model(root) != root:
        return _SPARK
    first, last = (added_tokens.get(token, -1) for token in _ORPHEUS_TOKENS)
    if first < 0 or last != first + _ORPHEUS_SPAN or last >= vocab_size:
        return Family()
    detected = (style for token, style in _STYLE_TOKENS.items() if token in added_tokens)
    if not (style := next(detected, hints.style)):
        raise StartupError(
            "This is a speech model of the Orpheus family, but its files do not say which prompt "
            "it needs, and a wrong one gives bad audio. Give --speech-style orpheus or svara. "
            "For 'tokenwire serve', set TOKENWIRE_SPEECH_STYLE."
        )
    voices = () if style == "maya1" else tuple(dict.fromkeys(filter(None, hints.voices)))
    return Family(pb.MODEL_KIND_ORPHEUS, speech_style=style, voices=voices)
