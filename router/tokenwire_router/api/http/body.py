"""Bodies: reading a request's within the limits on size, time and memory, and a short reply's."""

import asyncio
import io
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import HttpVersion11, hdrs, web

from tokenwire_router.api.http.compression import decompress, find_encoding
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.structs import to_struct
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.bounded_json import decode_object
from tokenwire_router.runtime.limits import MAX_BODY_BYTES, REQUEST_TIMEOUT_S, SMALL_REQUEST_BYTES
from tokenwire_router.runtime.offload import offload
from tokenwire_router.typedefs import Json

T = TypeVar("T")
R = TypeVar("R")


def json_response(value: Any, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


async def read_json(request: web.Request, shape: type[T]) -> T:
    """Reads the body as `shape`, whatever its Content-Type: curl calls everything a form."""
    fields, _ = await read_request(request, shape, lambda *_: None)
    return fields


async def read_request(
    request: web.Request, shape: type[T], convert: Callable[[T, int], R]
) -> tuple[T, R]:
    """Reads the body as `shape`, and returns that and what `convert` makes of it and its size.

    For a large body, both steps run on a thread.
    """

    def parse(value: Json, num_bytes: int) -> tuple[T, R]:
        fields = to_struct(value, shape)
        return fields, convert(fields, num_bytes)

    return await read_object(request, parse)


async def read_object(request: web.Request, convert: Callable[[Json, int], R]) -> R:
    """Returns what `convert` makes of the body's JSON object and size, on a thread if large."""
    body = await read_body(request)

    def parse() -> tuple[R, int]:
        value, bytes_in_memory = decode_object(body)
        return convert(value, len(body)), bytes_in_memory

    converted, bytes_in_memory = await offload(len(body), parse, request[CONTEXT].tenant)
    if bytes_in_memory > SMALL_REQUEST_BYTES:
        request.app[ROUTER].budget.hold(request[CONTEXT], bytes_in_memory)
    return converted


async def read_body(request: web.Request, max_bytes: int = MAX_BODY_BYTES) -> bytes:
    """Reads and decompresses a body. The request holds its size of the byte budget from now."""
    content, header = request.content, request.headers.get(hdrs.CONTENT_ENCODING)
    encoding = header and find_encoding(header)
    if content.is_eof() and content.total_bytes <= SMALL_REQUEST_BYTES:
        body = content.read_nowait()
    else:
        body = await _receive(request, max_bytes)
    if not encoding:
        return body
    # However short it is, it may grow to the limit, which takes too long for the loop.
    size = max(len(body), SMALL_REQUEST_BYTES)
    tenant = request[CONTEXT].tenant
    inflated = await offload(size, lambda: decompress(body, encoding, max_bytes + 1), tenant)
    _check_size(len(inflated), max_bytes)
    request.app[ROUTER].budget.hold(request[CONTEXT], len(inflated))
    return inflated


async def defer_continue(request: web.Request) -> None:
    """Handles `Expect` by doing nothing yet: a body is asked for only when it is to be read."""


async def _receive(request: web.Request, max_bytes: int) -> bytes:
    budget, context = request.app[ROUTER].budget, request[CONTEXT]
    # Only what has arrived is held, so that a length alone takes nothing from others.
    _check_size(declared := request.content_length or 0, max_bytes)
    budget.check_room(context, declared)
    expects = request.headers.get(hdrs.EXPECT, "").lower()
    if expects == "100-continue" and request.version >= HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    body = io.BytesIO()  # unlike a bytearray, it gives its bytes without a copy
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            while chunk := await request.content.readany():
                body.write(chunk)
                _check_size(body.tell(), max_bytes)
                budget.check_room(context, declared)
                budget.hold(context, body.tell())
    except TimeoutError:
        message = f"The request did not arrive within the limit of {REQUEST_TIMEOUT_S} s."
        raise Failure(Kind.TOO_SLOW, message) from None
    except web.RequestPayloadError as error:
        raise bad_request(f"The request body cannot be read: {error}") from None
    return body.getvalue()


def _check_size(num_bytes: int, max_bytes: int) -> None:
    if num_bytes > max_bytes:
        message = f"The request body is larger than the limit of {max_bytes >> 20} MiB."
        raise Failure(Kind.TOO_LARGE, message, code="request_too_large")
