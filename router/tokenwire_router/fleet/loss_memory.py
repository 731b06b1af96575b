"""Remembers the requests that lost workers, so that a client's retry goes on with their count."""

import copy
import hashlib
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.failover import LossRecord
from tokenwire_router.runtime.packed_ids import PackedIds, count_prompt

REMEMBER_S = 600
MAX_REMEMBERED = 16_384


class _Outline(NamedTuple):
    """The part of a fingerprint that costs nothing, and rules out nearly every other request."""

    tenant: str
    model: str
    prompt_tokens: int


class _Fingerprint(NamedTuple):
    outline: _Outline
    digest: bytes
    seed: int | None


class History:
    """One client request's link to its `LossRecord`, which its retries may come to share."""

    __slots__ = ("_digested", "_model", "_record", "_tenant", "has_succeeded")

    def __init__(self, tenant: str, model: str) -> None:
        self.has_succeeded: bool | None = None  # whether every generation has run to its end
        self._tenant = tenant
        self._model = model
        self._record = LossRecord()
        self._digested: tuple[pb.GenerateRequest, bytes] | None = None  # choices share a request

    @property
    def record(self) -> LossRecord:
        return self._record.current

    def note_end(self, *, has_finished: bool) -> None:
        """Learns that one of its generations has ended, by itself or by a failure or a cancel."""
        self.has_succeeded = has_finished and self.has_succeeded is not False

    def outline(self, request: pb.GenerateRequest, packed_ids: PackedIds | None) -> _Outline:
        return _Outline(self._tenant, self._model, count_prompt(request, packed_ids))

    def fingerprint(
        self, request: pb.GenerateRequest, seed: int | None, packed_ids: PackedIds | None
    ) -> _Fingerprint:
        """A key for all that a worker would be sent, media included, apart from its names."""
        if not self._digested or self._digested[0] is not request:
            nameless = copy.copy(request)
            nameless.request_id = nameless.model = ""
            data = nameless.SerializeToString(deterministic=True)
            data += packed_ids.data if packed_ids else b""
            self._digested = request, hashlib.sha256(data).digest()
        return _Fingerprint(self.outline(request, packed_ids), self._digested[1], seed)


class LossMemory:
    """The records of the generations that were lost lately, by fingerprint. A router has one."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._entries: OrderedDict[_Fingerprint, tuple[LossRecord, float]] = OrderedDict()
        self._outlines: Counter[_Outline] = Counter()

    def __len__(self) -> int:
        return len(self._entries)

    def recall(
        self,
        history: History,
        request: pb.GenerateRequest,
        seed: int | None,
        packed_ids: PackedIds | None = None,
    ) -> None:
        """Has a request share the record of an earlier one that was the same, if there is one."""
        if not self._entries:
            return
        self._forget_old()
        if history.outline(request, packed_ids) in self._outlines and (
            entry := self._entries.get(history.fingerprint(request, seed, packed_ids))
        ):
            earlier = entry[0].current
            if not earlier.has_succeeded:
                earlier.absorb(history.record)

    def remember(
        self,
        history: History,
        request: pb.GenerateRequest,
        seed: int | None,
        packed_ids: PackedIds | None = None,
    ) -> None:
        self.recall(history, request, seed, packed_ids)
        history.record.has_succeeded = False
        key = history.fingerprint(request, seed, packed_ids)
        if not self._entries.pop(key, None):
            self._outlines[key.outline] += 1
        self._entries[key] = history.record, self._clock() + REMEMBER_S
        self._forget_old()

    def _forget_old(self) -> None:
        now = self._clock()
        while self._entries:
            key, (_, expires_at) = next(iter(self._entries.items()))
            if now < expires_at and len(self._entries) <= MAX_REMEMBERED:
                return
            del self._entries[key]
            self._outlines[key.outline] -= 1
            if not self._outlines[key.outline]:
                del self._outlines[key.outline]


def kills_workers() -> Failure:
    """The failure of a convicted request. Its kind is one that no client retries."""
    message = (
        "Three workers were lost on this request, so it seems to be what kills them. "
        f"It will be refused for {REMEMBER_S // 60} minutes."
    )
    return Failure(Kind.INVALID, message, code="kills_workers")
