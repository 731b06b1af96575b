"""Brings stored responses into a Responses request, and stores its own response."""

import re
from collections.abc import Sequence
from itertools import chain

import msgspec

from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.api.openai.response_input import InputItem
from tokenwire_router.context import RequestContext
from tokenwire_router.core.router import Router
from tokenwire_router.errors import Failure, Kind, bad_request, quoted
from tokenwire_router.runtime.bounded_json import estimate_memory, estimate_widening
from tokenwire_router.runtime.limits import MAX_BODY_BYTES, MAX_MESSAGES
from tokenwire_router.runtime.offload import offload
from tokenwire_router.store.base import Record
from tokenwire_router.typedefs import Json

RESPONSE_ID = re.compile(r"resp_[0-9a-f]{24}")
WHY_GONE = "It may have expired or been deleted, or it was not stored."
READING_SPEEDUP = 16  # of items over tokenizing, by which `offload` judges a size

_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{24})([0-9a-f]{4,8})")  # its response's, and its index

_decode_lists = msgspec.json.Decoder(list[list[InputItem]]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def item_id(prefix: str, response_id: str, index: int) -> str:
    """An output item's ID. It says where the item is stored, so that a store needs no index."""
    return f"{prefix}_{response_id.removeprefix('resp_')}{index:04x}"


class History:
    """One request's part in a chain of responses.

    What it loads has the limits of a body, so IDs can ask for no more than could have been sent.
    """

    def __init__(self, router: Router, context: RequestContext, previous_id: str) -> None:
        self.num_bytes = 0  # of the JSON that was loaded
        self.session = b""  # the chain's
        self._router = router
        self._context = context
        self._previous_id = previous_id
        self._needed: dict[str, None] = {}  # the responses that were read, in order

    async def load(self, items: list[InputItem]) -> list[InputItem]:
        """Returns the whole history: the chain's items and then `items`, with no references."""
        if self._previous_id:
            items = await self._load_chain(items) + items
        if len(items) > MAX_MESSAGES:
            raise _too_long(f"{MAX_MESSAGES} items")
        if ids := [item.id or "" for item in items if item.is_reference]:
            found = iter(await self._load_items(ids))
            items = [next(found) if item.is_reference else item for item in items]
        return items

    async def save(self, head: Json, input_json: bytes, output: list[Json], session: bytes) -> bool:
        """Stores the request's response, and returns whether later requests can go on from it."""
        parts = encode_json(head), input_json, encode_json(output)
        record = Record(self._previous_id, session, *parts)
        tenant, needed = self._context.tenant, list(self._needed)
        return await self._router.responses.save(tenant, head["id"], record, needed)

    async def _load_chain(self, new_items: list[InputItem]) -> list[InputItem]:
        store, tenant, last = self._router.responses, self._context.tenant, self._previous_id
        found = await store.find_chain(tenant, last) if RESPONSE_ID.fullmatch(last) else None
        lists = found and await store.read(tenant, found.ids, ("input", "output"), self._reserve)
        if not (found and lists and all(lists)):
            raise Failure(
                Kind.INVALID,
                f"Previous response with id {quoted(last)} not found. It, or one before it, may "
                "have expired or been deleted, or it was not stored. Send the whole history "
                "instead, without previous_response_id.",
                param="previous_response_id",
                code="previous_response_not_found",
            )
        self.session, self._needed = found.session, dict.fromkeys(found.ids)
        for item in new_items:
            if item.id and _locate(item.id)[0] in self._needed:
                message = f"Duplicate item found with id {quoted(item.id)}. Send only new items."
                raise bad_request(message, "input")
        return await self._decode(lists)

    async def _load_items(self, ids: list[str]) -> list[InputItem]:
        store, tenant = self._router.responses, self._context.tenant
        places = [_locate(id_) for id_ in ids]
        owners = dict.fromkeys(owner for owner, _ in places if owner)
        num_bytes_before = self.num_bytes
        lists = await store.read(tenant, list(owners), ["output"], self._reserve) if owners else []

        def pick() -> list[msgspec.Raw]:
            outputs = {o: _split_list(data) for o, data in zip(owners, lists, strict=True) if data}
            for id_, (owner, index) in zip(ids, places, strict=True):
                if index >= len(outputs.get(owner, ())):
                    raise _no_item(id_)
            return [outputs[owner][index] for owner, index in places]

        picked = await offload(self.num_bytes // READING_SPEEDUP, pick, tenant)
        self.num_bytes = num_bytes_before
        self._reserve(sum(map(len, picked)))  # an item counts each time that it is named
        items = await self._decode([b"[%b]" % b",".join(picked)])
        for id_, item in zip(ids, items, strict=True):
            if item.id != id_:
                raise _no_item(id_)
        self._needed |= owners
        return items

    async def _decode(self, lists: Sequence[bytes]) -> list[InputItem]:
        data, tenant = b"[%b]" % b",".join(lists), self._context.tenant
        size = len(data) // READING_SPEEDUP

        def estimate() -> int:
            return estimate_memory(data) + sum(map(estimate_widening, lists))

        self._router.budget.add(self._context, await offload(size, estimate, tenant))
        return list(chain.from_iterable(await offload(size, lambda: _decode_lists(data), tenant)))

    def _reserve(self, num_bytes: int) -> None:
        self.num_bytes += num_bytes
        if self.num_bytes > MAX_BODY_BYTES:
            raise _too_long(f"{MAX_BODY_BYTES >> 20} MiB")
        self._router.budget.add(self._context, num_bytes)


def _locate(id_: str) -> tuple[str, int]:
    """The ID of the response whose output holds an item, if any may, and the item's index."""
    match = _ITEM_ID.fullmatch(id_)
    return (f"resp_{match[1]}", int(match[2], 16)) if match else ("", 0)


def _no_item(id_: str) -> Failure:
    message = f"Item with id {quoted(id_)} not found. {WHY_GONE} Send the item itself instead."
    return Failure(Kind.NOT_FOUND, message, param="input")


def _too_long(limit: str) -> Failure:
    message = f"The stored history is longer than the limit of {limit}. Send a shorter one whole."
    return Failure(Kind.TOO_LARGE, message, param="input", code="request_too_large")
