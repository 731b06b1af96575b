"""The one request lifecycle: text, speech, HTTP and gRPC all get their tokens through this."""

import asyncio
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Protocol, Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_router.context import RequestContext, Stay
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.failover import Evidence, Loss, Record, assign_blame

OnTokens = Callable[[list[int], float], None]


class Shortcut(Protocol):
    def take(self, token_id: int, now: float) -> bool:
        """Does all that `on_tokens` would with this one token, or nothing. Tells which."""


class Placer(Protocol):
    """What a generation needs of its pool."""

    def place(self, generation: "Generation", *, is_resumed: bool = False) -> None: ...

    @property
    def takes_work(self) -> bool: ...

    def resubmit(self, generation: "Generation") -> None: ...

    def withdraw(self, generation: "Generation") -> None: ...


class Superseded(Failure):
    """Only a version with other tokens is left. The request may be planned again for that."""

    def __init__(self) -> None:
        message = "The model was replaced while this request waited."
        super().__init__(Kind.UNAVAILABLE, message, code="worker_lost")


class Generation:
    """One sequence of tokens, from as many workers as it takes.

        with permit.generate(request, on_tokens) as generation:
            finish_reason = await generation.wait()

    `on_tokens(token_ids, now)` is called straight from the loop that reads the worker's steps, so
    it must not block. If it raises, this generation alone fails. Leaving the block, for whatever
    reason, cancels what is left of the work.

    Output cannot go on at another worker under a grammar, nor with another tokenizer. It begins
    again if `start_over()` is true, by which the owner says that it has forgotten its tokens.
    """

    __slots__ = (
        "_context", "_ended", "_num_resumed", "_on_move", "_on_prefill", "_on_tokens", "_outcome",
        "_pool", "_seed", "_start_over", "_stay", "logprobs", "model_name", "num_shortcuts",
        "prefill", "record", "request", "session", "shortcut", "token_ids",
    )  # fmt: skip

    def __init__(
        self,
        pool: Placer,
        context: RequestContext,
        model_name: str,
        request: pb.GenerateRequest,
        seed: int | None,
        session: bytes,
        on_tokens: OnTokens,
        on_prefill: Callable[[pb.Prefill], None] | None,
        on_move: Callable[[], None] | None,
        start_over: Callable[[], bool] | None,
        record: Record,
    ) -> None:
        self.model_name = model_name
        self.request = request
        self.session = session
        self.record = record
        self.token_ids = array("I")
        self.logprobs: list[pb.TokenLogprobs] = []  # each is here before `on_tokens` gets its token
        self.prefill: pb.Prefill | None = None
        self.shortcut: Shortcut | None = None  # its owner may set one at any `on_tokens`
        self.num_shortcuts = 0
        self._pool = pool
        self._context = context
        self._seed = seed
        self._stay: Stay | None = None
        self._on_tokens = on_tokens
        self._on_prefill = on_prefill
        self._on_move = on_move
        self._start_over = start_over
        self._outcome: pb.FinishReason.ValueType | Exception | None = None
        self._ended = asyncio.Event()
        self._num_resumed = 0  # the tokens that it brought to its present worker

    def __enter__(self) -> Self:
        self._pool.place(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._context.prompt_tokens += len(self.request.prompt_ids)
        self._context.cached_tokens += self.cached_tokens
        self._context.output_tokens += len(self.token_ids)
        # Our owner refers to us, and a cycle would wait for the collector.
        del self._on_tokens, self._on_prefill, self._on_move, self._start_over
        self.shortcut = None

    async def wait(self) -> pb.FinishReason.ValueType:
        """Gives STOP or LENGTH, or raises what the client is to be told."""
        await self._ended.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome
        return self._outcome

    def stop(self) -> None:
        """Ends it now, as if the model had. May be called from `on_tokens`."""
        self.end(pb.FINISH_REASON_STOP)

    @property
    def can_steer(self) -> bool:
        """That takes a new submit, which a draining worker refuses though it would finish this."""
        return self._pool.takes_work

    def steer(self, token_ids: Sequence[int], num_dropped: int) -> None:
        """Has the model go on as if it had written `token_ids` in place of its last few."""
        assign_blame(Loss.HAND_BACK, [self.evidence])  # its tokens so far still clear it
        self.token_ids[len(self.token_ids) - num_dropped :] = array("I", token_ids)
        self._pool.resubmit(self)

    def end(self, outcome: pb.FinishReason.ValueType | Exception) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._ended.set()
            self._end_stay()
            self._pool.withdraw(self)

    @property
    def cached_tokens(self) -> int:
        return min(self.prefill.cached_tokens, len(self.request.prompt_ids)) if self.prefill else 0

    def note_place(self, worker: str | None) -> None:
        """Its pool has given it to `worker`, or put it in the queue."""
        self._end_stay()
        self._stay = self._context.begin_stay(worker)

    def _end_stay(self) -> None:
        if self._stay:
            self._stay.ended_at = time.monotonic()

    # These two are for when its own version has no worker left.

    def move_to(self, pool: Placer) -> None:
        self._pool.withdraw(self)
        self._pool = pool
        pool.place(self, is_resumed=True)

    def supersede(self) -> None:
        """If the client has some of its output, it waits on for a worker that can resume it."""
        if self._start_over and self._start_over():
            self.end(Superseded())

    # The rest is called by the link to the worker.

    def write_request(self, message: pb.GenerateRequest) -> None:
        """Fills in what is left to be done. Until now, the prompt has not been copied."""
        message.CopyFrom(self.request)
        message.request_id = self._context.id
        message.ClearField("model")  # the worker may know it by another of its names
        if self._seed is not None:
            message.sampling.seed = (self._seed + 2**63) % 2**64 - 2**63  # the wire has 64 bits
        self._num_resumed = len(self.token_ids)
        if self.token_ids:
            message.resumed_ids.extend(self.token_ids)

    def on_prefill(self, prefill: pb.Prefill) -> None:
        if not self.token_ids:
            self.prefill = prefill
            if self._on_prefill:
                self._on_prefill(prefill)

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        self.token_ids.fromlist(token_ids)
        try:
            if self.shortcut and len(token_ids) == 1 and self.shortcut.take(token_ids[0], now):
                self.num_shortcuts += 1
            else:
                self._context.first_token_at = self._context.first_token_at or now
                self._on_tokens(token_ids, now)
        except Exception as error:
            self.end(error)

    def on_finish(self, finish: pb.Finish) -> None:
        code, message = finish.error.code, finish.error.message
        if finish.reason in (pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH):
            self.end(finish.reason)
        elif code == pb.ERROR_CODE_DRAINING:
            assign_blame(Loss.HAND_BACK, [self.evidence])
            self.move(message)
        else:
            self.end(RequestError(message, code=code))

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.record, len(self.token_ids) > self._num_resumed, self._can_resume)

    def move(self, cause: str) -> None:
        """Its worker is gone, and the blame for that has been assigned."""
        if self.record.is_convicted:
            self.end(worker_lost(f"Three workers were lost on this request. {cause}"))
        if self._outcome is None and self.token_ids and not self._can_resume:
            if self._start_over and self._start_over():
                del self.token_ids[:], self.logprobs[:]
                self.shortcut, self.num_shortcuts = None, 0
            else:
                self.end(worker_lost(f"Constrained output cannot go on at another worker. {cause}"))
        if self._outcome is None:
            self._context.num_failovers += 1
            if self._stay:
                self._stay.was_moved = True
            if self._on_move:
                self._on_move()
            self._pool.place(self, is_resumed=True)

    @property
    def _can_resume(self) -> bool:
        return not self.request.grammar.WhichOneof("kind")


def worker_lost(message: str) -> Failure:
    return Failure(Kind.UNAVAILABLE, message, code="worker_lost")
