"""One `Multiplex` stream to one worker. Its step loop is the router's hot path."""

import asyncio
import copy
import itertools
import logging
import time
from collections.abc import Callable

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connection import Connection
from tokenwire_router.fleet.failover import Loss, Standing, assign_blame
from tokenwire_router.fleet.generation import Generation
from tokenwire_router.fleet.link_state import Event, State, after
from tokenwire_router.runtime.metrics import TOKEN_GAP
from tokenwire_router.runtime.send_queue import SEND_QUEUE

log = logging.getLogger(__name__)

# Packing submits holds up the loop, so many large ones go in several messages.
_SUBMIT_BATCH_BYTES = 1 << 20
_LOOKS_PER_STALL_TIMEOUT = 10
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
        self.status = pb.Step()  # the latest step, for its load and flags
        self.state = State.OPENING
        self._on_change = on_change
        self._connection = connection
        self._stall_timeout_s = stall_timeout_s
        self._handles = itertools.count()
        self._generations: dict[int, Generation] = {}
        self._num_own_at_status = 0
        self._unproven: dict[int, Standing] = {}  # those with blame, until their first token here
        self._is_probe_due = False
        self._num_unanswered_probes = 0
        self._num_looks_without_progress = 0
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
        """Ready, and heard from since the last `doubt`."""
        return self.state is State.READY and not self._num_unanswered_probes

    @property
    def num_requests(self) -> int:
        return len(self._generations)

    @property
    def room(self) -> int:
        return self.model.capacity - len(self._generations) if self.is_ready else 0

    @property
    def load(self) -> int:
        """Our own requests, which we know exactly, and other routers', as last reported."""
        reported = self.status.load.running + self.status.load.waiting
        return len(self._generations) + max(reported - self._num_own_at_status, 0)

    def has_unproven(self, standing: Standing) -> bool:
        return standing in self._unproven.values()

    def doubt(self) -> None:
        """Links that drop together are found out one by one, so this one has to show that it works.

        A step would not show it: it may have been sent long ago.
        """
        if self.is_ready and not self._is_probe_due:
            self._is_probe_due = True
            self._num_unanswered_probes += 1
            asyncio.get_running_loop().call_soon(self._probe)

    def dismiss(self) -> None:
        """It gets no new work, and closes when the streams that it has are done."""
        self._note(Event.IS_DISMISSED)
        self._changed()

    def submit(self, generation: Generation) -> int:
        """Gives the handle by which to cancel it."""
        if not self._generations:
            self._num_looks_without_progress, self._tokens_at = 0, None
        handle = next(self._handles)
        self._generations[handle] = generation
        self._submits[handle] = generation
        if (standing := generation.record.standing) is not Standing.CLEAR:
            self._unproven[handle] = standing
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
                self._note(Event.ANSWERS)
                on_open()
                self._changed()

        watchdog = asyncio.create_task(self._watch())
        try:
            await self._connection.stream_stream("Multiplex", self._take_commands, on_message)
        finally:
            watchdog.cancel()
            self._note(Event.CLOSES)
            self._give_up(Loss.CONNECTION, "The connection to the worker was lost.")

    def _on_step(self, step: pb.Step) -> None:
        now = time.monotonic()
        generations = self._generations
        previous, self.status = self.status, step
        has_changed = False
        if step.progress != previous.progress:
            self._num_looks_without_progress = 0
            if self.state is _STALLED:
                has_changed = self._note(Event.STEPS)
        if step.draining:
            has_changed |= self._note(Event.DRAINS)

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
                self._note(Event.CLOSES)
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
        """At the end of this turn of the loop, so that its commands share a message."""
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

    def _probe(self) -> None:
        self._is_probe_due = False
        self._connection.probe(self._on_probe_answered)

    def _on_probe_answered(self) -> None:
        self._num_unanswered_probes -= 1
        self._changed()

    async def _watch(self) -> None:
        """Heartbeats must not hide a stuck engine. It gets no more work until it steps again.

        This counts looks, not time, so that a pause of our own condemns no worker.
        """
        timeout_s = self._stall_timeout_s
        while True:
            await asyncio.sleep(timeout_s / _LOOKS_PER_STALL_TIMEOUT)
            self._num_looks_without_progress += 1
            if self._num_looks_without_progress <= _LOOKS_PER_STALL_TIMEOUT:
                continue
            if self.state is State.OPENING:  # a proxy answers the pings of a frozen worker
                self._connection.close(TimeoutError())
            elif self._generations:
                log.warning("Worker %s has made no step in %g s", self.address, timeout_s)
                self._note(Event.STALLS)
                self._give_up(Loss.ENGINE, f"The worker made no progress for {timeout_s:g} s.")

    def _give_up(self, loss: Loss, cause: str) -> None:
        lost = dict(self._generations)
        sent = (generation for handle, generation in lost.items() if handle not in self._submits)
        assign_blame(loss, [generation.evidence for generation in sent])
        for handle in lost:
            self._forget(handle)
        for generation in reversed(lost.values()):  # each goes to the head of the queue
            generation.move(cause)
        self._changed()

    def _forget(self, handle: int) -> bool:
        if not self._generations.pop(handle, None):
            return False
        self._unproven.pop(handle, None)
        if self._submits.pop(handle, None) is None:
            self._cancels.append(handle)
            self._flush_soon()
        return True

    def _note(self, event: Event) -> bool:
        """Gives whether the state changed."""
        previous, self.state = self.state, after(self.state, event)
        return self.state is not previous

    def _changed(self) -> None:
        if self.state is State.LEAVING and not self._generations:
            self._connection.close()
        self._on_change()
