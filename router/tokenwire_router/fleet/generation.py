"""A generation: how text, speech and gRPC requests all get their tokens from the workers."""

import asyncio
import time
from array import array
from collections.abc import Sequence
from typing import Protocol, Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_router.context import Attempt, RequestContext, mix_salt
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.failover import LossRecord
from tokenwire_router.fleet.images import ImageFiles, PromptImages
from tokenwire_router.fleet.loss_memory import History
from tokenwire_router.runtime.packed_ids import PackedIds, count_prompt


class Listener:
    """Follows one generation, and ignores the events that a subclass does not want.

    They come straight from the loop that reads a worker's steps, so none may block. One that
    raises fails this generation alone.
    """

    __slots__ = ()

    @property
    def may_insert(self) -> bool:
        """Whether it may call `Generation.insert`."""
        return False

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        """Takes the tokens of one step."""

    def on_prefill(self, prefill: pb.Prefill) -> None:
        """Learns how much of the prompt the worker has read."""

    def on_failover(self) -> None:
        """Learns that the worker was lost, and that the generation goes on at another."""

    def start_over(self) -> bool:
        """Forgets the tokens so far, if it can, and returns whether it did.

        It is asked when they cannot be resumed: with another tokenizer, or under a grammar where no
        worker resumes those.
        """
        return False


class Placer(Protocol):
    """What a generation needs of its `Pool`."""

    adapter: pb.Adapter | None

    def place(self, generation: "Generation", *, is_resumed: bool = False) -> None: ...

    @property
    def takes_work(self) -> bool: ...

    @property
    def resumes_grammars(self) -> bool: ...

    def resubmit(self, generation: "Generation") -> None: ...

    def withdraw(self, generation: "Generation") -> None: ...


class Superseded(Failure):
    """Only other tokens, or another model, are left. The request may be planned again for that."""

    def __init__(self) -> None:
        message = "The model was replaced while this request waited."
        super().__init__(Kind.UNAVAILABLE, message, code="worker_lost")


class Generation:
    """One sequence of tokens, from as many workers as it takes.

        with permit.generate(request, listener) as generation:
            finish_reason = await generation.wait()

    Leaving the block, for whatever reason, cancels what is left of the work.
    """

    __slots__ = (
        "_attached", "_attempt", "_context", "_ended", "_listener", "_outcome", "_pool", "history",
        "images", "logprobs", "model_name", "packed_ids", "prefill", "prompt_logprobs", "request",
        "seed", "session", "token_ids",
    )  # fmt: skip

    def __init__(
        self,
        pool: Placer,
        context: RequestContext,
        model_name: str,
        request: pb.GenerateRequest,
        listener: Listener,
        seed: int | None,
        session: bytes,
        history: History,
        images: PromptImages | None,
        packed_ids: PackedIds | None,
    ) -> None:
        self.packed_ids = packed_ids
        self.images = images
        self.model_name = model_name
        self.request = request
        self.session = session
        self.seed = seed
        self.history = history
        self.token_ids = array("I")
        self.logprobs: list[pb.TokenLogprobs] = []  # each is here before its token is announced
        self.prompt_logprobs: pb.PromptLogprobs | None = None  # here before the first token
        self.prefill: pb.Prefill | None = None
        self._pool = pool
        self._context = context
        self._listener = listener
        self._attempt: Attempt | None = None
        self._attached: ImageFiles | None = None  # the images that its worker has asked for
        self._outcome: pb.FinishReason.ValueType | Exception | None = None
        self._ended = asyncio.Event()

    def __enter__(self) -> Self:
        self._pool.place(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.history.note_end(has_finished=isinstance(self._outcome, int))
        self.stop()
        self._context.prompt_tokens += self.prompt_tokens
        self._context.cached_tokens += self.cached_tokens
        self._context.output_tokens += len(self.token_ids)
        del self._listener  # it refers to us, and a cycle would wait for the collector

    @property
    def tenant(self) -> str:
        return self._context.tenant

    @property
    def record(self) -> LossRecord:
        return self.history.record

    async def wait(self) -> pb.FinishReason.ValueType:
        """Waits for the end. Returns STOP or LENGTH, or raises what the client is to be told."""
        await self._ended.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome
        return self._outcome

    def stop(self) -> None:
        """Ends the generation now, as if the model had. A listener may call this."""
        self.end(pb.FINISH_REASON_STOP)

    @property
    def can_insert(self) -> bool:
        """Whether tokens can be inserted now. That is a new submit, which a drain would refuse."""
        return self._pool.takes_work

    def insert(self, token_ids: Sequence[int], at: int) -> None:
        """Has the model go on as if it had written `token_ids` in place of all from `at` on."""
        self.token_ids[at:] = array("I", token_ids)
        self.logprobs.clear()
        self._attached = None
        self._pool.resubmit(self)

    def end(self, outcome: pb.FinishReason.ValueType | Exception) -> None:
        """Sets what `wait` returns or raises, unless that is settled, and frees the worker."""
        if self._outcome is None:
            self._outcome = outcome
            self._ended.set()
            self._end_attempt()
            self._pool.withdraw(self)

    @property
    def resumes_grammar(self) -> bool:
        """Whether it needs a worker that resumes grammars."""
        return bool(
            self.request.grammar.WhichOneof("kind")
            and (self.token_ids or self.request.resumed_ids or self._listener.may_insert)
        )

    def start_over(self) -> bool:
        """Forgets the tokens so far, if the listener can, and returns whether it did."""
        if has_forgotten := self._listener.start_over():
            del self.token_ids[:], self.logprobs[:]
        return has_forgotten

    @property
    def cache_salt(self) -> str:
        """The salt that workers get: the tenant's, with the client's mixed in."""
        return mix_salt(self._context.tenant, self.request.cache_salt)

    @property
    def prompt_tokens(self) -> int:
        num_added = self.images.num_added_tokens if self.images else 0
        return count_prompt(self.request, self.packed_ids) + num_added

    @property
    def cached_tokens(self) -> int:
        return min(self.prefill.cached_tokens, self.prompt_tokens) if self.prefill else 0

    def begin_attempt(self, worker: str | None) -> None:
        """Records, for tracing, that the pool has given it to `worker`, or put it in the queue."""
        self._end_attempt()
        self._attached = None
        self._attempt = self._context.begin_attempt(worker)

    def _end_attempt(self) -> None:
        if self._attempt:
            self._attempt.ended_at = time.monotonic()

    # The catalog calls these two, when the generation's own version has no worker left.

    def move_to(self, pool: Placer) -> None:
        """Goes on in the pool of another version, whose tokens mean the same."""
        self._pool.withdraw(self)
        self._pool = pool
        pool.place(self, is_resumed=True)

    def supersede(self) -> None:
        """Ends with `Superseded` if it can start over. Else it waits on for its own version."""
        if self._listener.start_over():
            self.end(Superseded())

    # The link to the worker calls the rest.

    def write_request(self, message: pb.GenerateRequest) -> None:
        """Fills `message` with what is left to be done, apart from `packed_ids`."""
        message.CopyFrom(self.request)
        message.request_id = self._context.id
        message.cache_salt = self.cache_salt
        if adapter := self._pool.adapter:
            message.model = adapter.name
            message.adapter_digest = message.adapter_digest or adapter.digest
        else:
            message.ClearField("model")  # the worker may know it by another of its names
        if self.seed is not None:
            message.sampling.seed = (self.seed + 2**63) % 2**64 - 2**63  # the wire has 64 bits
        if self.token_ids:
            message.resumed_ids.extend(self.token_ids)
            message.ClearField("prompt_logprobs")  # they came with the first token
        if self._attached:
            unsent = dict(self._attached)
            for image in message.images:
                if file := unsent.pop(image.digest, None):
                    image.data = file.read()

    @property
    def num_image_bytes(self) -> int:
        """How much data `write_request` adds. At first, a request only names its images."""
        return sum(file.num_bytes for file in self._attached.values()) if self._attached else 0

    def attach_images(self, missing: Sequence[int]) -> bool:
        """Has its next submit bring the images at these indexes. Returns whether it can.

        A worker that asks twice has dropped others meanwhile, and gets all.
        """
        files = self.images.files if self.images else {}
        digests = {self.request.images[index].digest for index in missing}
        if not digests or not digests <= files.keys() or self._attached is files:
            return False
        self._attached = files if self._attached else {digest: files[digest] for digest in digests}
        return True

    def on_prefill(self, prefill: pb.Prefill) -> None:
        if not self.token_ids:
            self.prefill = prefill
            try:
                self._listener.on_prefill(prefill)
            except Exception as error:
                self.end(error)

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        if not self.token_ids:
            if self.prompt_logprobs is None and self.request.HasField("prompt_logprobs"):
                # An older worker, which joined after the request was checked, ignores the field.
                message = "The worker gave no logprobs of the prompt. It may need an upgrade."
                self.end(Failure(Kind.UNAVAILABLE, message, code="no_worker"))
                return
            self._context.first_token_at = self._context.first_token_at or now
        self.token_ids.fromlist(token_ids)
        try:
            self._listener.on_tokens(token_ids, now)
        except Exception as error:
            self.end(error)

    def on_finish(self, finish: pb.Finish) -> None:
        code, message = finish.error.code, finish.error.message
        if finish.reason in (pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH):
            self.end(finish.reason)
        elif code == pb.ERROR_CODE_DRAINING:
            self.fail_over(message)
        else:
            self.end(RequestError(message, code=code))

    def fail_over(self, cause: str) -> None:
        """Queues for another worker, or fails. The blame for the loss has been assigned."""
        loses_tokens = self._outcome is None and self.token_ids and not self._can_resume
        if loses_tokens and not self.start_over():
            why = "Constrained output cannot go on at another worker, as none resumes grammars."
            self.end(worker_lost(f"{why} {cause}"))
        if self._outcome is None:
            self._context.num_failovers += 1
            if self._attempt:
                self._attempt.was_moved = True
            self._pool.place(self, is_resumed=True)
            try:
                self._listener.on_failover()
            except Exception as error:
                self.end(error)

    @property
    def _can_resume(self) -> bool:
        return not self.request.grammar.WhichOneof("kind") or self._pool.resumes_grammars


def worker_lost(message: str) -> Failure:
    return Failure(Kind.UNAVAILABLE, message, code="worker_lost")
