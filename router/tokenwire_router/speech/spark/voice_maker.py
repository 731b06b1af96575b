"""Finds Spark-TTS's voices, and makes new ones."""

import asyncio
import time
from collections import defaultdict

from msgspec.structs import asdict

from tokenwire_router.audio.recording import RecordingError, read_recording
from tokenwire_router.bicodec.spec import GLOBAL_CODES_PER_VOICE, SAMPLE_RATE, SPEAKER_CLIP_S
from tokenwire_router.context import DEFAULT_TENANT
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.fleet.generation import Listener
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.runtime.limits import MAX_BODY_BYTES
from tokenwire_router.runtime.offload import offload
from tokenwire_router.speech.codec import Codec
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
# The model picks a voice to suit the text in its prompt, so that is a plain one.
_DESIGN_TEXT = "Good morning. Here is a short summary of what we have planned for today."


class SparkVoiceMaker:
    """Spark-TTS's `VoiceMaker`, which also looks up the stored voices for its codec."""

    def __init__(self, prompts: SparkPrompts, codec: Codec, store: VoiceStore) -> None:
        self._prompts = prompts
        self._codec = codec
        self._store = store
        self._creating: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, name: str, tenant: str) -> Voice | None:
        """Loads a stored voice, or raises. None means a built-in one that is not made yet."""
        voice = await asyncio.to_thread(
            self._store.of(tenant).load, name, [self._codec.fingerprint]
        )
        if not voice and name not in BUILT_IN_VOICES:
            raise no_such_voice(name)
        return voice

    async def create_built_in(self, permit: Permit, name: str) -> Voice:
        async with self._creating[name]:
            # Where routers race, one file wins, and all of them speak with that.
            while not (voice := await self.find(name, DEFAULT_TENANT)):
                seed = _SEEDS_PER_VOICE * list(BUILT_IN_VOICES).index(name)
                # All adapters share the file, so it must not depend on the first to ask.
                voice = await self.design(permit.for_base(), BUILT_IN_VOICES[name], seed)
                if await asyncio.to_thread(self._store.add, name, voice):
                    break
            return voice

    async def design(self, permit: Permit, attributes: VoiceAttributes, seed: int | None) -> Voice:
        """Has the model choose a pitch value, a speed value, and then the global codes."""
        prompts, groups = self._prompts, self._prompts.token_groups

        async def choose(step: int, prompt: list[int], group: str, count: int) -> list[int]:
            request = prompts.choice_request(prompt, group, count)
            step_seed = None if seed is None else seed + step
            with permit.generate(request, Listener(), seed=step_seed) as generation:
                await generation.wait()
            values = {token_id: value for value, token_id in enumerate(groups[group])}
            chosen = [values[token_id] for token_id in generation.token_ids if token_id in values]
            if len(chosen) != count:
                raise Failure(
                    Kind.INTERNAL,
                    f"No voice could be created: the {permit.model.engine} engine gave "
                    f"{len(chosen)} {group} tokens, not {count}. A voice from codes or a sample "
                    "needs none.",
                    code="speech_failed",
                )
            return chosen

        prefix = prompts.design_prefix(_DESIGN_TEXT, attributes)
        [pitch] = await choose(0, prefix, "pitch_value", 1)
        [speed] = await choose(1, [*prefix, groups["pitch_value"][pitch]], "speed_value", 1)
        prompt = prefix + prompts.design_values(pitch, speed)
        global_codes = await choose(2, prompt, "bicodec_global", GLOBAL_CODES_PER_VOICE)
        style = VoiceStyle(**asdict(attributes), pitch_value=pitch, speed_value=speed)
        return self.from_codes(global_codes, style)

    async def clone(self, sample: bytes, tenant: str) -> Voice:
        try:
            # However small the file, it may unpack to a minute of audio.
            samples = await offload(
                MAX_BODY_BYTES, lambda: read_recording(sample, SAMPLE_RATE, SPEAKER_CLIP_S), tenant
            )
        except RecordingError as error:
            raise bad_request(str(error), "audio_sample") from None
        return self.from_codes(await self._codec.clone(samples))

    def from_codes(self, global_codes: list[int], style: VoiceStyle | None = None) -> Voice:
        codec, now = self._codec.fingerprint, int(time.time())
        return Voice(created_at=now, codec=codec, global_codes=global_codes, style=style)
