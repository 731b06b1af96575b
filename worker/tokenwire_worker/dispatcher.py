"""Passes clients' requests to the engine, and each step's outputs back to their clients."""

import asyncio
import copy
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

from tokenwire_common.logs import log_fields
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import (
    MAX_REQUEST_ID_CHARS,
    RequestError,
    check_measure_request,
    check_prompt_length,
    check_request,
)
from tokenwire_worker import metrics
from tokenwire_worker.engines.base import Engine, Output, SeeingEngine, count_prompt_tokens
from tokenwire_worker.outbox import Outbox

log = logging.getLogger(__name__)

MAX_REQUESTS = 16_384


class _Origin(NamedTuple):
    """Where a request came from: its client's outbox, and that client's names for it."""

    outbox: Outbox
    handle: int
    request_id: str


class Dispatcher:
    """Shares one engine among all gRPC calls.

    It validates each request, submits it under a key that is unique in this worker, and puts each
    step's outputs into the outbox of the call that sent the request.
    """

    def __init__(self, engine: Engine) -> None:
        self.model = engine.model
        self._engine = engine
        self._keys = itertools.count()
        self._origins: dict[int, _Origin] = {}  # by engine key
        self._clients: dict[Outbox, dict[int, int]] = {}  # outbox -> handle -> engine key
        self._decoding: dict[int, asyncio.Task[None]] = {}  # requests that wait for their images
        self._with_more: set[Outbox] = set()  # the clients for which a drain waits
        self._status = pb.Step()
        self._refusal: RequestError | None = None
        self._progressed_at = time.monotonic()
        self._is_stalled = self._is_closed = False

    @property
    def num_requests(self) -> int:
        return len(self._origins)

    @property
    def is_idle(self) -> bool:
        """Whether it has no request, and no client has announced more."""
        return not (self._origins or self._with_more)

    def is_stalled(self, timeout_s: float) -> bool:
        """Whether the engine has held work for `timeout_s` without making a step.

        Only a step ends a stall. It goes on though every client cancels.
        """
        if self._origins and time.monotonic() - self._progressed_at > timeout_s:
            self._is_stalled = True
        return self._is_stalled

    async def run(self) -> None:
        await self._engine.run(self._on_step)

    @contextmanager
    def connect(self) -> Iterator[Outbox]:
        """Gives one gRPC call its outbox, and cancels the requests that it leaves unfinished."""
        outbox = Outbox(self._status)
        keys = self._clients[outbox] = {}
        try:
            yield outbox
        finally:
            for handle in list(keys):
                self.cancel(outbox, handle)
            del self._clients[outbox]
            self._with_more.discard(outbox)

    def set_has_more(self, outbox: Outbox, has_more: bool) -> None:
        """Notes whether a client is amid work whose further requests a drain must still take."""
        if has_more:
            self._with_more.add(outbox)
        else:
            self._with_more.discard(outbox)

    def submit(self, outbox: Outbox, handle: int, request: pb.GenerateRequest) -> None:
        """Validates a request and gives it to the engine. A refusal goes to the outbox."""
        if handle in self._clients[outbox]:
            outbox.close(RequestError(f"The handle {handle} is already in use."))
            return
        key, origin = next(self._keys), _Origin(outbox, handle, request.request_id)
        try:
            self._admit(is_announced=outbox in self._with_more)
            check_request(request, self.model)
        except RequestError as error:
            _finish(origin, Output.failure(key, error.code, str(error)))
            return

        if not self._fit_output(request, len(request.prompt_ids)):
            _finish(origin, Output(key, finish_reason=pb.FINISH_REASON_LENGTH))
            return

        if not self._origins:
            self._progressed_at = time.monotonic()
        self._origins[key] = origin
        self._clients[outbox][handle] = key
        if request.images:
            self._decoding[key] = asyncio.create_task(self._submit_with_images(key, request))
        else:
            self._engine.submit(key, request)

    async def measure(self, request: pb.MeasureImagesRequest) -> list[pb.ImageMeasurement]:
        self._admit()
        check_measure_request(request, self.model)
        store = cast(SeeingEngine, self._engine).images
        return await store.measure(request.images, request.cache_salt)

    def cancel(self, outbox: Outbox, handle: int) -> None:
        if (key := self._clients[outbox].get(handle)) is not None:
            _record_outcome(self._remove(key), "cancelled")
            self._engine.cancel(key)

    def start_draining(self) -> None:
        """Refuses new requests from now on, but for those announced, and tells every client so."""
        self._refusal = RequestError("The worker is shutting down.", code=pb.ERROR_CODE_DRAINING)
        self._status.draining = True
        for outbox in self._clients:
            outbox.flush()

    def close(self, code: pb.ErrorCode.ValueType, message: str) -> None:
        """Fails every request, and ends each call once it has been told."""
        self._refusal, self._is_closed = RequestError(message, code=code), True
        for key in list(self._origins):
            _finish(self._remove(key), Output.failure(key, code, message))
            self._engine.cancel(key)
        for outbox in self._clients:
            outbox.close(self._refusal)

    def _admit(self, *, is_announced: bool = False) -> None:
        if self._refusal and (self._is_closed or not is_announced):
            raise RequestError(str(self._refusal), code=self._refusal.code)
        if self.num_requests >= MAX_REQUESTS:
            message = f"The worker already holds its limit of {MAX_REQUESTS} requests."
            raise RequestError(message, code=pb.ERROR_CODE_OVERLOADED)

    def _fit_output(self, request: pb.GenerateRequest, num_prompt_tokens: int) -> bool:
        """Cuts the output's limits to the context, and says whether a token is left to generate."""
        room = self.model.context_length - num_prompt_tokens
        request.max_tokens = min(request.max_tokens or room, room)
        request.min_tokens = min(request.min_tokens, request.max_tokens)
        return len(request.resumed_ids) < request.max_tokens

    async def _submit_with_images(self, key: int, request: pb.GenerateRequest) -> None:
        """Gives the engine a request once its images are decoded, and its true length is known."""
        engine = cast(SeeingEngine, self._engine)
        try:
            images = await engine.images.resolve(request.images, request.cache_salt)
            num_tokens = count_prompt_tokens(request, images)
            check_prompt_length(num_tokens, self.model)
            if self._fit_output(request, num_tokens):
                request.ClearField("images")
                # A message keeps the memory of its cleared fields, and a copy does not.
                engine.submit(key, copy.deepcopy(request), images)
                return
            output = Output(key, finish_reason=pb.FINISH_REASON_LENGTH)
        except Exception as error:
            output = Output.from_exception(key, error)
        finally:
            self._decoding.pop(key, None)
        _finish(self._remove(key), output)

    def _on_step(self, outputs: Sequence[Output], load: pb.Load) -> None:
        self._progressed_at, self._is_stalled = time.monotonic(), False
        self._status.progress += 1
        self._status.load.CopyFrom(load)
        for output in outputs:
            if (origin := self._origins.get(output.key)) is None:
                continue  # cancelled while the step ran
            if output.finish_reason:
                _finish(self._remove(output.key), output)
            else:
                origin.outbox.add(origin.handle, output)
        for outbox in self._clients:
            outbox.flush_soon()
        _after_sending(_record_step, outputs, load)

    def _remove(self, key: int) -> _Origin:
        if decoding := self._decoding.pop(key, None):
            decoding.cancel()
        origin = self._origins.pop(key)
        del self._clients[origin.outbox][origin.handle]
        return origin


def _finish(origin: _Origin, output: Output) -> None:
    """Sends a request's last output, and records how it ended."""
    origin.outbox.add(origin.handle, output)
    if output.error:
        outcome = pb.ErrorCode.Name(output.error.code).removeprefix("ERROR_CODE_")
    else:
        outcome = pb.FinishReason.Name(output.finish_reason).removeprefix("FINISH_REASON_")
    _after_sending(_record_outcome, origin, outcome.lower())


def _after_sending(work: Callable[..., None], *arguments: object) -> None:
    """Defers `work`, so that the tokens already in the outboxes are sent first."""
    asyncio.get_running_loop().call_soon(work, *arguments)


def _record_step(outputs: Sequence[Output], load: pb.Load) -> None:
    metrics.observe_step(sum(len(output.token_ids) for output in outputs), load)


def _record_outcome(origin: _Origin, outcome: str) -> None:
    metrics.REQUESTS.labels(outcome).inc()
    request_id = origin.request_id[:MAX_REQUEST_ID_CHARS] or None
    log_fields(log, "request", {"id": request_id, "outcome": outcome})
