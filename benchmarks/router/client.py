"""A load client that does next to nothing until the end, to leave the cores to the router."""

import asyncio
import http.client
import io
import json
import time
from types import SimpleNamespace

from tests.support.clients import CHAT, choices_of, deltas_of, read_events


class Connection(asyncio.Protocol):
    @classmethod
    async def open(cls, port: int) -> "Connection":
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport = transport

    def send(self, body: dict, path: str = CHAT) -> "Reply":
        data = json.dumps({"model": "replay", "stream": True, **body}).encode()
        head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(data)}\r\n\r\n"
        )
        self.reply = Reply()
        self.transport.write(head.encode() + data)
        return self.reply

    def data_received(self, data):
        reply = self.reply
        reply.parts.append((time.perf_counter(), data))
        if not reply.started.done():
            reply.started.set_result(None)
        if data.endswith(b"0\r\n\r\n") and (
            b"[DONE]" in data or len(data) == 5 or b"response.completed" in data
        ):
            reply.ended.set_result(None)


class Reply:
    def __init__(self):
        self.sent_at = time.perf_counter()
        self.parts: list[tuple[float, bytes]] = []
        self.started = asyncio.get_running_loop().create_future()
        self.ended = asyncio.get_running_loop().create_future()

    def seconds_until(self, marker: bytes) -> float:
        return next(at for at, data in self.parts if marker in data) - self.sent_at

    def events(self) -> list:
        received = io.BufferedReader(io.BytesIO(b"".join(data for _, data in self.parts)))
        response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: received))
        response.begin()
        return list(read_events(response))

    def check(self, expected: str | dict) -> None:
        """`expected` is the reply's text, or the arguments of its one call."""
        events = self.events()
        if isinstance(expected, str):
            got = "".join(deltas_of(events))
        else:
            calls = (
                call for c in choices_of(events) for call in c["delta"].get("tool_calls") or ()
            )
            parts = [call["function"].get("arguments") or "" for call in calls]
            assert len(parts) > 5, "the arguments were not streamed"
            got = json.loads("".join(parts))
        assert got == expected, f"expected {expected!r:.200}, got {got!r:.200}"
