"""Gathers the writes to clients that one step causes, and sends them back to back.

A `send()` pushes the interpreter out of the CPU's caches, so a step costs less when all its events
are rendered first.
"""

import asyncio
from collections.abc import Callable

Write = tuple[asyncio.Transport, bytes]


class SendQueue:
    """Holds writes to clients inside a `with` block, and sends them when the block ends.

    Outside one, `send` writes at once. The block must neither await nor nest.
    """

    def __init__(self) -> None:
        self.send: Callable[[Write], None] = _send_now
        self._held: list[Write] = []

    def __enter__(self) -> None:
        self.send = self._held.append

    def __exit__(self, *_: object) -> None:
        self.send = _send_now
        held, self._held = self._held, []
        _send_now(*held)


def _send_now(*writes: Write) -> None:
    for transport, data in writes:
        if not transport.is_closing():
            transport.write(data)


SEND_QUEUE = SendQueue()
