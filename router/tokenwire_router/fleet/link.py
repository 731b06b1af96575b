"""One `Multiplex` stream to one worker. Its step loop is the router's hot path."""

import asyncio
import copy
import itertools
import logging
import time
from collections.abc import Callable

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connection import Connection
from tokenwire_router.fleet.failover import Loss, RetryClass, assign_blame
from tokenwire_router.fleet.generation import Generation
from tokenwire_router.fleet.link_state import Event, State, after
from tokenwire_router.runtime.metrics import TOKEN_GAP
from tokenwire_router.runtime.send_queue import SEND_QUEUE

log = logging.getLogger(__name__)

# Packing submits holds up the loop, so many large ones go in several messages.
_SUBMIT_BATCH_BYTES = 1 << 20
_CHECKS_PER_STALL_TIMEOUT = 10
_STALLED = State.STALLED  # for the step loop, where looking up an enum's member is slow


class Link:
    """Carries generations to one worker, and their tokens back.

    It calls `on_change` when it may have gained room, or changed its readiness.
    """

    def __init__(
        self,
        address: str,
        model: pb.Model,
        connection: Connection,
        stall_timeout_s: float,
        on_change: Callable[[], None],
    ) -> None:
        self.address = address
        self.model = model
        self.resumes_grammars = pb.FEATURE_RESUMED_GRAMMAR in model.features
        self.status = pb.Step()  # the latest step, for its load and flags
        self.state = State.OPENING
        self._on_change = on_change
        self._connection = connection
        self._stall_timeout_s = stall_timeout_s
        self._handles = itertools.count()
        self._generations: dict[int, Generation] = {}
        self._num_own_at_status = 0
        self._unproven: dict[int, RetryClass] = {}  # those with blame, until their first token here
        self._is_probe_due = False
        self._num_unanswered_probes = 0
        self._num_checks_without_progress = 0
        self._tokens_at: float | None = None
        self._token_gap = TOKEN_GAP.labels(model.name)
        self._submits: dict[int, Generation] = {}
        self._cancels: list[int] = []
        self._is_flush_due = False

    @property
    def is_ready(self) -> bool:
        return self.state is State.READY

    @property
    def is_live(self) -> bool:
        """Whether the worker is ready, and has answered every `probe`."""
        return self.state is State.READY and not self._num_unanswered_probes

    @property
    def num_requests(self) -> int:
        return len(self._generations)

    @property
    def room(self) -> int:
        return self.model.capacity - len(self._generations) if self.is_ready else 0

    @property
    def load(self) -> int:
        """How many requests the worker has: ours exactly, and other routers' as last reported."""
        reported = self.status.load.running + self.status.load.waiting
        return len(self._generations) + max(reported - self._num_own_at_status, 0)

    def has_unproven(self, retry_class: RetryClass) -> bool:
        return retry_class in self._unproven.values()

    def probe(self) -> None:
        """Has the worker show that it is alive, before it gets the requests of a lost one.

        Links that drop together are found out one by one. A step is no proof, as it may be old.
        """
        if self.is_ready and not self._is_probe_due:
            self._is_probe_due = True
            self._num_unanswered_probes += 1
            asyncio.get_running_loop().call_soon(self._send_probe)

    def dismiss(self) -> None:
        """Retires the link: it gets no new work, and closes when its streams are done."""
        self._transition(Event.IS_DISMISSED)
        self._changed()

    def submit(self, generation: Generation) -> int:
        """Sends a generation to the worker, and returns the handle by which to cancel it."""
        if not self._generations:
            self._num_checks_without_progress, self._tokens_at = 0, None
        handle = next(self._handles)
        self._generations[handle] = generation
        self._submits[handle] = generation
        if (retry_class := generation.failures.retry_class) is not RetryClass.BLAMELESS:
            self._unproven[handle] = retry_class
        self._flush_soon()
        return handle

    def cancel(self, handle: int) -> None:
        if self._forget(handle):
            self._changed()

    async def run(self, on_open: Callable[[], None]) -> None:
        """Serves until the stream ends or breaks. Calls `on_open` once the worker has answered."""
        has_answered = False

        def on_message(data: bytes) -> None:
            nonlocal has_answered
            self._on_step(pb.Step.FromString(data))
            if not has_answered:
                has_answered = True
                self._transition(Event.ANSWERS)
                on_open()
                self._changed()

        watchdog = asyncio.create_task(self._watch())
        try:
            await self._connection.stream_stream("Multiplex", self._take_commands, on_message)
        finally:
            watchdog.cancel()
            self._transition(Event.CLOSES)
            self._give_up(Loss.CONNECTION, "The connection to the worker was lost.")

    def _on_step(self, step: pb.Step) -> None:
        """Hands the tokens and finishes of one engine step to their generations."""
        now = time.monotonic()
        generations = self._generations
        previous, self.status = self.status, step
        has_changed = False
        if step.progress != previous.progress:
            self._num_checks_without_progress = 0
            if self.state is _STALLED:
                has_changed = self._transition(Event.STEPS)
        if step.draining:
            has_changed |= self._transition(Event.DRAINS)

        token_ids = step.token_ids[:]
        if step.prefills or step.logprobs:
            self._deliver_details(step)
        start = 0
        with SEND_QUEUE:
            for handle, count in zip(step.handles[:], step.token_counts[:], strict=True):
                if generation := generations.get(handle):
                    generation.on_tokens(token_ids[start : start + count], now)
                start += count
        if token_ids:
            if self._tokens_at:
                self._token_gap.observe(now - self._tokens_at)
            self._tokens_at = now
            if self._unproven:
                for handle in self._unproven.keys() & step.handles:
                    del self._unproven[handle]
                    has_changed = True

        if step.finishes:
            self._deliver_finishes(step)
            has_changed = True
        self._num_own_at_status = len(generations)
        if has_changed:
            self._changed()

    def _deliver_finishes(self, step: pb.Step) -> None:
        death = None
        for finish in step.finishes:
            if finish.error.code == pb.ERROR_CODE_ENGINE_DEAD:
                death = finish.error
                self._transition(Event.CLOSES)
            elif generation := self._generations.pop(finish.handle, None):
                self._unproven.pop(finish.handle, None)
                generation.on_finish(finish)
        if death is not None:
            self._give_up(Loss.ENGINE, death.message)

    def _deliver_details(self, step: pb.Step) -> None:
        for handle, prefill in step.prefills.items():
            if generation := self._generations.get(handle):
                generation.on_prefill(prefill)
        if step.logprobs:
            owners = map(itertools.repeat, step.handles, step.token_counts)
            for index, handle in enumerate(itertools.chain.from_iterable(owners)):
                if index in step.logprobs and (generation := self._generations.get(handle)):
                    # A copy, because a part of the step would keep the whole of it in memory.
                    generation.logprobs.append(copy.copy(step.logprobs[index]))

    def _flush_soon(self) -> None:
        """Sends the commands at the end of this turn of the loop, so that they share a message."""
        if not self._is_flush_due:
            self._is_flush_due = True
            asyncio.get_running_loop().call_soon(self._connection.flush)

    def _take_commands(self) -> pb.Commands | None:
        if not (self._submits or self._cancels):
            self._is_flush_due = False
            return None
        commands = pb.Commands(cancels=self._cancels)
        self._cancels.clear()
        num_bytes = 0
        for handle, generation in list(self._submits.items()):
            request = generation.request
            num_bytes += 3 * len(request.prompt_ids) + request.grammar.ByteSize()  # roughly
            if commands.submits and num_bytes > _SUBMIT_BATCH_BYTES:
                break
            del self._submits[handle]
            generation.write_request(commands.submits.add(handle=handle).request)
        return commands

    def _send_probe(self) -> None:
        self._is_probe_due = False
        self._connection.probe(self._on_probe_answered)

    def _on_probe_answered(self) -> None:
        self._num_unanswered_probes -= 1
        self._changed()

    async def _watch(self) -> None:
        """Takes the work away from an engine that makes no step, which heartbeats would hide.

        This counts checks, not time, so that a pause of our own is held against no worker.
        """
        timeout_s = self._stall_timeout_s
        while True:
            await asyncio.sleep(timeout_s / _CHECKS_PER_STALL_TIMEOUT)
            self._num_checks_without_progress += 1
            if self._num_checks_without_progress <= _CHECKS_PER_STALL_TIMEOUT:
                continue
            if self.state is State.OPENING:  # a proxy answers the pings of a frozen worker
                self._connection.close(TimeoutError())
            elif self._generations:
                log.warning("Worker %s has made no step in %g s", self.address, timeout_s)
                self._transition(Event.STALLS)
                self._give_up(Loss.ENGINE, f"The worker made no progress for {timeout_s:g} s.")

    def _give_up(self, loss: Loss, cause: str) -> None:
        """Fails over every generation that this worker has."""
        lost = dict(self._generations)
        sent = (generation for handle, generation in lost.items() if handle not in self._submits)
        assign_blame(loss, [generation.as_lost for generation in sent])
        for handle in lost:
            self._forget(handle)
        for generation in reversed(lost.values()):  # each goes to the head of the queue
            generation.fail_over(cause)
        self._changed()

    def _forget(self, handle: int) -> bool:
        if not self._generations.pop(handle, None):
            return False
        self._unproven.pop(handle, None)
        if self._submits.pop(handle, None) is None:
            self._cancels.append(handle)
            self._flush_soon()
        return True

    def _transition(self, event: Event) -> bool:
        """Moves to the state that follows `event`, and returns whether that is a change."""
        previous, self.state = self.state, after(self.state, event)
        return self.state is not previous

    def _changed(self) -> None:
        if self.state is State.LEAVING and not self._generations:
            self._connection.close()
        self._on_change()
