"""A WebSocket that takes events without waiting, straight from the step loop."""

import asyncio
import itertools
import secrets
import time
from contextlib import suppress
from typing import Self

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from tokenwire_router.api.http.connections import watch_input
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.budget import Backlog
from tokenwire_router.runtime.limits import (
    MAX_APPEND_BYTES,
    MAX_EVENT_BYTES,
    MAX_UNREAD_BYTES,
    UNREAD_TIMEOUT_S,
)

SUBPROTOCOL = "realtime"


class EventSocket:
    """A session's WebSocket. Entering upgrades it; leaving delivers the rest, and closes it."""

    def __init__(self, request: web.Request) -> None:
        if request.transport is None:
            raise asyncio.CancelledError  # the client has left, and aiohttp is about to say so
        self.response = web.WebSocketResponse(
            protocols=[SUBPROTOCOL],
            max_msg_size=MAX_APPEND_BYTES * 4 // 3 + MAX_EVENT_BYTES,
            compress=False,  # audio hardly shrinks
            decode_text=False,
            autoclose=False,
            timeout=UNREAD_TIMEOUT_S,
        )
        self.close_code = WSCloseCode.OK
        self._request = request
        self._transport = request.transport
        self._context = request[CONTEXT]
        settings = request.app[ROUTER].settings
        self._ping_s = None if settings.heartbeat_style == "off" else settings.heartbeat_interval
        self._event_ids = map(f"event_{secrets.token_hex(8)}_{{}}".format, itertools.count())
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._num_unsent_bytes = 0
        self._num_arrived_bytes = 0  # of the next message

    async def __aenter__(self) -> Self:
        await self.response.prepare(self._request)
        self._context.first_byte_at = time.monotonic()
        self._backlog = Backlog(self._request.app[ROUTER].budget, self._context.tenant, self._drop)
        watch_input(self._request, self._count_input)
        self._sending = asyncio.create_task(self._keep_sending())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if not kind:
                with suppress(TimeoutError):
                    async with asyncio.timeout(UNREAD_TIMEOUT_S):
                        await self.wait_until_sent()
                        await self.response.close(code=self.close_code)
        finally:
            self._sending.cancel()
            self._backlog.close()
            watch_input(self._request, None)
            if not self.response.closed:
                self._transport.abort()

    async def receive(self) -> bytes | None:
        """The next message, or None once the client has closed."""
        message = await self.response.receive()
        self._count_input(-self._num_arrived_bytes)
        return message.data if message.type in (WSMsgType.TEXT, WSMsgType.BINARY) else None

    def send(self, kind: str, /, **fields: object) -> None:
        """Queues an event, with bytes as base64. A client that is too far behind is dropped."""
        if self._transport.is_closing():
            return
        if self._num_unsent_bytes > MAX_UNREAD_BYTES:
            message = f"The client left more than {MAX_UNREAD_BYTES >> 20} MiB of output unread."
            self._drop(Failure(Kind.TOO_SLOW, message, code="slow_client"))
            return
        data = msgspec.json.encode({"type": kind, "event_id": next(self._event_ids), **fields})
        self._unsent.put_nowait(data)
        self._count_output(len(data))

    def send_error(self, failure: Failure, event_id: object = None) -> None:
        """Sends an `error`, with the ID of the client's event that caused it."""
        named = {"event_id": event_id if isinstance(event_id, str) else None}
        self.send("error", error=error_json(failure)["error"] | named)

    async def wait_until_sent(self) -> None:
        await self._unsent.join()

    def _count_input(self, num_bytes: int) -> None:
        self._num_arrived_bytes += num_bytes
        self._backlog.resize(self._num_arrived_bytes + self._num_unsent_bytes)

    def _count_output(self, num_bytes: int) -> None:
        self._num_unsent_bytes += num_bytes
        self._backlog.resize(self._num_arrived_bytes + self._num_unsent_bytes)

    def _drop(self, failure: Failure) -> None:
        self._context.fail(failure)
        self._transport.abort()

    async def _keep_sending(self) -> None:
        """Sends the queue, and pings when idle. A client that plays audio may be slow to pong."""
        while True:
            # Once the connection is lost, aiohttp ends the session.
            with suppress(ConnectionError):
                try:
                    async with asyncio.timeout(self._ping_s):
                        data = await self._unsent.get()
                except TimeoutError:
                    await self.response.ping()
                    continue
                try:
                    await self.response.send_frame(data, WSMsgType.TEXT)
                finally:
                    self._count_output(-len(data))
                    self._unsent.task_done()
                    del data  # or an idle session would keep it
