"""The failover policy: which requests to blame for a lost worker, and where each may retry.

Most losses have nothing to do with the requests that meet them, and must cost none of those. But a
request may be what kills its workers, and must not take the fleet. Nothing here does any I/O.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol, TypeVar

_MOST_LOSSES = 3


class Loss(Enum):
    """How a request lost its worker."""

    HAND_BACK = auto()  # a draining worker gave the request back
    CONNECTION = auto()  # the worker was killed, or froze, or was cut off
    ENGINE = auto()  # the worker says that its engine died, or it makes no step


class RetryClass(Enum):
    """Sorts the requests that wait for a worker by their past losses. The first listed go first."""

    BLAMED_TWICE = auto()  # it was blamed for two workers in a row
    BLAMED_RUNNING = auto()  # for one, which had been giving it tokens
    BLAMED_STARTING = auto()  # for one, which had given it none
    BLAMELESS = auto()

    @property
    def num_workers_needed(self) -> int:
        return 2 if self is RetryClass.BLAMED_TWICE else 1


_KEPT_APART_FROM = {
    RetryClass.BLAMED_TWICE: RetryClass.BLAMED_TWICE,
    RetryClass.BLAMED_STARTING: RetryClass.BLAMED_RUNNING,
}


@dataclass(slots=True)
class FailureCount:
    """Counts the losses that one generation is blamed for, over all its workers and versions."""

    num_strikes: int = 0  # since it last gained a token that it can keep
    num_lasting_strikes: int = 0  # no token clears these: failed engines and fresh starts
    was_running: bool = False  # at its last strike

    @property
    def retry_class(self) -> RetryClass:
        if self.num_strikes == 1:
            return RetryClass.BLAMED_RUNNING if self.was_running else RetryClass.BLAMED_STARTING
        return RetryClass.BLAMED_TWICE if self.num_strikes else RetryClass.BLAMELESS

    @property
    def is_exhausted(self) -> bool:
        """Whether it has lost too many workers to be given another."""
        return max(self.num_strikes, self.num_lasting_strikes) >= _MOST_LOSSES


class LostRequest(NamedTuple):
    """A request that had been sent to a lost worker, and how it fared there."""

    failures: FailureCount
    got_tokens: bool
    can_resume: bool  # else it loses those tokens, and starts over


def assign_blame(loss: Loss, requests: Sequence[LostRequest]) -> None:
    """Updates the failure counts of all the requests that one worker had when it was lost."""
    running = [request for request in requests if request.got_tokens]
    starting = [request for request in requests if not request.got_tokens]
    blamed_twice = [
        request for request in starting if request.failures.retry_class is RetryClass.BLAMED_TWICE
    ]
    for request in running:
        if request.can_resume:
            request.failures.num_strikes = 0
    if loss is Loss.HAND_BACK:
        return

    is_explained = any(request.failures.num_strikes for request in starting)
    for request in running:
        if (loss is Loss.ENGINE or not request.can_resume) and not is_explained:
            request.failures.num_lasting_strikes += 1
    # When a connection drops under many running streams, nothing points at any of them.
    is_telling = loss is Loss.ENGINE or len(requests) == 1
    for request in blamed_twice or (requests if is_telling else starting):
        request.failures.num_strikes += 1
        request.failures.was_running = request.got_tokens


class Worker(Protocol):
    """What the policy needs to know of a link."""

    @property
    def is_live(self) -> bool: ...

    def has_unproven(self, retry_class: RetryClass) -> bool:
        """Whether it holds a request of that class, and has yet to give it a token."""


W = TypeVar("W", bound=Worker)


def eligible_workers(retry_class: RetryClass, workers: Sequence[W]) -> list[W]:
    """The workers that may take a request of this class now.

    Blamed requests are kept apart until their first token, so that a next loss shows whose it is.
    One that was blamed twice has no other like it beside it, and leaves one worker untouched. One
    that was starting is a likelier cause than those that were running, so it waits for them.
    """
    live = [worker for worker in workers if worker.is_live]
    if avoided := _KEPT_APART_FROM.get(retry_class):
        live = [worker for worker in live if not worker.has_unproven(avoided)]
    return live if len(live) >= retry_class.num_workers_needed else []
