"""One version of a model: its workers, and all that the router needs to speak for them."""

import asyncio
import copy
import logging
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.errors import Failure
from tokenwire_router.fleet.connector import WorkerRefused
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.fleet.pool import Pool
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.speech.loading import brings_codec, load_speech_model
from tokenwire_router.speech.voice_store import VoiceStore
from tokenwire_router.text.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from tokenwire_router.speech.model import SpeechModel

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Version:
    pool: Pool
    names: tuple[str, ...]  # its own, then its aliases
    tokenizer: ModelTokenizer
    speech: "SpeechModel | None"
    meaning: Hashable  # equal for versions that can take over each other's token IDs
    created_at: int = field(default_factory=lambda: int(time.time()))
    used_at: float = field(default_factory=time.monotonic)

    @property
    def model(self) -> pb.Model:
        return self.pool.model

    def name_for(self, asked_name: str | None) -> str:
        """The name by which a request that was given this version finds another."""
        return asked_name if asked_name and asked_name in self.names else self.model.name

    def admit(
        self,
        context: RequestContext,
        asked_name: str | None,
        size: int = 1,
        *,
        is_owed: bool = False,
    ) -> Permit:
        return Permit(self.pool, context, self.name_for(asked_name), size, is_owed=is_owed)

    async def close(self, failure: Failure) -> None:
        if self.speech:
            await self.speech.codec.close(failure)


def names_of(model: pb.Model) -> tuple[str, ...]:
    return (model.name, *model.aliases)


def identify(model: pb.Model, settings: Settings) -> bytes:
    """Equal for the workers of one version, whatever their engines and sizes."""
    shared = copy.copy(model)
    shared.engine, shared.capacity, shared.context_length = "", 0, 0
    del shared.features[:]
    if not brings_codec(model, settings):  # else that comes from these
        shared.source = shared.revision = ""
    return shared.SerializeToString(deterministic=True)


async def load_version(
    pool: Pool, tokenizer_files: dict[str, bytes], voices: VoiceStore, settings: Settings
) -> Version:
    model = pool.model
    try:
        tokenizer = await asyncio.to_thread(ModelTokenizer, tokenizer_files, settings.tool_format)
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise WorkerRefused(f"its tokenizer did not load: {error!r}") from error
    if model.kind == pb.MODEL_KIND_TEXT and (warning := tokenizer.chat_template.warning):
        log.warning("%s: %s", model.name, warning)
    vocabulary = await asyncio.to_thread(_hash_vocabulary, tokenizer, model.vocab_size)
    speech = None
    if model.kind != pb.MODEL_KIND_TEXT:
        speech = await load_speech_model(model, tokenizer, voices, settings)
    meaning = vocabulary, frozenset(model.end_token_ids), speech and speech.codec.fingerprint
    return Version(pool, names_of(model), tokenizer, speech, meaning)


def _hash_vocabulary(tokenizer: ModelTokenizer, size: int) -> int:
    """Leaves out the IDs with no token, by which checkpoints pad their size."""
    tokens = enumerate(map(tokenizer.vocabulary.name_of, range(size)))
    return hash(tuple(pair for pair in tokens if pair[1]))
