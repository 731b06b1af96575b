"""Sends a text reply whole: as one JSON document, once it has been generated."""

import asyncio
import sys
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from tokenwire_router.api.http import errors
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.large_json import encode_in_pieces, send_json
from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.api.http.stream import ClientStream
from tokenwire_router.api.http.streamed import Run
from tokenwire_router.core.writer import Finish, ReplyWriter, Usage
from tokenwire_router.errors import Failure, bad_request
from tokenwire_router.runtime.limits import (
    MAX_WHOLE_LOGPROBS,
    ORDINARY_REQUEST_BYTES,
    SMALL_REQUEST_BYTES,
)
from tokenwire_router.runtime.offload import offload
from tokenwire_router.text.reply.logprobs import RankedPlace, TokenLogprob
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.typedefs import Json

# Makes a route's `logprobs` field of some tokens, whose text begins at the given offset.
LogprobsField = Callable[[list[TokenLogprob], int], Json]
HoldBytes = Callable[[int], None]  # takes bytes from the budget, or gives them back

_LOGPROBS_PER_BATCH = 16


@dataclass(slots=True)
class WrittenSection:
    """A section with all its text."""

    section: Section
    pieces: list[str] = field(default_factory=list)
    is_whole: bool = True

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Collector(ReplyWriter):
    """Keeps all of one choice, for its route to make JSON of at the end."""

    def __init__(
        self, hold: HoldBytes, logprobs_field: LogprobsField | None, num_choices: int
    ) -> None:
        self.sections: list[WrittenSection] = []
        self.ending = Finish("stop")
        self.logprobs: Json | None = None  # with each list encoded
        self.details: Json = {}  # the IDs and the prompt's logprobs, under vLLM's names
        self.other_model = ""  # the name of one that took the reply over
        self._hold = hold
        self._prompt_logprobs: bytearray | None = None  # an open list
        max_logprobs = MAX_WHOLE_LOGPROBS // num_choices
        self._logprobs = logprobs_field and _EncodedLogprobs(logprobs_field, hold, max_logprobs)

    def text(self, wanted: Section) -> str:
        """All the content, or all the reasoning."""
        return "".join(written.text for written in self.sections if written.section is wanted)

    async def make_room(self, echo: str) -> None:
        self._hold(sys.getsizeof(echo))

    def begin_section(self, section: Section) -> None:
        self.sections.append(WrittenSection(section))

    def write(self, texts: list[str], now: float) -> None:
        self.sections[-1].pieces += texts

    def end_section(self, is_whole: bool) -> None:
        self.sections[-1].is_whole = is_whole

    def finish(self, finish: Finish) -> None:
        self.ending = finish
        self.logprobs = self._logprobs.finish() if self._logprobs else None
        if self._prompt_logprobs:
            self.details["prompt_logprobs"] = _closed(self._prompt_logprobs)

    def add_logprob(self, logprob: TokenLogprob) -> None:
        assert self._logprobs
        self._logprobs.add(logprob)

    async def add_prompt_ids(self, token_ids: Sequence[int]) -> None:
        await asyncio.sleep(0)  # others run between two long prompts
        encoded = encode_json(token_ids[:])
        self._hold(len(encoded))
        self.details = {"prompt_token_ids": msgspec.Raw(encoded), "token_ids": []}

    def add_token_id(self, token_id: int) -> None:
        self.details["token_ids"].append(token_id)

    def add_prompt_logprobs(self, places: list[RankedPlace]) -> None:
        items = _open_items(places)
        self._hold(len(items))
        self._prompt_logprobs = self._prompt_logprobs or bytearray(b"[")
        self._prompt_logprobs += items

    def discard(self) -> bool:
        self.sections.clear()
        self.details.pop("prompt_logprobs", None)
        self.details.get("token_ids", []).clear()
        self._prompt_logprobs = None
        if self._logprobs:
            self._logprobs.clear()
        return True

    def rename_model(self, name: str) -> bool:
        self.other_model = name
        return True


class _EncodedLogprobs:
    """A choice's logprobs, encoded as they come: objects would take several times the memory."""

    def __init__(self, make_field: LogprobsField, hold: HoldBytes, limit: int) -> None:
        self._make_field = make_field
        self._hold = hold
        self._limit = limit
        self._num_bytes = 0
        self.clear()

    def clear(self) -> None:
        self._hold(-self._num_bytes)
        self._count = self._num_bytes = self._text_offset = 0
        self._batch: list[TokenLogprob] = []
        self._open_lists: dict[str, bytearray] = {}

    def add(self, logprob: TokenLogprob) -> None:
        if len(self._batch) == _LOGPROBS_PER_BATCH:
            self._encode_batch()
        self._batch.append(logprob)
        self._count += 1 + len(logprob.top_logprobs)
        if self._count > self._limit:
            message = f"A whole reply is limited to {MAX_WHOLE_LOGPROBS} logprobs. Stream this one."
            raise bad_request(message, "logprobs")

    def finish(self) -> Json:
        fields = self._encode_batch()
        for key, encoded in self._open_lists.items():
            fields[key] = _closed(encoded)
        return fields

    def _encode_batch(self) -> Json:
        batch, self._batch = self._batch, []
        fields = self._make_field(batch, self._text_offset)
        self._text_offset += sum(len(logprob.token) for logprob in batch)
        for key, value in fields.items():
            if isinstance(value, list):
                items = _open_items(value)
                self._hold(len(items))
                self._num_bytes += len(items)
                self._open_lists.setdefault(key, bytearray(b"[")).extend(items)
        return fields


def _open_items(values: list[Any]) -> bytes:
    """Some items of a JSON list that is encoded bit by bit, with a comma after the last."""
    return encode_json(values)[1:-1] + b","


def _closed(open_list: bytearray) -> msgspec.Raw:
    open_list[-1:] = b"]"
    return msgspec.Raw(memoryview(open_list))


async def send_whole(
    request: web.Request,
    run: Run,
    to_json: Callable[[Sequence[Collector], Usage], Json],
    *,
    num_choices: int = 1,
    logprobs_field: LogprobsField | None = None,
    error_json: Callable[[Failure], Json] = errors.error_json,
) -> web.StreamResponse:
    """Runs a reply into collectors, and sends what `to_json` makes of them.

    `logprobs_field` is given if the request asked for logprobs.
    """
    router, context = request.app[ROUTER], request[CONTEXT]

    async def generate() -> Json:
        hold = partial(router.budget.add, context)
        choices = [Collector(hold, logprobs_field, num_choices) for _ in range(num_choices)]
        usage = await run(choices)
        if context.num_bytes_held > ORDINARY_REQUEST_BYTES:
            # Joining 128 long echoes is too much for the loop, but no reason to queue as huge.
            whole = await offload(
                SMALL_REQUEST_BYTES, lambda: to_json(choices, usage), context.tenant
            )
        else:
            whole = to_json(choices, usage)
        return whole | {"model": choices[0].other_model} if choices[0].other_model else whole

    return await send_when_done(request, generate, error_json)


async def send_when_done(
    request: web.Request,
    generate: Callable[[], Coroutine[Any, Any, Json]],
    error_json: Callable[[Failure], Json] = errors.error_json,
) -> web.StreamResponse:
    """Sends the JSON that `generate` gives, after spaces if the router is set to send those."""
    if (whitespace_after_s := request.app[ROUTER].settings.whitespace_after) is None:
        return await send_json(request, await generate())
    reply = asyncio.create_task(generate())
    try:
        await asyncio.wait([reply], timeout=whitespace_after_s)
        if reply.done():
            return await send_json(request, reply.result())
        return await _send_padded(request, reply, error_json)
    finally:
        if reply.cancel():  # until it has ended, it still counts tokens and draws on the budget
            await asyncio.wait([reply])


async def _send_padded(
    request: web.Request, reply: asyncio.Task[Json], error_json: Callable[[Failure], Json]
) -> web.StreamResponse:
    """Keeps proxies waiting for `reply` with spaces, which JSON allows before a value."""
    async with ClientStream(request, "application/json", lambda: b" ") as stream:
        stream.write(b" ", time.monotonic())
        try:
            with request[CONTEXT].raising_interruption():
                whole = await reply
        except Exception as error:
            failure = request[CONTEXT].fail(error)
            stream.write(encode_json(error_json(failure)), time.monotonic())
            await stream.abort()  # under a 200, SDKs would take the error for a reply
        else:
            await stream.end_in_pieces(encode_in_pieces(whole))
    return stream.response
