"""A load client that does next to nothing until the end, to leave the cores to the router."""

import asyncio
import http.client
import io
import itertools
import json
import statistics
import time
from types import SimpleNamespace

from benchmarks.router.routes import Chat
from tests.support.clients import read_events


class Connection(asyncio.Protocol):
    @classmethod
    async def open(cls, port: int) -> "Connection":
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport = transport

    def send(self, route: Chat, body: dict) -> "Reply":
        data = json.dumps({"model": "replay", "stream": True, **body}).encode()
        head = (
            f"POST {route.path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(data)}\r\n\r\n"
        )
        self.reply = Reply(route)
        self.transport.write(head.encode() + data)
        return self.reply

    def data_received(self, data):
        reply = self.reply
        reply.parts.append((time.perf_counter(), data))
        if not reply.started.done():
            reply.started.set_result(None)
        assert len(reply.parts) > 1 or data.startswith(b"HTTP/1.1 200"), data
        if data.endswith(b"\r\n0\r\n\r\n") or data == b"0\r\n\r\n":
            reply.ended.set_result(None)


class Reply:
    def __init__(self, route: Chat):
        self.route = route
        self.sent_at = time.perf_counter()
        self.parts: list[tuple[float, bytes]] = []
        self.started = asyncio.get_running_loop().create_future()
        self.ended = asyncio.get_running_loop().create_future()

    def seconds_until(self, marker: bytes) -> float:
        return next(at for at, data in self.parts if marker in data) - self.sent_at

    @property
    def usual_gap_s(self) -> float:
        return statistics.median(b[0] - a[0] for a, b in itertools.pairwise(self.parts))

    def events(self) -> list:
        received = io.BufferedReader(io.BytesIO(b"".join(data for _, data in self.parts)))
        response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: received))
        response.begin()
        return list(read_events(response))

    def check(self, expected: dict[str, str]) -> None:
        """SMG may keep a reasoning's opening mark and its whitespace, and respaces a call."""
        deltas = self.route.read(self.events())
        got = {
            kind: "".join(texts).removeprefix("<think>").strip() for kind, texts in deltas.items()
        }
        if "arguments" in expected:
            assert len(deltas["arguments"]) > 5, "the arguments were not streamed"
            got["arguments"] = json.dumps(json.loads(got["arguments"]), ensure_ascii=False)
        assert got == expected, f"expected {expected!r:.2000}, got {got!r:.2000}"
