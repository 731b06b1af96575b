"""All that a narration needs of a speech family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.speech.codec import Codec
from tokenwire_router.speech.script.sentences import MAX_SPOKEN_LENGTH, spoken_length

TokenParser = Callable[[list[int]], list[int]]

# About three times the usual pace of 15 letters a second, and some seconds for pauses.
_SPARE_SECONDS = 4
_SLOWEST_LETTERS_PER_SECOND = 5
_SECONDS_PER_TAG = 4  # Maya1's makers count 300 to 400 tokens for a <laugh>


@dataclass(frozen=True)
class Diction:
    """How text has to be prepared for a voice."""

    languages: tuple[str, ...]  # ISO 639 codes, the likeliest first
    tags: tuple[str, ...] = ()  # such as "<laugh>"
    closing_tags: tuple[str, ...] = ()  # those that belong to the sentence before them
    max_length: int = MAX_SPOKEN_LENGTH  # of a phrase


@dataclass
class Speaker(ABC):
    """One voice of one model, for one request."""

    codes_per_frame: ClassVar[int] = 1

    codec: Codec
    diction: Diction

    async def get_ready(self, permit: Permit) -> None:  # noqa: B027
        """Comes first, and may wait for a worker."""

    @abstractmethod
    def request(self, words: str) -> pb.GenerateRequest:
        """Has the model say these words."""

    @abstractmethod
    def new_parser(self) -> TokenParser:
        """Turns the tokens of one generation, as they come, into whole frames of codes."""

    @abstractmethod
    def conditioning(self, seed: int | None) -> list[int]:
        """What the codec needs besides the codes."""


def token_budget(words: str, tokens_per_second: float, tags: Iterable[str] = ()) -> int:
    """A model that needs more has run away."""
    longest_s: float = _SPARE_SECONDS
    for tag in tags:
        longest_s += _SECONDS_PER_TAG * words.count(tag)
        words = words.replace(tag, "")
    longest_s += spoken_length(words) / _SLOWEST_LETTERS_PER_SECOND
    return round(longest_s * tokens_per_second)


def token_ranges(token_ids: Iterable[int]) -> list[pb.TokenRange]:
    members = set(token_ids)
    starts = sorted(n for n in members if n - 1 not in members)
    ends = sorted(n + 1 for n in members if n + 1 not in members)
    return [pb.TokenRange(start=start, end=end) for start, end in zip(starts, ends, strict=True)]
