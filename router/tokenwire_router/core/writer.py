"""How the core hands a text reply to an edge. Speech has its own events, in `speech/events.py`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.text.reply.logprobs import RankedPlace, TokenLogprob
from tokenwire_router.text.reply.sections import Section


class Finish(NamedTuple):
    """Why a choice ended."""

    reason: Literal["stop", "length", "tool_calls"]
    stop_string: str | None = None  # the one that matched


class Usage(NamedTuple):
    """The tokens that a reply took."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int


class ReplyWriter:
    """Puts one choice of a reply into a protocol. It ignores what a subclass does not override.

    A choice is one or more sections of reasoning, content or a call, and its writer is called so:

        start (begin_section write* end_section)+ finish

    A choice that fails breaks off anywhere. The calls come straight from the loop that reads a
    worker's steps, so none may block. One that raises fails its own request alone.
    """

    __slots__ = ()

    is_batched = False  # whether the texts of tokens that come close together are joined

    def start(self, prompt_tokens: int) -> None:
        """Learns the length of the prompt, before any worker is asked."""

    async def make_room(self, echo: str) -> None:
        """Prepares for an echoed prompt, which may be huge, and may wait for the client."""

    def begin_section(self, section: Section) -> None:
        """Opens a section. Its first text, or its end, follows at once."""

    def write(self, texts: list[str], now: float) -> None:
        """Adds to the open section, with one delta for each text. A call's is its arguments."""

    def end_section(self, is_whole: bool) -> None:
        """Closes the open section. The next one, or the finish, follows at once.

        Only the last can be cut short. A call that is not whole must not be run.
        """

    def finish(self, finish: Finish) -> None:
        """Ends the choice."""

    def add_logprob(self, logprob: TokenLogprob) -> None:
        """Takes a token's log probabilities, before its text is written."""

    async def send_logprobs(self) -> None:
        """Passes on an echo's logprobs so far, which no text follows. May wait for the client."""

    async def add_prompt_ids(self, token_ids: Sequence[int]) -> None:
        """Takes the prompt's IDs before all else, if they were asked for. May wait likewise."""

    def add_token_id(self, token_id: int) -> None:
        """Takes the ID of each token, before its text, if the prompt's were given."""

    def add_prompt_logprobs(self, places: list[RankedPlace]) -> None:
        """Takes the next of the prompt's ranked tokens, which only a whole reply has."""

    def report_progress(self, prefill: pb.Prefill) -> None:
        """Learns how much of the prompt the worker has read, if the request asked to know."""

    def report_failover(self) -> None:
        """Learns that the worker was lost, and that the choice goes on at another."""

    def discard(self) -> bool:
        """Returns whether the choice can start over, and if so drops whatever is buffered of it.

        It cannot once the client has some of it.
        """
        return False

    def rename_model(self, name: str) -> bool:
        """Has a discarded choice name the other model that starts it over, if it still can."""
        return False


class Relay(ReplyWriter):
    """Stands before another writer, and passes on the news that is not of the reply's text."""

    def __init__(self, writer: ReplyWriter) -> None:
        self._writer = writer

    def start(self, prompt_tokens: int) -> None:
        self._writer.start(prompt_tokens)

    def add_logprob(self, logprob: TokenLogprob) -> None:
        self._writer.add_logprob(logprob)

    def report_progress(self, prefill: pb.Prefill) -> None:
        self._writer.report_progress(prefill)

    def report_failover(self) -> None:
        self._writer.report_failover()
