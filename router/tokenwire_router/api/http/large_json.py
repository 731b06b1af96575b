"""Sends a JSON reply that may be huge, without copying it or stalling others."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from aiohttp import web

from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.runtime.limits import ORDINARY_REQUEST_BYTES
from tokenwire_router.typedefs import Json

_WRITE_BYTES = 256 << 10
_DEPTH_OF_LOGPROBS = 4  # reply, choices, choice, logprobs


async def send_json(request: web.Request, reply: Json) -> web.StreamResponse:
    """Sends `reply`. One that drew on the budget as it grew is never encoded in one piece."""
    if request[CONTEXT].num_bytes_held > ORDINARY_REQUEST_BYTES:
        return await _send_pieces(request, encode_in_pieces(reply))
    return await send_encoded(request, encode_json(reply))


async def send_encoded(request: web.Request, data: bytes) -> web.StreamResponse:
    """Sends encoded JSON. A huge one holds the budget until it is sent, and no longer."""
    if len(data) <= ORDINARY_REQUEST_BYTES:
        return web.Response(body=data, content_type="application/json")
    request.app[ROUTER].budget.add(request[CONTEXT], len(data))
    return await _send_pieces(request, [data])


def encode_in_pieces(value: Any, depth: int = _DEPTH_OF_LOGPROBS) -> Iterator[bytes | memoryview]:
    if isinstance(value, msgspec.Raw):
        yield memoryview(value)
    elif depth and value and isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + encode_json(key) + b":"
            yield from encode_in_pieces(item, depth - 1)
        yield b"}"
    elif depth and value and isinstance(value, list):
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from encode_in_pieces(item, depth - 1)
        yield b"]"
    else:
        yield encode_json(value)


async def write_pieces(response: web.StreamResponse, pieces: Iterable[bytes | memoryview]) -> None:
    """Writes the rest of a body at the client's pace, and lets others run between writes."""
    held = bytearray()
    for piece in pieces:
        for start in range(0, len(piece), _WRITE_BYTES):
            if len(held) >= _WRITE_BYTES:
                await response.write(held)
                await asyncio.sleep(0)
                held = bytearray()
            held += piece[start : start + _WRITE_BYTES]
    await response.write_eof(bytes(held))


async def _send_pieces(
    request: web.Request, pieces: Iterable[bytes | memoryview]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    await write_pieces(response, pieces)
    return response
