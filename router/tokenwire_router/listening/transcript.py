"""What a transcription is asked for, and what it gives. The edges can import it without numpy."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

from tokenwire_router.text.reply.logprobs import TokenLogprob


@dataclass(frozen=True, slots=True)
class TranscriptionOptions:
    """How to transcribe. With no `languages`, the model detects any that it knows."""

    languages: tuple[str, ...] = ()
    prompt: str = ""
    keywords: tuple[str, ...] = ()
    translates: bool = False  # into English
    temperature: float = 0
    threshold: float = 0.5  # the voice detector's probability at which speech begins
    has_logprobs: bool = False


@dataclass(slots=True)
class Segment:
    """The words between two of the model's timestamps. Its times count from the audio's start."""

    start_s: float
    end_s: float
    text: str  # with its leading space, unless it is the first
    token_ids: list[int]
    logprobs: list[TokenLogprob]
    window_start_s: float  # of the audio that the model was given
    temperature: float
    speech_probability: float  # the voice detector's highest


@dataclass(slots=True)
class Transcript:
    """All that was said. `language` is a code, or None if nothing was said and none was given."""

    segments: list[Segment]
    language: str | None
    duration_s: float
    input_tokens: int
    output_tokens: int

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments)


OnSegment = Callable[[Segment], None]


def compression_ratio(text: str) -> float:
    """How repetitive a text is. It counts characters, so that no script looks so by nature."""
    return len(text) / len(zlib.compress(text.encode()))
