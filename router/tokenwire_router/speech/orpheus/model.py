"""The Orpheus family's `SpeechModel` and `Speaker`."""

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
from tokenwire_router.speech.model import Speaker, SpeechModel, TokenParser
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.orpheus.prompts import OrpheusPrompts
from tokenwire_router.speech.orpheus.styles import STYLES, SpeechStyle, VoiceTraits
from tokenwire_router.speech.orpheus.voice_names import clean_description, voices_by_name
from tokenwire_router.speech.preprocess.languages import OTHER
from tokenwire_router.speech.voice_store import VoiceStore, no_such_voice
from tokenwire_router.text.tokenizer import ModelTokenizer


class OrpheusModel(SpeechModel):
    """A loaded checkpoint of the Orpheus family, with the voices of its style."""

    codec_flag = "--snac"

    def __init__(
        self, style: SpeechStyle, voices: dict[str, str], prompts: OrpheusPrompts, codec: Codec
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
        voices = voices_by_name(style, model.voices)
        prompts = await asyncio.to_thread(OrpheusPrompts, style, tokenizer, voices.values())
        return cls(style, voices, prompts, await Codec.start(snac_spec(settings.snac), settings))

    async def find_speaker(self, options: SpeechOptions, tenant: str) -> Speaker:
        style = self._style
        if not (voice := self._voices.get(unicodedata.normalize("NFC", options.voice_name))):
            raise no_such_voice(options.voice_name)
        if not style.default_voices:
            voice = clean_description(options.instructions) or voice
        text_rules = style.text_rules
        if language := style.traits.get(voice, VoiceTraits()).language:
            text_rules = replace(text_rules, languages=(language,))
        elif style.default_voices and voice not in style.traits:  # it may speak any language
            text_rules = replace(text_rules, languages=(OTHER, "en"))
        return _OrpheusSpeaker(self.codec, text_rules, self._prompts, voice)


@dataclass
class _OrpheusSpeaker(Speaker):
    """Speaks with a voice that is a name or a description in the prompt."""

    codes_per_frame = CODES_PER_FRAME

    prompts: OrpheusPrompts
    voice: str

    def build_request(self, words: str) -> pb.GenerateRequest:
        return self.prompts.speech_request(words, self.voice)

    def new_parser(self) -> TokenParser:
        return SnacTokenParser(self.prompts.first_code_id).feed

    def conditioning(self, seed: int | None) -> list[int]:
        """Gives the seed of the decoder's noise."""
        return [(seed or 0) % 2**64]
