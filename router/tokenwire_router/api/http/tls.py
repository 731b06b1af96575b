"""TLS that keeps no output of its own, so that a connection behaves as it does without it.

The event loop's TLS transport leaves the TCP transport's buffer out of its size, and drops that
buffer 30 s after `close()`. Draining and the limit on unread output depend on both.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Any, cast

_SLICE_BYTES = 64 << 10  # OpenSSL's buffers never shrink, so they get no more than this at once


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    """Encrypts one connection. It is the TCP transport's protocol, and the transport of `app`."""

    def __init__(self, context: ssl.SSLContext, app: asyncio.Protocol) -> None:
        self._app = app
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = cast(asyncio.Transport, transport)
        self._app.connection_made(self)  # so its limit on idling bounds the handshake too

    def data_received(self, data: bytes) -> None:
        self._incoming.write(data)
        chunks = []
        has_ended = True
        try:
            while chunk := self._tls.read(_SLICE_BYTES):  # the first reads do the handshake
                chunks.append(chunk)
        except ssl.SSLError as error:
            has_ended = not isinstance(error, ssl.SSLWantReadError)
        self._send_records()
        if chunks:
            self._app.data_received(b"".join(chunks))
        if has_ended:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._app.connection_lost(exc)
        del self._app  # it may still refer to us, and a cycle would wait for the collector

    def pause_writing(self) -> None:
        self._app.pause_writing()

    def resume_writing(self) -> None:
        self._app.resume_writing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self.is_closing():
            return
        view = memoryview(data)
        for start in range(0, len(view), _SLICE_BYTES):
            self._tls.write(view[start : start + _SLICE_BYTES])
            self._send_records()

    def close(self) -> None:
        """Sends TLS's close_notify and closes, without waiting for the client's."""
        if not self.is_closing():
            with suppress(ssl.SSLError):
                self._tls.unwrap()
            self._send_records()
            self._tcp.close()

    def abort(self) -> None:
        self._tcp.abort()

    def is_closing(self) -> bool:
        return self._tcp.is_closing()

    def pause_reading(self) -> None:
        self._tcp.pause_reading()

    def resume_reading(self) -> None:
        self._tcp.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._tcp.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "sslcontext":
            return self._tls.context
        return self._tcp.get_extra_info(name, default)

    def _send_records(self) -> None:
        if (records := self._outgoing.read()) and not self.is_closing():
            self._tcp.write(records)
