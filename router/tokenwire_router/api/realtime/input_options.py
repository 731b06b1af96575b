"""A session's `audio.input` settings: its format, its turn detection and its transcription."""

from typing import Annotated, Any, Literal

import msgspec

from tokenwire_router.api.structs import WaitMs
from tokenwire_router.audio.formats import FORMATS, AudioFormat
from tokenwire_router.errors import bad_request
from tokenwire_router.listening.transcript import TranscriptionOptions
from tokenwire_router.listening.turns import TurnRules
from tokenwire_router.typedefs import Json

PCM = {"type": "audio/pcm", "rate": 24_000}

_FORMAT_NAMES = {"audio/pcm": "pcm", "audio/pcmu": "ulaw", "audio/pcma": "alaw"}
_UNFINISHED_SILENCE_MS = {"low": 8000, "medium": 4000, "auto": 4000, "high": 2000}
# OpenAI's have no turn detection, so their clients commit by themselves without turning it off.
_MODELS_WITHOUT_DETECTION = ("gpt-live-transcribe", "gpt-realtime-whisper")


class WireFormat(msgspec.Struct):
    """An audio format, as a session names it."""

    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    @property
    def audio_format(self) -> AudioFormat:
        return FORMATS[_FORMAT_NAMES[self.type]]

    @property
    def bytes_per_second(self) -> int:
        return self.audio_format.default_rate * (2 if self.type == "audio/pcm" else 1)

    def check_rate(self, param: str, other_rate: int | None = None) -> None:
        if {self.rate, other_rate} - {None, (rate := self.audio_format.default_rate)}:
            raise bad_request(f"The rate of {self.type} is always {rate}.", param)


class _Detection(msgspec.Struct, kw_only=True):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Detection, tag="server_vad"):
    """Turn detection by a fixed length of silence."""

    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = TurnRules.threshold
    prefix_padding_ms: WaitMs = TurnRules.prefix_padding_ms
    silence_duration_ms: WaitMs = TurnRules.silence_duration_ms
    idle_timeout_ms: Annotated[int, msgspec.Meta(ge=1000)] | None = None

    @property
    def rules(self) -> TurnRules:
        return TurnRules(
            threshold=self.threshold,
            prefix_padding_ms=self.prefix_padding_ms,
            silence_duration_ms=self.silence_duration_ms,
        )


class SemanticVad(_Detection, tag="semantic_vad"):
    """Turn detection that waits longer when the words so far sound unfinished."""

    eagerness: Literal["low", "medium", "high", "auto"] = "auto"

    @property
    def rules(self) -> TurnRules:
        return TurnRules(unfinished_silence_ms=_UNFINISHED_SILENCE_MS[self.eagerness])


class TranscriptionSettings(msgspec.Struct):
    """The `transcription` settings. Turns are transcribed without them too, but not reported."""

    model: str = ""
    language: str = ""
    languages: list[str] = []
    prompt: str = ""
    keywords: list[str] = []

    def to_options(self, *, has_logprobs: bool) -> TranscriptionOptions:
        return TranscriptionOptions(
            languages=tuple(filter(None, [self.language, *self.languages])),
            prompt=self.prompt,
            keywords=tuple(self.keywords),
            has_logprobs=has_logprobs,
        )


class AudioInput(msgspec.Struct):
    """The `audio.input` settings, as far as they have an effect."""

    format: WireFormat
    transcription: TranscriptionSettings | None = None
    turn_detection: ServerVad | SemanticVad | None = None

    def __post_init__(self) -> None:
        self.format.check_rate("audio.input.format.rate")


_DETECTION_DEFAULTS = [msgspec.to_builtins(kind()) for kind in (ServerVad, SemanticVad)]
INPUT_DEFAULTS: Json = {
    "format": PCM,
    "noise_reduction": None,
    "transcription": None,
    "turn_detection": _DETECTION_DEFAULTS[0],
}


def merge_input(current: Json, update: Json, session_type: Any) -> Json:
    """Applies an update to the input's settings, in which a null turns a setting off."""
    merged = {name: update.get(name, old) for name, old in current.items()}
    merged["format"] = merged["format"] or current["format"]
    if isinstance(given := update.get("turn_detection"), dict):
        merged["turn_detection"] = _merge_detection(current["turn_detection"], given)
    elif "turn_detection" not in update and session_type == "transcription":
        named = update.get("transcription")
        if isinstance(named, dict) and str(named.get("model")).startswith(
            _MODELS_WITHOUT_DETECTION
        ):
            merged["turn_detection"] = None
    return merged


def _merge_detection(current: Json | None, update: Json) -> Json:
    """Gives every field a value, since clients read what they left out. A null is the default."""
    kind = update.get("type") or (current or _DETECTION_DEFAULTS[0])["type"]
    defaults: Json = next((known for known in _DETECTION_DEFAULTS if known["type"] == kind), {})
    given = (current if current and current["type"] == kind else {}) | update
    own = {name: given[name] for name in defaults if given.get(name) is not None}
    return defaults | own | {"type": kind}
