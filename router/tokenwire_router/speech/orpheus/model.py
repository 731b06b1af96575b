"""A checkpoint of the Orpheus family, ready to speak."""

import asyncio
import unicodedata
from dataclasses import dataclass, replace
from typing import Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connector import WorkerRefused
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.snac import SnacTokenParser
from tokenwire_router.snac.spec import CODES_PER_FRAME, snac_spec
from tokenwire_router.speech.codec import Codec
from tokenwire_router.speech.model import SpeechModel
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.orpheus.prompts import Prompts
from tokenwire_router.speech.orpheus.styles import STYLES, SpeechStyle, Traits
from tokenwire_router.speech.orpheus.voices import name_voices, read_instructions
from tokenwire_router.speech.speaker import Speaker, TokenParser
from tokenwire_router.speech.voices import VoiceStore, no_such_voice
from tokenwire_router.text.tokenizer import ModelTokenizer


class OrpheusModel(SpeechModel):
    codec_flag = "--snac"

    def __init__(
        self, style: SpeechStyle, voices: dict[str, str], prompts: Prompts, codec: Codec
    ) -> None:
        self.codec = codec
        self.voice_names = voices.keys()
        self._style = style
        self._voices = voices
        self._prompts = prompts

    @classmethod
    async def start(
        cls, model: pb.Model, tokenizer: ModelTokenizer, store: VoiceStore, settings: Settings
    ) -> Self:
        if not (style := STYLES.get(model.speech_style)):
            raise WorkerRefused(f"its speech style {model.speech_style!r} needs a newer router")
        voices = name_voices(style, model.voices)
        prompts = await asyncio.to_thread(Prompts, style, tokenizer, voices.values())
        return cls(style, voices, prompts, await Codec.start(snac_spec(settings.snac), settings))

    async def find_speaker(self, options: SpeechOptions) -> Speaker:
        style = self._style
        if not (voice := self._voices.get(unicodedata.normalize("NFC", options.voice_name))):
            raise no_such_voice(options.voice_name)
        if not style.default_voices:
            voice = read_instructions(options.instructions) or voice
        diction = style.diction
        if language := style.traits.get(voice, Traits()).language:
            diction = replace(diction, languages=(language,))
        return _OrpheusSpeaker(self.codec, diction, self._prompts, voice)


@dataclass
class _OrpheusSpeaker(Speaker):
    codes_per_frame = CODES_PER_FRAME

    prompts: Prompts
    voice: str

    def request(self, words: str) -> pb.GenerateRequest:
        return self.prompts.speech_request(words, self.voice)

    def new_parser(self) -> TokenParser:
        return SnacTokenParser(self.prompts.first_code_id).feed

    def conditioning(self, seed: int | None) -> list[int]:
        """The seed of the decoder's noise."""
        return [(seed or 0) % 2**64]
