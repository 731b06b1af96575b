"""Spark-TTS's `SpeechModel` and `Speaker`."""

from dataclasses import dataclass
from typing import Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.bicodec import BiCodecTokenParser
from tokenwire_router.bicodec.spec import bicodec_spec
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.speech.codec import Codec
from tokenwire_router.speech.model import Speaker, SpeechModel, TextRules, TokenParser
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.spark.prompts import SparkPrompts
from tokenwire_router.speech.spark.voice_maker import SparkVoiceMaker
from tokenwire_router.speech.voice_store import BUILT_IN_VOICES, Voice, VoiceStore
from tokenwire_router.text.tokenizer import ModelTokenizer

_TEXT_RULES = TextRules(languages=("en", "zh"))


class SparkModel(SpeechModel):
    """A loaded Spark-TTS checkpoint, which speaks with stored voices."""

    codec_flag = "--codec"
    voice_names = BUILT_IN_VOICES.keys()
    voice_maker: SparkVoiceMaker

    def __init__(
        self, prompts: SparkPrompts, parser: BiCodecTokenParser, codec: Codec, store: VoiceStore
    ) -> None:
        self.codec = codec
        self.voice_maker = SparkVoiceMaker(prompts, codec, store)
        self.prompts = prompts
        self._parser = parser

    @classmethod
    async def start(
        cls, model: pb.Model, tokenizer: ModelTokenizer, store: VoiceStore, settings: Settings
    ) -> Self:
        prompts = SparkPrompts(tokenizer, model.end_token_ids)
        revision = None if settings.codec else model.revision
        spec = bicodec_spec(settings.codec or model.source, settings.lookahead, revision)
        codec = await Codec.start(spec, settings)
        return cls(prompts, BiCodecTokenParser(tokenizer.added_token_ids), codec, store)

    async def find_speaker(self, options: SpeechOptions, tenant: str) -> Speaker:
        name = options.voice_name
        voice = await self.voice_maker.find(name, tenant)
        return _SparkSpeaker(self.codec, _TEXT_RULES, self, name, voice)

    def parse(self, token_ids: list[int]) -> list[int]:
        """Gives the semantic codes among these tokens."""
        codes: list[int] = []
        self._parser.parse_into(token_ids, codes, [])
        return codes


@dataclass
class _SparkSpeaker(Speaker):
    """Speaks with a stored voice, whose global codes go to both the prompt and the codec."""

    model: SparkModel
    name: str
    voice: Voice | None  # None for a built-in one, until it has been created

    async def prepare(self, permit: Permit) -> None:
        self.voice = self.voice or await self.model.voice_maker.create_built_in(permit, self.name)

    def build_request(self, words: str) -> pb.GenerateRequest:
        assert self.voice
        return self.model.prompts.speech_request(words, self.voice)

    def new_parser(self) -> TokenParser:
        return self.model.parse

    def conditioning(self, seed: int | None) -> list[int]:
        assert self.voice
        return self.voice.global_codes
