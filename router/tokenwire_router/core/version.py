"""One version of a model, and how it is loaded from what a worker describes."""

import asyncio
import copy
import logging
import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.errors import Failure, bad_request, quoted
from tokenwire_router.fleet.connector import WorkerRefused
from tokenwire_router.fleet.image_meter import ImageMeter
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.fleet.pool import Pool
from tokenwire_router.listening.model import TranscriptionModel, load_transcription_model
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.speech.loading import load_speech_model, uses_own_codec
from tokenwire_router.speech.voice_store import VoiceStore
from tokenwire_router.text.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from tokenwire_router.speech.model import SpeechModel

log = logging.getLogger(__name__)


class Task(Enum):
    """What a model does, with the words for a client that took it for another kind."""

    GENERATE = "text", "/v1/chat/completions"
    SPEAK = "speech", "/v1/audio/speech"
    TRANSCRIBE = "transcription", "/v1/audio/transcriptions"

    def __init__(self, noun: str, route: str) -> None:
        self.noun = noun
        self.route = route


TASK_OF_KIND = {
    pb.MODEL_KIND_TEXT: Task.GENERATE,
    pb.MODEL_KIND_SPARK_TTS: Task.SPEAK,
    pb.MODEL_KIND_ORPHEUS: Task.SPEAK,
    pb.MODEL_KIND_WHISPER: Task.TRANSCRIBE,
}


@dataclass(eq=False)
class Version:
    """The workers that serve a model alike, with its tokenizer and, for speech, its codec.

    A model has several versions while it is being upgraded. A LoRA adapter's version differs from
    its base's only in its name and its pool.
    """

    task: Task
    pool: Pool
    names: tuple[str, ...]  # its own, then its aliases
    tokenizer: ModelTokenizer
    speech: "SpeechModel | None"  # for the task of speaking
    transcriber: TranscriptionModel | None  # for that of transcribing
    vocabulary_key: Hashable  # equal for versions that can take over each other's token IDs
    image_meter: ImageMeter
    created_at: int = field(default_factory=lambda: int(time.time()))
    used_at: float = field(default_factory=time.monotonic)

    @property
    def model(self) -> pb.Model:
        return self.pool.model

    @property
    def takes_images(self) -> bool:
        """Whether its workers do. Either all of them do, or none."""
        return pb.FEATURE_IMAGES in self.model.features

    @property
    def sees(self) -> bool:
        """Whether a conversation's images reach the model: its template must show them too."""
        return bool(self.tokenizer.profile.quirks.image_roles)

    def check_task(self, task: Task, asked_name: str) -> None:
        """Refuses a request that needs a model with another task."""
        if self.task is not task:
            message = f"{quoted(asked_name)} is a {self.task.noun} model. Use {self.task.route}."
            raise bad_request(message, "model")

    def name_for(self, asked_name: str | None) -> str:
        """The name by which a request that was given this version finds another."""
        return asked_name if asked_name and asked_name in self.names else self.model.name

    def admit(
        self,
        context: RequestContext,
        asked_name: str | None,
        size: int = 1,
        *,
        skip_admission: bool = False,
    ) -> Permit:
        """A permit that takes `size` places in the pool when it is entered, or is refused then."""
        return Permit(
            self.pool, context, self.name_for(asked_name), size, skip_admission=skip_admission
        )

    def adapt(self, pool: Pool, settings: Settings) -> "Version":
        """The version of the adapter that `pool` serves on this base."""
        return replace(
            self,
            pool=pool,
            names=names_of(pool.model),
            image_meter=ImageMeter(pool, settings),
            created_at=int(time.time()),
            used_at=time.monotonic(),
        )

    def can_take_over(self, other: "Version") -> bool:
        """Whether it is the same model as `other`, so that it may go on with that one's tokens."""
        return (
            self.vocabulary_key == other.vocabulary_key
            and self.model.name == other.model.name
            and self.model.base_model == other.model.base_model
            and self.pool.adapter == other.pool.adapter
        )

    async def close(self, failure: Failure) -> None:
        if self.speech and not self.pool.base:
            await self.speech.codec.close(failure)


def names_of(model: pb.Model) -> tuple[str, ...]:
    return (model.name, *model.aliases)


def identify(model: pb.Model, settings: Settings) -> bytes:
    """A key that is equal for the workers of one version, whatever their engines and adapters."""
    shared = copy.copy(model)
    shared.engine, shared.capacity, shared.context_length = "", 0, 0
    del shared.adapters[:]
    shared.features[:] = {pb.FEATURE_IMAGES}.intersection(model.features)
    if not uses_own_codec(model, settings):  # else that comes from these
        shared.source = shared.revision = ""
    return shared.SerializeToString(deterministic=True)


async def load_version(
    pool: Pool, tokenizer_files: dict[str, bytes], voices: VoiceStore, settings: Settings
) -> Version:
    """Loads all that the router needs for the model of `pool`, or raises `WorkerRefused`."""
    model = pool.model
    if not (task := TASK_OF_KIND.get(model.kind)):
        raise WorkerRefused("its model is of a kind that needs a newer router")
    image_token_id = model.image_token_id if pb.FEATURE_IMAGES in model.features else None
    try:
        tokenizer = await asyncio.to_thread(
            ModelTokenizer, tokenizer_files, settings.tool_format, image_token_id
        )
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise WorkerRefused(f"its tokenizer did not load: {error!r}") from error
    if task is Task.GENERATE and (warning := tokenizer.profile.warning):
        log.warning("%s: %s", model.name, warning)
    vocabulary = await asyncio.to_thread(_hash_vocabulary, tokenizer, model.vocab_size)
    speech = transcriber = None
    if task is Task.SPEAK:
        speech = await load_speech_model(model, tokenizer, voices, settings)
    elif task is Task.TRANSCRIBE:
        transcriber = await load_transcription_model(model, tokenizer)
    vocabulary_key = vocabulary, frozenset(model.end_token_ids), speech and speech.codec.fingerprint
    meter = ImageMeter(pool, settings)
    return Version(
        task, pool, names_of(model), tokenizer, speech, transcriber, vocabulary_key, meter
    )


def _hash_vocabulary(tokenizer: ModelTokenizer, size: int) -> int:
    """A hash of every token and its ID, without the padding that some checkpoints add."""
    tokens = enumerate(map(tokenizer.vocabulary.name_of, range(size)))
    return hash(tuple(pair for pair in tokens if pair[1]))
