"""The failover policy: what a lost worker counts against, and where a request may run after that.

Most losses have nothing to do with the requests that meet them, and must cost none of those. But a
request may be what kills its workers, and nothing in one loss tells the two apart. So each loss
counts against every request there, and one with two runs apart from its like, where a third loss
can be its own alone. Nothing here does any I/O.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

_LOSSES_OF_A_SUSPECT = 2


@dataclass(eq=False, slots=True)
class Loss:
    """One worker that was killed, froze, was cut off or lost its engine. A drain is no loss."""

    is_explained: bool = False  # by a request that was convicted, so it counts against no other


class LossRecord:
    """The losses of one request: of all its generations, and of its client's retries."""

    __slots__ = ("_merged_into", "has_succeeded", "is_convicted", "losses", "num_tokens", "workers")

    def __init__(self) -> None:
        self.losses: set[Loss] = set()
        self.workers: dict[object, int] = {}  # how many of its generations each one has now
        self.num_tokens = 0  # the most that a lost generation had
        self.is_convicted = False
        self.has_succeeded = False  # since its last loss
        self._merged_into: LossRecord | None = None

    @property
    def current(self) -> "LossRecord":
        """The record that stands for this one, after any merges."""
        record = self
        while record._merged_into:
            record = record._merged_into
        return record

    @property
    def num_losses(self) -> int:
        return sum(not loss.is_explained for loss in self.losses) if self.losses else 0

    @property
    def is_suspect(self) -> bool:
        return self.num_losses >= _LOSSES_OF_A_SUSPECT

    @property
    def max_workers(self) -> int:
        """How many it may be at together: so few that losing them all only makes it a suspect."""
        return max(_LOSSES_OF_A_SUSPECT - self.num_losses, 1)

    def enter(self, worker: object, count: int = 1) -> None:
        self.workers[worker] = self.workers.get(worker, 0) + count

    def leave(self, worker: object) -> None:
        self.workers[worker] -= 1
        if not self.workers[worker]:
            del self.workers[worker]

    def absorb(self, other: "LossRecord") -> None:
        """Takes over the record of a request that has turned out to be the same as this one."""
        if other is not self:
            self.losses |= other.losses
            self.num_tokens = max(self.num_tokens, other.num_tokens)
            self.is_convicted |= other.is_convicted
            while other.workers:
                self.enter(*other.workers.popitem())
            other._merged_into = self

    def acquit(self) -> None:
        """Forgets the losses of a request that has run to its end."""
        self.losses.clear()
        self.has_succeeded = not self.is_convicted


def assign_blame(present: Iterable[LossRecord], apart: Iterable[LossRecord]) -> LossRecord | None:
    """Counts a worker's loss against the requests there, and returns any that this convicts.

    `apart` are those among them that came to it as suspects, the earliest first.
    """
    culprit = next((record for record in apart if record.is_suspect), None)
    loss = Loss()
    for record in present:
        record.losses.add(loss)
    if culprit:
        culprit.is_convicted = True
        for loss in culprit.losses:
            loss.is_explained = True
    return culprit


class Worker(Protocol):
    """What the policy needs to know of a ready link."""

    @property
    def is_live(self) -> bool: ...

    @property
    def num_requests(self) -> int: ...

    def has_suspect_besides(self, record: LossRecord) -> bool: ...


W = TypeVar("W", bound=Worker)


def eligible_workers(record: LossRecord, ready: Sequence[W], *, has_waited: bool) -> list[W]:
    """The workers that may take a generation of this request now.

    `has_waited` says that suspects have waited long enough for a second worker to come.
    """
    live = [worker for worker in ready if worker.is_live]
    if not (record.workers or record.losses):
        return live
    own = [worker for worker in ready if worker in record.workers]
    if len(own) >= record.max_workers:
        live = [worker for worker in own if worker.is_live]
    elif record.is_suspect and len(live) == 1 and not _may_have_last(record, live[0], has_waited):
        return []
    if not record.num_losses:
        return live
    # One with a single loss also keeps away if it can, lest a suspect be convicted in its stead.
    apart = [worker for worker in live if not worker.has_suspect_besides(record)]
    return apart if apart or record.is_suspect else live


def _may_have_last(record: LossRecord, last: Worker, has_waited: bool) -> bool:
    """Whether a suspect may risk the only worker. One that never got a token is the most feared."""
    is_idle = not last.num_requests
    return (is_idle or has_waited) if record.num_tokens else (is_idle and has_waited)


def priority(record: LossRecord, num_ready: int) -> tuple[bool, int]:
    """Sorts the requests that have lost workers. Suspects go after the others.

    The one with the fewest tokens is the likeliest culprit. It goes first, since its conviction
    frees the rest, but last if that would cost them the only worker.
    """
    if not record.is_suspect:
        return False, 0
    return True, record.num_tokens if num_ready > 1 else -record.num_tokens
