"""What the core tells an edge about a text reply. Events are plain calls on a sink.

Those of speech are in `speech/events.py`.
"""

from typing import Literal, NamedTuple

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.shortcut import TextShortcut
from tokenwire_router.fleet.generation import Shortcut
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.text.reply.token_tables import KnownTexts

FinishReason = Literal["stop", "length", "tool_calls"]


class Finish(NamedTuple):
    reason: FinishReason
    stop_string: str | None = None  # the one that matched
    has_cut_call: bool = False  # the last section is a streamed call that must not be run


class Usage(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int


class TextSink:
    """Takes the events of one choice, and ignores those that a subclass does not want.

    They come straight from the loop that reads a worker's steps, so none may block. One that
    raises fails its own request alone.
    """

    __slots__ = ()

    def start(self, prompt_tokens: int) -> None:
        """Comes first, before any worker is asked."""

    async def make_room(self, echo: str) -> None:
        """Comes before an echoed prompt. Unlike tokens, that can wait for the client."""

    def begin(self, section: Section, now: float) -> None:
        """Until the first call of this, text is content."""

    def feed(self, pieces: list[str], now: float) -> None:
        """Text of the present section, a piece for each token. A call's text is its arguments."""

    def shortcut(self, texts: KnownTexts) -> Shortcut:
        """What does the work of `feed` for the tokens in `texts`, until the next event."""
        return TextShortcut(texts, self.feed)

    def add_logprob(self, logprob: TokenLogprob) -> None:
        """Comes before the text of its token."""

    def report_progress(self, prefill: pb.Prefill) -> None:
        """How much of the prompt the worker has read, if the request asked to know."""

    def report_move(self) -> None:
        """The worker was lost, and the reply goes on at another."""

    def discard(self) -> bool:
        """Forgets all that it was given and says so, unless the client has some of it."""
        return False

    def finish(self, finish: Finish) -> None:
        """Comes last, unless the reply fails."""
