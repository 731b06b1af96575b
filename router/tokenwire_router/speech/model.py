"""The interfaces that a family of speech models implements, and helpers for its prompts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.speech.codec import Codec
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.preprocess.sentences import MAX_SPOKEN_LENGTH, spoken_length
from tokenwire_router.speech.voice_store import Voice, VoiceAttributes, VoiceStore, VoiceStyle
from tokenwire_router.text.tokenizer import ModelTokenizer

TokenParser = Callable[[list[int]], list[int]]

# About three times the usual pace of 15 letters a second, and some seconds for pauses.
_SPARE_SECONDS = 4
_SLOWEST_LETTERS_PER_SECOND = 5
_SECONDS_PER_TAG = 4  # Maya1's makers count 300 to 400 tokens for a <laugh>


@dataclass(frozen=True)
class TextRules:
    """Says how text has to be prepared for a voice."""

    languages: tuple[str, ...]  # ISO 639 codes, the likeliest first
    tags: tuple[str, ...] = ()  # such as "<laugh>"
    closing_tags: tuple[str, ...] = ()  # those that belong to the sentence before them
    max_length: int = MAX_SPOKEN_LENGTH  # of a sentence, by `spoken_length`


@dataclass
class Speaker(ABC):
    """One voice of one model, for one request. It is all that a narration knows of a family."""

    codes_per_frame: ClassVar[int] = 1

    codec: Codec
    text_rules: TextRules

    async def prepare(self, permit: Permit) -> None:  # noqa: B027
        """Makes the voice ready, before any other call. That may design it, and store it."""

    @abstractmethod
    def build_request(self, words: str) -> pb.GenerateRequest:
        """Builds the request that has the model say these words."""

    @abstractmethod
    def new_parser(self) -> TokenParser:
        """Makes the parser that turns one generation's tokens into whole frames of codes."""

    @abstractmethod
    def conditioning(self, seed: int | None) -> list[int]:
        """What the codec needs besides the codes, such as a voice or a seed."""


def token_budget(words: str, tokens_per_second: float, tags: Iterable[str] = ()) -> int:
    """The most tokens that these words may take. A model that needs more has run away."""
    longest_s: float = _SPARE_SECONDS
    for tag in tags:
        longest_s += _SECONDS_PER_TAG * words.count(tag)
        words = words.replace(tag, "")
    longest_s += spoken_length(words) / _SLOWEST_LETTERS_PER_SECOND
    return round(longest_s * tokens_per_second)


def token_ranges(token_ids: Iterable[int]) -> list[pb.TokenRange]:
    """Merges token IDs into the fewest ranges, for a request's `allowed_ranges`."""
    members = set(token_ids)
    starts = sorted(n for n in members if n - 1 not in members)
    ends = sorted(n + 1 for n in members if n + 1 not in members)
    return [pb.TokenRange(start=start, end=end) for start, end in zip(starts, ends, strict=True)]


class VoiceMaker(Protocol):
    """Makes new voices, for a model that can speak with stored ones."""

    async def design(self, permit: Permit, attributes: VoiceAttributes, seed: int | None) -> Voice:
        """Has the model invent a voice with these attributes."""

    async def clone(self, sample: bytes, tenant: str) -> Voice:
        """Makes a voice from an audio file."""

    def from_codes(self, global_codes: list[int], style: VoiceStyle | None = None) -> Voice:
        """Makes a voice from codes that the client gives."""

    async def create_built_in(self, permit: Permit, name: str) -> Voice:
        """Designs and stores the voice for one of OpenAI's names, unless it is stored already."""


class SpeechModel(ABC):
    """A loaded speech model: its codec and its voices. Each family has a subclass."""

    codec: Codec
    codec_flag: str  # the router's flag that names the codec's checkpoint
    voice_names: Collection[str]  # those that need no file, with OpenAI's among them
    voice_maker: VoiceMaker | None = None  # None: it has no other voices

    def may_have(self, voice_name: str) -> int:
        """Ranks this model for a voice: 2 if it has it, 1 if a stored one may do, and else 0."""
        return 2 if voice_name in self.voice_names else int(self.voice_maker is not None)

    @classmethod
    @abstractmethod
    async def start(
        cls, model: pb.Model, tokenizer: ModelTokenizer, store: VoiceStore, settings: Settings
    ) -> Self:
        """Loads the model's prompts and starts its codec.

        It raises `KeyError` for a token that the tokenizer lacks, or `CodecFailed`.
        """

    @abstractmethod
    async def find_speaker(self, options: SpeechOptions, tenant: str) -> Speaker:
        """Gives the speaker for a request's voice, or raises. It needs no worker."""
