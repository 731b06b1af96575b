"""A streamed HTTP body that can be written without awaiting, straight from the step loop."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Self

from aiohttp import HttpVersion11, web

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.connections import reset
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.large_json import write_pieces
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.limits import MAX_UNREAD_BYTES, PACED_UNREAD_BYTES
from tokenwire_router.runtime.send_queue import SEND_QUEUE
from tokenwire_router.runtime.timers import Alarm

_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_POLL_S = 0.05
_LAST_EVENT_S = 0.5
# A private switch of aiohttp. Without it, the headers take a write of their own.
_CAN_HOLD_HEADERS = getattr(web.StreamResponse, "_send_headers_immediately", None) is True


class ClientStream:
    """The body of a streamed reply, with its heartbeats.

    Entering fixes the status, and sends the headers as soon as the handler waits.
    `heartbeat` gives the bytes to send after each interval of silence; it may give none.
    aiohttp ends the body when the handler returns `response`.
    """

    __slots__ = (
        "_alarm",
        "_context",
        "_has_heartbeats",
        "_heartbeat",
        "_heartbeat_s",
        "_is_chunked",
        "_max_unread_bytes",
        "_num_writes",
        "_opened",
        "_opening",
        "_pacing",
        "_request",
        "_takes_comments",
        "_transport",
        "_written_at",
        "response",
    )  # fmt: skip

    def __init__(
        self,
        request: web.Request,
        content_type: str,
        heartbeat: Callable[[], bytes],
        heartbeat_s: float | None = None,
    ) -> None:
        if request.transport is None:
            raise asyncio.CancelledError  # the client has left, and aiohttp is about to say so
        router = request.app[ROUTER]
        self.response = web.StreamResponse(headers={"Content-Type": content_type, **_UNBUFFERED})
        self._request = request
        self._transport = request.transport
        self._is_chunked = request.version >= HttpVersion11
        self._heartbeat = heartbeat
        self._heartbeat_s = heartbeat_s or router.settings.heartbeat_interval
        self._has_heartbeats = router.settings.heartbeat_style != "off"
        self._alarm = Alarm(router.timers, self._beat_if_quiet)
        self._written_at = time.monotonic()
        self._num_writes = 0
        self._opening: bytes | None = b""  # what has been written, until the headers are sent
        self._max_unread_bytes = MAX_UNREAD_BYTES
        self._pacing = asyncio.Lock()
        self._context = request[CONTEXT]
        is_sse = content_type == sse.CONTENT_TYPE
        self._takes_comments = is_sse and router.settings.heartbeat_style == "comment"

    async def __aenter__(self) -> Self:
        self._opened = asyncio.create_task(self._open())
        if self._has_heartbeats:
            self._alarm.set(self._written_at + self._heartbeat_s)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._alarm.close()
        self._context.num_writes = self._num_writes
        del self._heartbeat  # it may refer to us, and a cycle would wait for the collector
        if kind:
            self._opened.cancel()
            reset(self._transport)  # whatever went wrong, the body must not look complete
        else:
            await self._opened

    def write(self, data: bytes, now: float, may_fail: bool = False) -> None:
        """Queues `data` for the socket, without waiting.

        `may_fail` is for output that cannot be paused, and raises if the client is too far behind.
        """
        if not data:
            return
        self._written_at = now
        self._num_writes += 1
        if self._opening is not None:
            self._opening += data
        else:
            framed = b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data
            SEND_QUEUE.send((self._transport, framed))
        if may_fail and self._transport.get_write_buffer_size() > self._max_unread_bytes:
            message = f"The client left more than {MAX_UNREAD_BYTES >> 20} MiB of output unread."
            raise Failure(Kind.TOO_SLOW, message, code="slow_client")

    async def make_room(self, value: str | Sequence[int]) -> None:
        """Raises the limit on unread output for a long text or list, and waits until that fits."""
        async with self._pacing:
            await asyncio.sleep(0)  # others run between two such values
            num_bytes = MAX_UNREAD_BYTES + len(sse.encode_json(value[:]))
            self._max_unread_bytes = max(self._max_unread_bytes, num_bytes)
            await self.wait_until_read()

    def report_failover(self) -> None:
        if self._takes_comments:
            self.write(b": failover\n\n", time.monotonic())

    async def end(self, data: bytes) -> None:
        """Sends the last bytes and the end of the body together."""
        self._alarm.close()
        await self._opened
        await self.response.write_eof(data)

    async def end_in_pieces(self, pieces: Iterable[bytes | memoryview]) -> None:
        self._alarm.close()
        await self._opened
        await write_pieces(self.response, pieces)

    async def wait_until_read(self, num_bytes_left: int = PACED_UNREAD_BYTES) -> None:
        while self._transport.get_write_buffer_size() > num_bytes_left:
            await asyncio.sleep(_POLL_S)

    async def abort(self) -> None:
        """Delivers what was written, then breaks the connection, so that the client raises."""
        self._alarm.close()
        await self._opened
        await self.wait_until_read(0)
        if self.response.content_type == "text/event-stream":
            # At the break, `fetch` drops what its script has yet to read: the event that says why.
            await asyncio.sleep(_LAST_EVENT_S)
        if self._is_chunked:
            self._transport.close()  # the missing last chunk tells the client
        else:
            reset(self._transport)

    async def _open(self) -> None:
        await asyncio.sleep(0)  # the worker is asked first, and works while we do this
        if not self._is_chunked:
            self.response.force_close()  # HTTP/1.0 has no other way to end a body
        # One write for the headers and the first bytes spares the client a wake-up.
        opening, self._opening = self._opening, None
        if _CAN_HOLD_HEADERS:
            self.response._send_headers_immediately = not opening
        with suppress(ConnectionError):  # the client has left, and aiohttp cancels its handler
            await self.response.prepare(self._request)
            self._context.first_byte_at = time.monotonic()
            if opening:
                await self.response.write(opening)

    def _beat_if_quiet(self, now: float) -> None:
        if now >= self._written_at + self._heartbeat_s:
            self._written_at = now
            if not self._transport.get_write_buffer_size() and (beat := self._heartbeat()):
                self._context.num_heartbeats += 1
                self.write(beat, now)
        self._alarm.set(self._written_at + self._heartbeat_s)
