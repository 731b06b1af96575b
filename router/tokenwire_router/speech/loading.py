"""Loads a speech model. Until a worker brings one, nothing heavy is imported or started."""

import asyncio
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tokenwire_common.commands import StartupError, require_extra
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connector import WorkerRefused
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.speech.voice_store import VoiceStore
from tokenwire_router.text.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from tokenwire_router.speech.model import SpeechModel

_FAMILIES = {
    pb.MODEL_KIND_SPARK_TTS: "spark.model:SparkModel",
    pb.MODEL_KIND_ORPHEUS: "orpheus.model:OrpheusModel",
}


def uses_own_codec(model: pb.Model, settings: Settings) -> bool:
    """Whether the router takes its codec from the model's own checkpoint."""
    return model.kind == pb.MODEL_KIND_SPARK_TTS and not settings.codec


async def load_speech_model(
    model: pb.Model, tokenizer: ModelTokenizer, voices: VoiceStore, settings: Settings
) -> "SpeechModel":
    """Imports a model's family and starts its codec, or raises `WorkerRefused`."""
    try:
        require_extra("speech", "av", "regex", "safetensors", "soxr", "torch", "wetext", "yaml")
    except StartupError as error:
        raise WorkerRefused(f"it serves speech. {error.message}") from None
    path = f"{__package__}.{_FAMILIES[model.kind]}"
    family: type[SpeechModel] = await asyncio.to_thread(resolve_name, path)  # it takes a second
    await asyncio.to_thread(resolve_name, f"{__package__}.narration:")
    from tokenwire_router.speech.codec_process import CodecFailed

    try:
        return await family.start(model, tokenizer, voices, settings)
    except KeyError as error:
        raise WorkerRefused(f"its tokenizer lacks the token {error}") from None
    except CodecFailed as error:
        message = f"its codec did not load, which {family.codec_flag} may mend: {error}"
        raise WorkerRefused(message) from None
