"""Frees a failed or cancelled request at once, without waiting for the garbage collector.

An exception's traceback holds every frame that it passed, with the request in their variables.
Whatever keeps the exception, such as a task or a generation, is among those too, which makes a
cycle. So tracebacks are dropped at the two places where they end: a request's, and a task's.
"""

import asyncio
from typing import Any


def drop_tracebacks_soon(*errors: BaseException) -> None:
    """Drops the tracebacks of `errors` and of all that led to them, once they have been handled."""
    asyncio.get_running_loop().call_soon(_drop_tracebacks, *errors)


def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "_Task":
    """The event loop's task factory, whose tasks keep no frames once they are cancelled."""
    return _Task(coroutine, loop=loop, **options)


class _Task(asyncio.Task[Any]):
    """A task that drops the traceback of its cancellation, which asyncio would keep."""

    __slots__ = ()

    def cancel(self, msg: Any = None) -> bool:
        self.remove_done_callback(_forget_cancellation)  # it may have outlived earlier ones
        if not self.done():
            self.add_done_callback(_forget_cancellation)
        return super().cancel(msg)


def _forget_cancellation(task: asyncio.Task[Any]) -> None:
    if task.cancelled():
        try:
            task.result()
        except asyncio.CancelledError as error:
            _drop_tracebacks(error)


def _drop_tracebacks(*first: BaseException) -> None:
    errors: list[BaseException | None] = [*first]
    while errors:
        if (error := errors.pop()) is not None:
            errors += error.__cause__, error.__context__
            if isinstance(error, BaseExceptionGroup):
                errors += error.exceptions
            error.__traceback__ = error.__cause__ = error.__context__ = None
