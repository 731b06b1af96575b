"""The limit on the memory that all requests hold together, whatever their protocol."""

import asyncio

from tokenwire_router.context import RequestContext
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.limits import (
    BUDGET_BYTES,
    HUGE_REQUESTS_BUDGET_BYTES,
    ORDINARY_REQUEST_BYTES,
    SMALL_REQUEST_BYTES,
)
from tokenwire_router.runtime.memory import return_freed_memory

_TRIM_THRESHOLD_BYTES = 32 << 20
_TRIM_DELAY_S = 2


class ByteBudget:
    """Counts the bytes that requests hold, and refuses the largest first when they run out.

    A small request always passes, and huge ones cannot take the part that is kept for ordinary
    ones, such as an agent's turn. `serving` releases what a request holds when it ends.
    """

    def __init__(self) -> None:
        self.num_bytes_held = 0
        self._is_trim_due = False

    def check_room(self, context: RequestContext, num_bytes: int) -> None:
        """Raises if the request could not hold a total of `num_bytes` now."""
        if num_bytes <= SMALL_REQUEST_BYTES:
            return
        is_huge = num_bytes > ORDINARY_REQUEST_BYTES
        limit = HUGE_REQUESTS_BUDGET_BYTES if is_huge else BUDGET_BYTES
        if num_bytes > limit:
            message = f"The request and its reply need more than the limit of {limit >> 20} MiB."
            raise Failure(Kind.TOO_LARGE, message, code="request_too_large")
        if self.num_bytes_held - context.num_bytes_held + num_bytes > limit:
            message = f"Large requests have used up the router's budget of {limit >> 20} MiB."
            raise Failure(Kind.OVERLOADED, f"{message} Try again shortly.", code="overloaded")

    def hold(self, context: RequestContext, num_bytes: int) -> None:
        """Sets the total that the request holds, or raises. Holding less is never refused."""
        if num_bytes > context.num_bytes_held:
            self.check_room(context, num_bytes)
        self.num_bytes_held += num_bytes - context.num_bytes_held
        context.num_bytes_held = num_bytes

    def add(self, context: RequestContext, num_bytes: int) -> None:
        """Adds to what the request holds, or raises."""
        self.hold(context, context.num_bytes_held + num_bytes)

    def release_if_ordinary(self, context: RequestContext) -> None:
        """Releases an admitted request unless it is huge. Admission already limits their number."""
        if context.num_bytes_held <= ORDINARY_REQUEST_BYTES:
            self.release(context)

    def release(self, context: RequestContext) -> None:
        """Releases all that the request holds. After heavy use, it also schedules a heap trim."""
        if not context.num_bytes_held:
            return
        was_huge = context.num_bytes_held > ORDINARY_REQUEST_BYTES
        if (was_huge or self.num_bytes_held > _TRIM_THRESHOLD_BYTES) and not self._is_trim_due:
            self._is_trim_due = True
            asyncio.get_running_loop().call_later(_TRIM_DELAY_S, self._trim_heap)
        self.hold(context, 0)

    def _trim_heap(self) -> None:
        self._is_trim_due = False
        asyncio.get_running_loop().run_in_executor(None, return_freed_memory)
