"""Finds Spark-TTS's voices, and makes new ones."""

import asyncio
import time
from collections import defaultdict

from tokenwire_router.bicodec.spec import SAMPLE_RATE, SPEAKER_CLIP_S
from tokenwire_router.errors import bad_request
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.runtime.limits import MAX_BODY_BYTES
from tokenwire_router.runtime.offload import offload
from tokenwire_router.speech.audio.recording import RecordingError, read_recording
from tokenwire_router.speech.codec import Codec
from tokenwire_router.speech.spark.design import design_voice
from tokenwire_router.speech.spark.prompts import SparkPrompts
from tokenwire_router.speech.voice_store import (
    BUILT_IN_VOICES,
    Voice,
    VoiceAttributes,
    VoiceStore,
    VoiceStyle,
    no_such_voice,
)

_SEEDS_PER_VOICE = 100


class SparkVoiceMaker:
    """Spark-TTS's `VoiceMaker`, which also looks up the stored voices for its codec."""

    def __init__(self, prompts: SparkPrompts, codec: Codec, store: VoiceStore) -> None:
        self._prompts = prompts
        self._codec = codec
        self._store = store
        self._creating: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, name: str) -> Voice | None:
        """Loads a stored voice, or raises. None means a built-in one that is not made yet."""
        voice = await asyncio.to_thread(self._store.load, name, [self._codec.fingerprint])
        if not voice and name not in BUILT_IN_VOICES:
            raise no_such_voice(name)
        return voice

    async def create_built_in(self, permit: Permit, name: str) -> Voice:
        async with self._creating[name]:
            # Where routers race, one file wins, and all of them speak with that.
            while not (voice := await self.find(name)):
                seed = _SEEDS_PER_VOICE * list(BUILT_IN_VOICES).index(name)
                voice = await self.design(permit, BUILT_IN_VOICES[name], seed)
                if await asyncio.to_thread(self._store.add, name, voice):
                    break
            return voice

    async def design(self, permit: Permit, attributes: VoiceAttributes, seed: int | None) -> Voice:
        return self.from_codes(*await design_voice(permit, self._prompts, attributes, seed))

    async def clone(self, sample: bytes) -> Voice:
        try:
            # However small the file, it may unpack to a minute of audio.
            samples = await offload(
                MAX_BODY_BYTES, lambda: read_recording(sample, SAMPLE_RATE, SPEAKER_CLIP_S)
            )
        except RecordingError as error:
            raise bad_request(str(error), "audio_sample") from None
        return self.from_codes(await self._codec.clone(samples))

    def from_codes(self, global_codes: list[int], style: VoiceStyle | None = None) -> Voice:
        codec, now = self._codec.fingerprint, int(time.time())
        return Voice(created_at=now, codec=codec, global_codes=global_codes, style=style)
