"""Stands between the engine and its clients: checks requests in, and sorts each step's outputs."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tokenwire_common.logs import log_fields
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import MAX_REQUEST_ID_CHARS, RequestError, check_request
from tokenwire_worker import metrics
from tokenwire_worker.engines.base import Engine, Output
from tokenwire_worker.outbox import Outbox

log = logging.getLogger(__name__)

MAX_REQUESTS = 16_384


class _Owner(NamedTuple):
    outbox: Outbox
    handle: int
    request_id: str


class Dispatcher:
    def __init__(self, engine: Engine) -> None:
        self.model = engine.model
        self._engine = engine
        self._keys = itertools.count()
        self._owners: dict[int, _Owner] = {}  # by engine key
        self._clients: dict[Outbox, dict[int, int]] = {}  # outbox -> handle -> engine key
        self._status = pb.Step()
        self._refusal: RequestError | None = None
        self._progressed_at = time.monotonic()
        self._is_stalled = False

    @property
    def num_requests(self) -> int:
        return len(self._owners)

    def is_stalled(self, timeout_s: float) -> bool:
        """Only a step ends a stall. Clients that give up and cancel do not cure the engine."""
        if self._owners and time.monotonic() - self._progressed_at > timeout_s:
            self._is_stalled = True
        return self._is_stalled

    async def run(self) -> None:
        await self._engine.run(self._on_step)

    @contextmanager
    def connect(self) -> Iterator[Outbox]:
        """Serves one call. Whatever it leaves unfinished is cancelled."""
        outbox = Outbox(self._status)
        keys = self._clients[outbox] = {}
        try:
            yield outbox
        finally:
            for handle in list(keys):
                self.cancel(outbox, handle)
            del self._clients[outbox]

    def submit(self, outbox: Outbox, handle: int, request: pb.GenerateRequest) -> None:
        if handle in self._clients[outbox]:
            outbox.close(RequestError(f"The handle {handle} is already in use."))
            return
        key, owner = next(self._keys), _Owner(outbox, handle, request.request_id)
        try:
            self._admit(request)
        except RequestError as error:
            _finish(owner, Output.failure(key, error.code, str(error)))
            return

        room = self.model.context_length - len(request.prompt_ids)
        request.max_tokens = min(request.max_tokens or room, room)
        request.min_tokens = min(request.min_tokens, request.max_tokens)
        if len(request.resumed_ids) >= request.max_tokens:
            _finish(owner, Output(key, finish_reason=pb.FINISH_REASON_LENGTH))
            return

        if not self._owners:
            self._progressed_at = time.monotonic()
        self._owners[key] = owner
        self._clients[outbox][handle] = key
        self._engine.submit(key, request)

    def cancel(self, outbox: Outbox, handle: int) -> None:
        if (key := self._clients[outbox].get(handle)) is not None:
            _report(self._forget(key), "cancelled")
            self._engine.cancel(key)

    def start_draining(self) -> None:
        self._refusal = RequestError("The worker is shutting down.", code=pb.ERROR_CODE_DRAINING)
        self._status.draining = True
        for outbox in self._clients:
            outbox.wake()

    def close(self, code: pb.ErrorCode.ValueType, message: str) -> None:
        """Fails every request, and ends each call once it has been told."""
        self._refusal = RequestError(message, code=code)
        for key in list(self._owners):
            _finish(self._forget(key), Output.failure(key, code, message))
            self._engine.cancel(key)
        for outbox in self._clients:
            outbox.close(self._refusal)

    def _admit(self, request: pb.GenerateRequest) -> None:
        if self._refusal:
            raise RequestError(str(self._refusal), code=self._refusal.code)
        if self.num_requests >= MAX_REQUESTS:
            message = f"The worker already holds its limit of {MAX_REQUESTS} requests."
            raise RequestError(message, code=pb.ERROR_CODE_OVERLOADED)
        check_request(request, self.model)

    def _on_step(self, outputs: Sequence[Output], load: pb.Load) -> None:
        self._progressed_at, self._is_stalled = time.monotonic(), False
        self._status.progress += 1
        self._status.load.CopyFrom(load)
        for output in outputs:
            if (owner := self._owners.get(output.key)) is None:
                continue  # cancelled while the step ran
            if output.finish_reason:
                _finish(self._forget(output.key), output)
            else:
                owner.outbox.add(owner.handle, output)
        for outbox in self._clients:
            outbox.wake_soon()
        _after_sending(metrics.observe_step, outputs, load)

    def _forget(self, key: int) -> _Owner:
        owner = self._owners.pop(key)
        del self._clients[owner.outbox][owner.handle]
        return owner


def _finish(owner: _Owner, output: Output) -> None:
    owner.outbox.add(owner.handle, output)
    if output.error:
        outcome = pb.ErrorCode.Name(output.error.code).removeprefix("ERROR_CODE_")
    else:
        outcome = pb.FinishReason.Name(output.finish_reason).removeprefix("FINISH_REASON_")
    _after_sending(_report, owner, outcome.lower())


def _after_sending(work: Callable[..., None], *arguments: object) -> None:
    """The outboxes have been woken, so their tokens go first."""
    asyncio.get_running_loop().call_soon(work, *arguments)


def _report(owner: _Owner, outcome: str) -> None:
    metrics.REQUESTS.labels(outcome).inc()
    request_id = owner.request_id[:MAX_REQUEST_ID_CHARS] or None
    log_fields(log, "request", {"id": request_id, "outcome": outcome})
