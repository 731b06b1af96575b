"""The limit on the memory that all clients hold together, whatever their protocol."""

from collections import Counter, defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Protocol

from tokenwire_router.context import RequestContext
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.limits import (
    BUDGET_BYTES,
    HUGE_REQUESTS_BUDGET_BYTES,
    MIN_BACKLOGS_BUDGET_BYTES,
    ORDINARY_REQUEST_BYTES,
    SMALL_REQUEST_BYTES,
)
from tokenwire_router.runtime.memory import HeapTrimmer, map_large_buffers

_TRIM_THRESHOLD_BYTES = 32 << 20
_MAPPING_THRESHOLD_BYTES = 64 << 20
_UNCOUNTED_BACKLOG_BYTES = 16 << 10
_BYTES_PER_TOKEN_ID = 8  # protobuf doubles a list as it parses it, and keeps the shorter ones

_size = attrgetter("num_bytes_held")


class _Holder(Protocol):
    """A request or a backlog."""

    tenant: str
    num_bytes_held: int

    def interrupt(self, failure: Failure) -> None: ...


class ByteBudget:
    """Counts the bytes that clients hold, and refuses the largest first when they run out.

    A small request always passes. Huge ones, sessions and backlogs cannot take the part that is
    kept for ordinary ones, such as an agent's turn. A tenant may use all the rest, until another
    needs some of it. `serving` releases what a request holds when it ends.
    """

    def __init__(self) -> None:
        self.num_bytes_held = 0
        self._holders: defaultdict[str, set[_Holder]] = defaultdict(set)
        self._bytes_by_tenant: Counter[str] = Counter()
        self._backlogs: set[Backlog] = set()
        self._num_backlog_bytes = 0
        self._trimmer = HeapTrimmer()

    def check_room(self, context: RequestContext, num_bytes: int) -> None:
        """Raises if the request could not hold a total of `num_bytes` now."""
        self._find_victims(context, num_bytes, _limit_for(num_bytes))

    def hold(self, context: RequestContext, num_bytes: int) -> None:
        """Sets the total that the request holds, or raises. Holding less is never refused."""
        self._reserve(context, num_bytes, _limit_for(num_bytes))

    def keep(self, context: RequestContext, num_bytes: int) -> None:
        """Does as `hold` for a session, whose bytes stay for as long as its client likes."""
        self._reserve(context, num_bytes, HUGE_REQUESTS_BUDGET_BYTES)

    def add(self, context: RequestContext, num_bytes: int) -> None:
        """Adds to what the request holds, or raises."""
        self.hold(context, context.num_bytes_held + num_bytes)

    def add_tokens(self, context: RequestContext, num_tokens: int) -> None:
        """Adds a prompt's token IDs to what the request holds, unless they are few, or raises."""
        if (num_bytes := _BYTES_PER_TOKEN_ID * num_tokens) > SMALL_REQUEST_BYTES:
            self.add(context, num_bytes)

    def release(self, context: RequestContext) -> None:
        """Releases all that the request holds."""
        if context.num_bytes_held:
            self._set(context, 0)

    def count_backlog(self, backlog: "Backlog", num_bytes: int) -> None:
        """Sets a backlog's size. It cannot be refused, so the largest are dropped instead."""
        has_grown = num_bytes > backlog.num_bytes_held
        self._set(backlog, num_bytes)
        while (
            has_grown
            and self.num_bytes_held > HUGE_REQUESTS_BUDGET_BYTES
            and self._num_backlog_bytes > MIN_BACKLOGS_BUDGET_BYTES
        ):
            by_tenant = self._bytes_by_tenant
            largest = max(self._backlogs, key=lambda b: (by_tenant[b.tenant], b.num_bytes_held))
            self._evict(largest, HUGE_REQUESTS_BUDGET_BYTES)

    def _reserve(self, context: RequestContext, num_bytes: int, limit: int) -> None:
        if context.has_ended:  # a task of its may outlive it, and nothing would release this
            return
        if num_bytes > context.num_bytes_held:
            for victim in self._find_victims(context, num_bytes, limit):
                self._evict(victim, limit)
        self._set(context, num_bytes)

    def _find_victims(self, context: RequestContext, num_bytes: int, limit: int) -> list[_Holder]:
        """What must end for the request to fit: the largest holders of tenants that hold more."""
        growth = num_bytes - context.num_bytes_held
        excess = self.num_bytes_held + growth - limit
        if excess <= 0 or num_bytes <= SMALL_REQUEST_BYTES:
            return []
        if num_bytes > limit:
            message = f"The request and its reply need more than the limit of {limit >> 20} MiB."
            raise Failure(Kind.TOO_LARGE, message, code="request_too_large")
        totals = self._bytes_by_tenant.copy()
        totals[context.tenant] += growth
        victims: list[_Holder] = []
        while excess > 0:
            [(tenant, most)] = totals.most_common(1)
            if most <= totals[context.tenant]:
                raise _used_up(limit)
            victims.append(victim := max(self._holders[tenant].difference(victims), key=_size))
            totals[tenant] -= victim.num_bytes_held
            excess -= victim.num_bytes_held
        return victims

    def _evict(self, holder: _Holder, limit: int) -> None:
        self._set(holder, 0)
        holder.interrupt(_used_up(limit))

    def _set(self, holder: _Holder, num_bytes: int) -> None:
        tenant, before = holder.tenant, holder.num_bytes_held
        if not (growth := num_bytes - before):
            return
        was_heavy = before > ORDINARY_REQUEST_BYTES or self.num_bytes_held > _TRIM_THRESHOLD_BYTES
        if was_heavy and growth < 0:
            self._trimmer.on_load_shrink()
        elif self.num_bytes_held <= ORDINARY_REQUEST_BYTES < self.num_bytes_held + growth:
            self._trimmer.on_load_begin()

        holder.num_bytes_held = num_bytes
        was_tight = self.num_bytes_held > _MAPPING_THRESHOLD_BYTES
        self.num_bytes_held += growth
        if was_tight != (self.num_bytes_held > _MAPPING_THRESHOLD_BYTES):
            map_large_buffers(not was_tight)
        self._bytes_by_tenant[tenant] += growth
        update = set.add if num_bytes else set.remove
        update(self._holders[tenant], holder)
        if not self._holders[tenant]:
            del self._holders[tenant], self._bytes_by_tenant[tenant]
        if isinstance(holder, Backlog):
            self._num_backlog_bytes += growth
            update(self._backlogs, holder)


class Backlog:
    """The bytes that wait in a buffer of one client, such as output that it has not read.

    The budget may call `drop`, which must get rid of them. Call `close` when the buffer is gone.
    """

    __slots__ = ("_budget", "_drop", "num_bytes_held", "tenant")

    def __init__(self, budget: ByteBudget, tenant: str, drop: Callable[[Failure], None]) -> None:
        self.tenant = tenant
        self.num_bytes_held = 0
        self._budget = budget
        self._drop: Callable[[Failure], None] | None = drop

    def resize(self, num_bytes: int) -> None:
        if self._drop and (self.num_bytes_held or num_bytes > _UNCOUNTED_BACKLOG_BYTES):
            self._budget.count_backlog(self, num_bytes)

    def close(self) -> None:
        self.resize(0)
        self._drop = None

    def interrupt(self, failure: Failure) -> None:
        drop, self._drop = self._drop, None
        if drop:
            drop(failure)


def _limit_for(num_bytes: int) -> int:
    return HUGE_REQUESTS_BUDGET_BYTES if num_bytes > ORDINARY_REQUEST_BYTES else BUDGET_BYTES


def _used_up(limit: int) -> Failure:
    message = (
        f"Large requests, sessions and unread output have used up the router's budget of "
        f"{limit >> 20} MiB. Try again shortly."
    )
    return Failure(Kind.OVERLOADED, message, code="overloaded")
