"""Answers a text request: as events while it is generated, or whole at its end."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from aiohttp import web

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.rendering import Rendering
from tokenwire_router.api.http.sinks import StreamSink, WholeSink
from tokenwire_router.api.http.stream import ClientStream
from tokenwire_router.api.http.whole import encode_in_pieces, send_json
from tokenwire_router.core.events import Usage
from tokenwire_router.runtime.limits import ORDINARY_REQUEST_BYTES, SMALL_REQUEST_BYTES
from tokenwire_router.runtime.offload import offload
from tokenwire_router.typedefs import Json

# Generates each choice into its sink, as `TextReply.run` does.
RunWhole = Callable[[Sequence[WholeSink]], Awaitable[Usage]]
RunStreamed = Callable[[Sequence[StreamSink]], Awaitable[Usage]]

# For clients that time the gap between events. It leaves them a margin under a minute.
_LONGEST_EVENT_GAP_S = 50


async def send_whole(
    request: web.Request, rendering: Rendering, run: RunWhole
) -> web.StreamResponse:
    router, context = request.app[ROUTER], request[CONTEXT]

    async def generate() -> Json:
        draw = partial(router.budget.add, context)
        sinks = [WholeSink(rendering, draw) for _ in range(rendering.num_choices)]
        usage = await run(sinks)
        outputs = [sink.output for sink in sinks]
        if context.num_bytes_held > ORDINARY_REQUEST_BYTES:
            # Joining 128 long echoes is too much for the loop, but no reason to queue as huge.
            return await offload(SMALL_REQUEST_BYTES, lambda: rendering.whole(outputs, usage))
        return rendering.whole(outputs, usage)

    router.budget.release_if_ordinary(context)
    patience_s = router.settings.whitespace_after
    if patience_s is None:
        return await send_json(request, await generate())
    reply = asyncio.create_task(generate())
    try:
        await asyncio.wait([reply], timeout=patience_s)
        if reply.done():
            return await send_json(request, reply.result())
        return await _pad(request, rendering, reply)
    finally:
        if reply.cancel():  # until it has ended, it still counts tokens and draws on the budget
            await asyncio.wait([reply])


async def _pad(
    request: web.Request, rendering: Rendering, reply: asyncio.Task[Json]
) -> web.StreamResponse:
    """Keeps proxies waiting with spaces, which JSON allows before a value."""
    async with ClientStream(request, "application/json", lambda: b" ") as stream:
        stream.write(b" ", time.monotonic())
        try:
            whole = await reply
        except Exception as error:
            failure = request[CONTEXT].fail(error)
            stream.write(sse.encode_json(rendering.error_json(failure)), time.monotonic())
            await stream.abort()  # under a 200, SDKs would take the error for a reply
        else:
            await stream.end_in_pieces(encode_in_pieces(whole))
    return stream.response


async def send_streamed(
    request: web.Request, rendering: Rendering, run: RunStreamed
) -> web.StreamResponse:
    router = request.app[ROUTER]
    router.budget.release_if_ordinary(request[CONTEXT])
    style, heartbeat_s = router.settings.heartbeat_style, router.settings.heartbeat_interval
    if beats_per_event := rendering.beats_per_event:
        heartbeat_s = min(heartbeat_s, _LONGEST_EVENT_GAP_S)
        beats_per_event = min(beats_per_event, int(_LONGEST_EVENT_GAP_S / heartbeat_s))
    beats = itertools.count(1)

    def heartbeat() -> bytes:
        if style == "comment" and (not beats_per_event or next(beats) % beats_per_event):
            return sse.COMMENT
        return next((sink.events.idle({}) for sink in sinks if not sink.is_finished), b"")

    stream = ClientStream(request, sse.CONTENT_TYPE, heartbeat, heartbeat_s)
    sinks = [
        StreamSink(router.settings, router.timers, stream, rendering.events_of_choice(index))
        for index in range(rendering.num_choices)
    ]
    opening = rendering.opening() or (b"" if style == "off" else heartbeat())
    async with stream:
        stream.write(opening, time.monotonic())
        try:
            try:
                usage = await run(sinks)
            finally:
                for sink in sinks:
                    sink.close()
            ending = rendering.closing(usage)
        except Exception as error:
            ending = rendering.failure(request[CONTEXT].fail(error))
        await stream.end(ending)
    return stream.response
