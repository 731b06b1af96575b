"""The seam between transcription and a family of models: prompts, and what tokens mean."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pkgutil import resolve_name

from tokenwire_common.commands import StartupError, require_extra
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import Failure, Kind, quoted
from tokenwire_router.fleet.connector import WorkerRefused
from tokenwire_router.listening.transcript import TranscriptionOptions
from tokenwire_router.text.tokenizer import ModelTokenizer

_FAMILIES = {pb.MODEL_KIND_WHISPER: "whisper:Whisper"}
_REGION = re.compile(r"[-_].*", re.DOTALL)
_ANY_LANGUAGE = ("", "auto")


class TranscriptionModel(ABC):
    """A model that turns a window of audio into tokens. Each family subclasses it."""

    language_names: Mapping[str, str]  # by code
    language_aliases: Mapping[str, str]  # other words for a code

    def __init__(self, model: pb.Model, tokenizer: ModelTokenizer) -> None:
        self.vocabulary = tokenizer.vocabulary
        self.window_samples = model.max_audio_samples

    def check_options(self, options: TranscriptionOptions) -> TranscriptionOptions:
        """Returns the options with the model's own codes for languages, or refuses them."""
        words = [_REGION.sub("", language.strip().lower()) for language in options.languages]
        codes = [self.language_aliases.get(word, word) for word in words]
        for code, language in zip(codes, options.languages, strict=True):
            if code not in self.language_names and code not in _ANY_LANGUAGE:
                message = (
                    f"The model does not know the language {quoted(language)}. It has these "
                    f"ISO 639 codes: {', '.join(sorted(self.language_names))}."
                )
                raise Failure(Kind.INVALID, message, param="language", code="invalid_language")
        known = [code for code in dict.fromkeys(codes) if code not in _ANY_LANGUAGE]
        if len(self.language_names) == 1:
            known = list(self.language_names)
        return replace(options, languages=tuple(known))

    @abstractmethod
    def request(self, options: TranscriptionOptions, language: str | None) -> pb.GenerateRequest:
        """A request that lacks only its audio. With no `language`, the model writes it first."""

    @abstractmethod
    def finds_language(self, options: TranscriptionOptions) -> bool:
        """Whether `request` can find the language with these options, or that takes a probe."""

    @abstractmethod
    def probe(self, options: TranscriptionOptions) -> pb.GenerateRequest:
        """A request for one token, which names the language, with logprobs for `hears_speech`."""

    @abstractmethod
    def hears_speech(self, logprobs: pb.TokenLogprobs) -> bool: ...

    @abstractmethod
    def language_of(self, token_id: int) -> str | None:
        """The code of the language that a token names, if it names one."""

    @abstractmethod
    def time_of(self, token_id: int) -> float | None:
        """The seconds into its window that a token stands for, if it is a timestamp."""

    @abstractmethod
    def is_text(self, token_id: int) -> bool: ...


async def load_transcription_model(
    model: pb.Model, tokenizer: ModelTokenizer
) -> TranscriptionModel:
    """Imports a model's family and all that listening needs, or raises `WorkerRefused`."""
    try:
        require_extra("speech", "av", "safetensors", "silero_vad", "soxr", "threadpoolctl")
    except StartupError as error:
        raise WorkerRefused(f"it transcribes. {error.message}") from None

    def load() -> TranscriptionModel:
        resolve_name(f"{__package__}.transcription:")
        resolve_name("tokenwire_router.audio.raw:")
        resolve_name(f"{__package__}.vad:load_model")()
        family: type[TranscriptionModel] = resolve_name(f"{__package__}.{_FAMILIES[model.kind]}")
        return family(model, tokenizer)

    try:
        return await asyncio.to_thread(load)
    except KeyError as error:
        raise WorkerRefused(f"its tokenizer lacks the token {error}") from None
