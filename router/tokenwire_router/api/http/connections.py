"""Limits the number of clients' connections, and answers requests that are not valid HTTP."""

import asyncio
import logging
import math
import resource
import socket
import ssl
import struct
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong

from tokenwire_common.logs import log_fields
from tokenwire_router.api.http.body import json_response
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.keys import CONTEXT
from tokenwire_router.api.http.tls import TlsLayer
from tokenwire_router.context import RequestContext
from tokenwire_router.core.router import shutting_down
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.budget import Backlog, ByteBudget
from tokenwire_router.runtime.limits import MAX_HEADER_BYTES, MAX_HEADERS, REQUEST_TIMEOUT_S

log = logging.getLogger(__name__)

_MAX_OPEN_FILES = 1 << 16
_SHARE_OF_FILES = 7 / 8  # the rest is for links, voices, pipes and connections being refused
_READ_BUFFER_BYTES = 64 << 10
_WARNING_INTERVAL_S = 60
_BACKLOG_POLL_S = 0.1


class Connections:
    """The open connections. At the file limit, the longest idle one is closed for a new one."""

    def __init__(self, server: web.Server, tls: ssl.SSLContext | None, budget: ByteBudget) -> None:
        self.budget = budget
        self.open: set[_Connection] = set()
        self.idle: OrderedDict[_Connection, None] = OrderedDict()
        self.limit = int(_raise_file_limit() * _SHARE_OF_FILES)
        self.is_draining = False
        self._server = server
        self._tls = tls
        self._warned_at = -math.inf

    def accept(self) -> asyncio.Protocol:
        """Makes the protocol for a new connection."""
        connection = _Connection(self._server, self)
        return TlsLayer(self._tls, connection) if self._tls else connection

    def make_room(self) -> bool:
        """Closes an idle connection if the limit is reached. Gives False if there is no room."""
        if len(self.open) < self.limit:
            return True
        if time.monotonic() > self._warned_at + _WARNING_INTERVAL_S:
            self._warned_at = time.monotonic()
            log.warning("At the limit of %d connections. Raise 'ulimit -Hn' for more", self.limit)
        if self.idle:
            oldest, _ = self.idle.popitem(last=False)
            self.open.discard(oldest)
            oldest.force_close()
        return len(self.open) < self.limit

    @property
    def has_unsent_output(self) -> bool:
        return any(connection.has_unsent_output for connection in self.open)


def check_connection(request: web.Request) -> None:
    """Refuses a request whose connection is over the limit, or was opened during the drain.

    An older connection is served in a drain, since its client has had no way to learn of it.
    """
    connection = cast(_Connection, request.protocol)
    connection.context = request[CONTEXT]
    if connection.is_late:
        raise shutting_down()
    if connection.is_over_limit:
        message = f"The router is at its limit of {connection.connections.limit} connections."
        raise Failure(Kind.OVERLOADED, f"{message} Try again shortly.", code="overloaded")


def watch_input(request: web.Request, on_input: Callable[[int], None] | None) -> None:
    """Has `on_input` told how many bytes arrive on the request's connection, as they do."""
    cast(_Connection, request.protocol).on_input = on_input


class _Connection(web.RequestHandler):
    """aiohttp's handler of one connection, which also tells `Connections` when it is idle.

    It counts unread output against the budget, since that may outlive its request.
    """

    __slots__ = (
        "_backlog", "_output", "connections", "context", "is_late", "is_over_limit", "on_input",
    )  # fmt: skip

    def __init__(self, server: web.Server, connections: Connections) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=_READ_BUFFER_BYTES,
            keepalive_timeout=REQUEST_TIMEOUT_S,  # also bounds the wait for a request's headers
            lingering_time=REQUEST_TIMEOUT_S,  # most clients send all before they read a refusal
        )
        self.connections = connections
        self.is_late = connections.is_draining
        self.context: RequestContext | None = None  # of its latest request
        self.on_input: Callable[[int], None] | None = None
        self._backlog: Backlog | None = None

    @property
    def has_unsent_output(self) -> bool:
        return bool(self._output.get_write_buffer_size())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._output = cast(asyncio.Transport, transport)  # aiohttp forgets it while it closes
        self.is_over_limit = not self.connections.make_room()
        self.connections.open.add(self)
        self.connections.idle[self] = None
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.connections.idle.pop(self, None)
        if self.on_input:
            self.on_input(len(data))
        super().data_received(data)
        # aiohttp pauses a WebSocket only between messages, and the loop would read 8 MB of each in
        # one turn: too long for other streams, and too soon for a dropped client's bytes to go.
        if self.on_input and len(data) > _READ_BUFFER_BYTES and not self._reading_paused:
            self.pause_reading()
            asyncio.get_running_loop().call_soon(self.resume_reading)

    def pause_writing(self) -> None:
        super().pause_writing()
        if not self._backlog:
            tenant = self.context.tenant if self.context else ""
            self._backlog = Backlog(self.connections.budget, tenant, self._drop)
            asyncio.get_running_loop().call_soon(self._count_backlog, self._backlog)

    def _count_backlog(self, backlog: Backlog) -> None:
        """Follows the transport's buffer until it is empty. Polling costs a write nothing."""
        if self in self.connections.open and self.has_unsent_output:
            backlog.resize(self._output.get_write_buffer_size())
            asyncio.get_running_loop().call_later(_BACKLOG_POLL_S, self._count_backlog, backlog)
        else:
            backlog.close()
            self._backlog = None

    def _drop(self, failure: Failure) -> None:
        if self.context:
            self.context.fail(failure)
        reset(self._output)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        if self.is_over_limit:
            resp.force_close()
        outcome = await super().finish_response(request, resp, start_time)
        if self in self.connections.open and not self.has_unsent_output:
            self.connections.idle[self] = None
        return outcome

    def connection_lost(self, exc: BaseException | None) -> None:
        self.connections.open.discard(self)
        self.connections.idle.pop(self, None)
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Answers malformed HTTP. aiohttp's answer quotes the line, which may hold a key."""
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        failure = bad_request(_describe(exc))
        log_fields(log, "malformed request", {"status": 400, "cause": str(failure)})
        response = json_response(error_json(failure), 400)
        response.force_close()
        return response


def reset(transport: asyncio.Transport) -> None:
    """Breaks a connection and drops its output, so that no client takes a body for complete."""
    if not transport.is_closing():
        no_linger = struct.pack("ii", 1, 0)
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    transport.abort()


def _describe(error: HttpProcessingError) -> str:
    if isinstance(error, LineTooLong):
        return f"A header or the URL is longer than the limit of {MAX_HEADER_BYTES >> 10} KiB."
    if error.message.startswith("Too many headers"):
        return f"The request has more than the limit of {MAX_HEADERS} headers."
    if "HTTPS traffic" in error.message:
        return "This port takes plain HTTP, but the client spoke TLS."
    return "The request is not valid HTTP/1.1."


def _raise_file_limit() -> int:
    """Raises the soft limit on open files, which is often 1,024, and gives the new one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
    if soft < wanted:
        with suppress(ValueError, OSError):  # macOS allows less than its hard limit says
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft
