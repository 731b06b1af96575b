"""A gRPC client connection that runs on the event loop and carries one call at a time.

grpcio hands every message over from a thread of its own, which costs several times what the router
then does with a small step. So h2 speaks HTTP/2 here, and DATA frames and their flow control
bypass it.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import Self, cast
from urllib.parse import unquote

from google.protobuf.message import Message
from h2 import events
from h2.connection import H2Connection
from h2.settings import SettingCodes

from tokenwire_common.security import LinkSecurity
from tokenwire_protos.transport import PING_INTERVAL_S, PING_TIMEOUT_S, join_address
from tokenwire_router.fleet.frames import (
    WINDOW_BYTES,
    CallFailed,
    CallRefused,
    FrameReader,
    FrameWriter,
    GoAway,
    WindowUpdate,
)

_MAX_BYTES_PER_FLUSH = 512 << 10  # so that large prompts do not hold up the event loop

OnMessage = Callable[[bytes], object]
NextRequest = Callable[[], bytes | None]  # gives a serialized message


class Connection(asyncio.Protocol):
    """An HTTP/2 connection to a worker, which carries one gRPC call at a time.

    It calls `on_goaway` when the other end wants no new call. The one in progress goes on.
    """

    _transport: asyncio.Transport
    _ended: asyncio.Future[Exception | None]

    def __init__(
        self, authority: str, security: LinkSecurity, on_goaway: Callable[[], None]
    ) -> None:
        self._headers = [
            (":method", "POST"),
            (":scheme", "https" if security.uses_tls else "http"),
            (":authority", authority),
            ("te", "trailers"),
            ("content-type", "application/grpc"),
            *security.call_metadata(),
        ]
        self._on_goaway = on_goaway
        self._h2 = H2Connection()
        self._reader = FrameReader()  # its stream is the call in progress
        self._writer = FrameWriter()
        self._on_message: OnMessage = lambda _: None
        self._next_request: NextRequest = lambda: None
        self._is_unary = False
        self._settings_callbacks: list[Callable[[], None] | None] = []  # one for each ACK
        self._silent_s = 0
        self._new_call_error: Exception | None = None  # why no new call can start

    @classmethod
    async def open(
        cls, ip: str, port: int, name: str, security: LinkSecurity, on_goaway: Callable[[], None]
    ) -> Self:
        """Connects to `ip`. `name` is the host name, which the worker's certificate must hold."""
        tls = security.client_context()
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: cls(join_address(name, port), security, on_goaway),
            ip,
            port,
            ssl=tls,
            server_hostname=name if tls else None,
        )
        return connection

    async def unary_stream(self, method: str, request: Message, on_message: OnMessage) -> None:
        """Makes a call with one request, and passes each response to `on_message`."""
        await self._call(method, request.SerializeToString, on_message, is_unary=True)

    async def stream_stream(
        self, method: str, next_request: NextRequest, on_message: OnMessage
    ) -> None:
        """Makes a bidirectional call, and passes each response to `on_message`.

        From `flush` on, it takes a request from `next_request` whenever the last has been sent.
        """
        await self._call(method, next_request, on_message, is_unary=False)

    def probe(self, on_ack: Callable[[], None]) -> None:
        """Checks that the worker is alive, with an empty SETTINGS frame that it must acknowledge.

        A ping would not do, since gRPC servers hang up if those come often.
        """
        if not self._transport.is_closing():
            self._h2.update_settings({})
            self._settings_callbacks.append(on_ack)
            self.flush()

    def flush(self) -> None:
        """Sends as much as the worker's flow control allows."""
        h2, writer = self._h2, self._writer
        output = bytearray(h2.data_to_send())
        while stream_id := self._reader.stream_id:
            if len(output) >= _MAX_BYTES_PER_FLUSH:
                asyncio.get_running_loop().call_soon(self.flush)
                break
            if not writer.unsent:
                if (request := self._next_request()) is None:
                    break
                writer.begin(request)
            if not (frame := writer.take_frame(h2.remote_settings.initial_window_size)):
                break
            output += frame
            if self._is_unary and not writer.unsent:
                self._next_request = lambda: None
                h2.end_stream(stream_id)
                output += h2.data_to_send()
        self._write(bytes(output))

    def close(self, cause: Exception | None = None) -> None:
        """Drops the connection, and fails the call in progress with `cause`."""
        cause = cause or CallFailed("the router closed the connection")
        self._new_call_error = self._new_call_error or cause
        self._end_call(cause)
        self._transport.abort()

    async def _call(
        self, method: str, next_request: NextRequest, on_message: OnMessage, is_unary: bool
    ) -> None:
        if self._new_call_error:
            raise self._new_call_error
        self._next_request, self._on_message = next_request, on_message
        self._is_unary = is_unary
        self._ended = asyncio.get_running_loop().create_future()
        self._reader.set_stream(self._h2.get_next_available_stream_id())
        self._writer.set_stream(self._reader.stream_id)
        path = (":path", f"/tokenwire.v1.Worker/{method}")
        self._h2.send_headers(self._reader.stream_id, [path, *self._headers])
        self.flush()
        if failure := await self._ended:
            raise failure

    def _end_call(self, failure: Exception | None) -> None:
        if self._reader.stream_id and not self._ended.done():
            self._ended.set_result(failure)
        self._reader.set_stream(0)

    def _write(self, data: bytes) -> None:
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES})
        self._settings_callbacks += None, None  # both lines above send SETTINGS
        self._h2.increment_flow_control_window(WINDOW_BYTES)
        self._keepalive_tick()

    def connection_lost(self, error: Exception | None) -> None:
        self.close(error or CallFailed("it closed the connection"))

    def data_received(self, data: bytes) -> None:
        self._silent_s = 0
        try:
            for item in self._reader.feed(data):
                if isinstance(item, bytes):
                    self._on_message(item)
                elif isinstance(item, WindowUpdate):
                    self._writer.update_window(item)
                    if self._writer.unsent:
                        self.flush()
                elif isinstance(item, GoAway):
                    self._on_goaway_frame(item)
                else:
                    self._on_control_frame(item.data)
        except Exception as error:
            self.close(error)
        if updates := self._reader.window_updates():
            self._write(updates)

    def _on_goaway_frame(self, frame: GoAway) -> None:
        why = f" with error {frame.error_code}, {frame.details!r}" if frame.error_code else ""
        self._new_call_error = CallFailed(f"it sent GOAWAY{why}")
        if frame.error_code or frame.last_stream_id < self._reader.stream_id:
            raise self._new_call_error
        self._on_goaway()

    def _on_control_frame(self, frame: bytes) -> None:
        for event in self._h2.receive_data(frame):
            if isinstance(event, events.SettingsAcknowledged):
                if self._settings_callbacks and (on_ack := self._settings_callbacks.pop(0)):
                    on_ack()
            elif getattr(event, "stream_id", None) != self._reader.stream_id:
                continue
            elif isinstance(event, events.StreamReset):
                self._end_call(CallFailed(f"it reset the call, with error {int(event.error_code)}"))
            elif isinstance(event, (events.ResponseReceived, events.TrailersReceived)):
                self._on_headers(event.headers, is_last=bool(event.stream_ended))
        self.flush()

    def _on_headers(self, headers: Iterable[tuple[bytes, bytes]], is_last: bool) -> None:
        # HTTP allows any bytes in a value, and a proxy may add headers of its own.
        fields = {name.decode("latin-1"): value.decode(errors="replace") for name, value in headers}
        if failure := _read_failure(fields, is_last):
            self._end_call(failure)
        elif is_last and self._reader.has_partial_message:
            self._end_call(CallFailed("it ended the call in the middle of a message"))
        elif is_last:
            self._end_call(None)

    def _keepalive_tick(self) -> None:
        """Runs each second: pings a silent worker, and hangs up if it does not answer.

        It counts ticks, not time, so that a pause of the router's is not blamed on the worker.
        """
        if self._transport.is_closing():
            return
        if self._silent_s == PING_INTERVAL_S:
            self._h2.ping(bytes(8))
            self.flush()
        elif self._silent_s == PING_INTERVAL_S + PING_TIMEOUT_S:
            self.close(CallFailed(f"it did not answer a ping in {PING_TIMEOUT_S} s"))
        self._silent_s += 1
        asyncio.get_running_loop().call_later(1, self._keepalive_tick)


def _read_failure(fields: dict[str, str], is_last: bool) -> CallFailed | None:
    """Gives the failure that a response's headers or trailers report, if any."""
    if (status := fields.get("grpc-status")) is not None:
        details = unquote(fields.get("grpc-message", ""))
        return None if status == "0" else CallRefused(status, details)
    if (http_status := fields.get(":status", "200")) != "200":
        return CallFailed(f"it answered with HTTP status {http_status}, as a proxy would")
    if is_last:
        return CallFailed("it ended the call with no status")
    if not fields.get("content-type", "").startswith("application/grpc"):
        return CallFailed("what answers there does not speak gRPC")
    return None
