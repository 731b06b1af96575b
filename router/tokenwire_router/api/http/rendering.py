"""What a route has to say about the spelling of its replies. All else is shared."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from tokenwire_router.api.http import sse
from tokenwire_router.core.events import Finish, Usage
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import CONTENT, Section
from tokenwire_router.typedefs import Json

TEXT_GOES_HERE = "\0"
BLANK = b"\0"  # no JSON holds this byte
_STOP = Finish("stop")


@dataclass
class Output:
    """All of one choice."""

    sections: list[tuple[Section, list[str]]] = field(default_factory=lambda: [(CONTENT, [])])
    logprobs: Json | None = None  # as `logprobs_field` spells them, with each list encoded
    finish: Finish = _STOP

    def text(self, wanted: Section) -> str:
        return "".join("".join(pieces) for section, pieces in self.sections if section is wanted)


class ChoiceEvents(Protocol):
    """The events of one streamed choice. Each method's result must be sent, and in order."""

    logprobs: list[TokenLogprob]  # the next event with text takes these along
    form: bytes  # the present section's event, with blanks; empty if more than its text varies

    def begin(self, section: Section) -> bytes: ...

    def text(self, texts: list[str]) -> bytes:
        """An event for each. This is on the path of every token."""

    def idle(self, extra_fields: Json) -> bytes:
        """A valid event that adds nothing to the reply."""

    def end(self, finish: Finish) -> bytes: ...


class Rendering(Protocol):
    """Spells one reply, whole or as events."""

    num_choices: int
    beats_per_event: int  # one in so many heartbeats is an event, in any style; 0 for none

    def whole(self, outputs: Sequence[Output], usage: Usage) -> Json: ...

    def opening(self) -> bytes: ...

    def events_of_choice(self, index: int) -> ChoiceEvents: ...

    def closing(self, usage: Usage) -> bytes: ...

    def failure(self, error: Failure) -> bytes: ...

    def error_json(self, failure: Failure) -> Json: ...


@runtime_checkable
class SpellsLogprobs(Protocol):
    """What a rendering adds, if its route gives log probabilities."""

    def logprobs_field(self, logprobs: list[TokenLogprob], text_offset: int) -> Json:
        """Each list in it has an item for each token."""


def with_blanks(event: bytes) -> bytes:
    """Leaves a `BLANK` for each `TEXT_GOES_HERE`, so that a token needs no JSON object."""
    return event.replace(sse.encode_json(TEXT_GOES_HERE), BLANK)
