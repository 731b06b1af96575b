"""Which voices there are, whichever protocol asks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenwire_router.core.router import Router
from tokenwire_router.errors import Failure
from tokenwire_router.runtime.offload import BoundedExecutor
from tokenwire_router.speech.voice_store import BUILT_IN_VOICES

if TYPE_CHECKING:
    from tokenwire_router.speech.model import SpeechModel

# A listing reads every voice's file, and must not take the threads that encode audio.
_listings = BoundedExecutor("voice listings", num_threads=1, max_waiting=256)


@dataclass(frozen=True)
class ListedVoice:
    """One entry in the list of voices."""

    name: str
    created_at: int | None  # None if it has no usable file
    error: str | None  # what is wrong with its file
    models: list[str]  # those that can speak with it


async def list_voices(router: Router, tenant: str) -> list[ListedVoice]:
    """Every voice that a tenant may use, with the models that can speak with it."""
    store = router.voices.of(tenant)
    served = [(v.model.name, v.speech) for v in router.catalog.versions if v.speech]
    codecs = {model.codec.fingerprint for _, model in served if model.voice_maker}

    def describe(name: str) -> ListedVoice:
        def can_speak(model: "SpeechModel") -> bool:
            if model.voice_maker and name in stored:
                return voice is not None and voice.codec == model.codec.fingerprint
            return name in model.voice_names

        voice, error = None, None
        try:
            voice = store.load(name, codecs) if name in stored else None
        except Failure as failure:
            error = str(failure)
        speaking = {known_as for known_as, model in served if can_speak(model)}
        return ListedVoice(name, voice.created_at if voice else None, error, sorted(speaking))

    stored = set(await _listings.run(store.names, tenant))
    names = stored.union(BUILT_IN_VOICES, *(model.voice_names for _, model in served))
    return await _listings.run(lambda: [describe(name) for name in sorted(names)], tenant)
