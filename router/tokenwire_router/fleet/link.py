"""One `Multiplex` stream to one worker. Its step loop is the router's hot path."""

import asyncio
import copy
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connection import Connection
from tokenwire_router.fleet.failover import LossRecord, assign_blame
from tokenwire_router.fleet.generation import Generation
from tokenwire_router.fleet.link_state import Event, State, after
from tokenwire_router.fleet.loss_memory import History, LossMemory
from tokenwire_router.fleet.pace import Pace
from tokenwire_router.runtime.metrics import TOKEN_GAP
from tokenwire_router.runtime.send_queue import SEND_QUEUE

log = logging.getLogger(__name__)

# Packing submits holds up the loop, so many large ones go in several messages.
_SUBMIT_BATCH_BYTES = 1 << 20
_CHECKS_PER_STALL_TIMEOUT = 10
# A request that is cancelled after the engine has stood still for this long may have hung it.
_STANDSTILL_S = 0.25
_RESEND_AFTER_S = 0.1
_STALLED = State.STALLED  # for the step loop, where looking up an enum's member is slow


class Owner(Protocol):
    """What a link needs of its `Pool`, or of the `SharedWorker` that stands for several."""

    memory: LossMemory

    def dispatch(self) -> None:
        """Learns that the link may have gained room, or changed its readiness."""

    def on_loss(self) -> None:
        """Learns that the worker was lost, before its generations come back."""


class SideCall(NamedTuple):
    """A call to the worker on a connection of its own, which may kill it as a generation may."""

    history: History
    request: pb.GenerateRequest  # by which its retries are known
    on_loss: Callable[[], None]


class Link:
    """Carries generations to one worker, and their tokens back."""

    def __init__(
        self,
        address: str,
        model: pb.Model,
        connection: Connection,
        stall_timeout_s: float,
        pool: Owner,
        connect: Callable[[], Awaitable[Connection]],
    ) -> None:
        self.address = address
        self.connect = connect  # for a `SideCall`
        self.model = model
        self.resumes_grammars = pb.FEATURE_RESUMED_GRAMMAR in model.features
        self.status = pb.Step()  # the latest step, for its load and flags
        self.state = State.OPENING
        self.pace = Pace()
        self._pool = pool
        self._connection = connection
        self._stall_timeout_s = stall_timeout_s
        self._handles = itertools.count()
        self._generations: dict[int, Generation] = {}
        self._side_calls: dict[int, SideCall] = {}
        self._num_own_at_status = 0
        self._suspects: dict[int, LossRecord] = {}  # those that came as such, by handle
        # Those cancelled since the engine stood still, with whether each came as a suspect.
        self._abandoned: list[tuple[LossRecord, bool]] = []
        self._progressed_at = 0.0
        self._is_probe_due = False
        self._num_unanswered_probes = 0
        self._num_checks_without_progress = 0
        self._tokens_at: float | None = None
        self._token_gap = TOKEN_GAP.labels(model.name)
        self._submits: dict[int, Generation] = {}
        self._cancels: list[int] = []
        self._pools_with_more: set[Owner] = set()
        self._has_more = self._has_more_as_sent = False
        self._has_handed_back = False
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
    def takes_rest(self) -> bool:
        """Whether it drains, but has room for the rest of the requests that were admitted."""
        is_staying = self.state is State.DRAINING and self._has_more and not self._has_handed_back
        return is_staying and len(self._generations) < self.model.capacity

    @property
    def load(self) -> int:
        """How many requests the worker has: ours exactly, and other routers' as last reported."""
        reported = self.status.load.running + self.status.load.waiting
        return len(self._generations) + max(reported - self._num_own_at_status, 0)

    def has_suspect_besides(self, record: LossRecord) -> bool:
        others = (suspect.current for suspect in self._suspects.values())
        return any(other is not record and other.is_suspect for other in others)

    def probe(self) -> None:
        """Has the worker show that it is alive, before it gets the requests of a lost one.

        Links that drop together are found out one by one. A step is no proof, as it may be old.
        """
        if self.is_ready and not self._is_probe_due:
            self._is_probe_due = True
            self._num_unanswered_probes += 1
            asyncio.get_running_loop().call_soon(self._send_probe)

    def set_has_more(self, pool: Owner, has_more: bool) -> None:
        """Says whether a draining worker should stay for a pool's generations yet to come."""
        if has_more:
            self._pools_with_more.add(pool)
        else:
            self._pools_with_more.discard(pool)
        if bool(self._pools_with_more) != self._has_more:
            self._has_more = not self._has_more
            self._flush_soon()

    def dismiss(self) -> None:
        """Retires the link: it gets no new work, and closes when its streams are done."""
        self._transition(Event.IS_DISMISSED)
        self._changed()

    def submit(self, generation: Generation) -> int:
        """Sends a generation to the worker, and returns the handle by which to cancel it."""
        if not self._generations:
            self._num_checks_without_progress, self._tokens_at = 0, None
            self._progressed_at = time.monotonic()
        handle = next(self._handles)
        self._generations[handle] = generation
        self._submits[handle] = generation
        self._enter(handle, generation.record)
        self._flush_soon()
        return handle

    @contextmanager
    def hosting(self, call: SideCall) -> Iterator[None]:
        """Counts a call among the requests here, so that it shares the blame for a loss."""
        self._side_calls[handle := next(self._handles)] = call
        self._enter(handle, call.history.record)
        try:
            yield
        finally:
            if handle in self._side_calls:
                self._end_side_call(handle)
                self._changed()

    def cancel(self, handle: int) -> None:
        if handle in self._generations:
            if time.monotonic() - self._progressed_at > _STANDSTILL_S:
                self._abandon(handle)
            self._forget(handle)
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
            self._give_up(Event.CLOSES, "The connection to the worker was lost.")

    def _on_step(self, step: pb.Step) -> None:
        """Hands the tokens and finishes of one engine step to their generations."""
        now = time.monotonic()
        generations = self._generations
        previous, self.status = self.status, step
        has_changed = False
        if step.progress != previous.progress:
            self._num_checks_without_progress, self._progressed_at = 0, now
            if self._abandoned:
                self._release_abandoned()
                has_changed = True
            if self.state is _STALLED:
                has_changed |= self._transition(Event.STEPS)
        if step.draining:
            has_changed |= self._transition(Event.DRAINS)

        token_ids = step.token_ids[:]
        if step.prefills or step.logprobs or step.prompt_logprobs:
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
                self.pace.observe(now - self._tokens_at, now)
            self._tokens_at = now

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
            elif finish.handle in self._generations and not self._resend_images(finish):
                self._has_handed_back |= finish.error.code == pb.ERROR_CODE_DRAINING
                self._remove(finish.handle).on_finish(finish)
        if death is not None:
            self._give_up(Event.CLOSES, death.message)

    def _resend_images(self, finish: pb.Finish) -> bool:
        """Submits a generation again, if it ended for want of images that it has."""
        if finish.error.code != pb.ERROR_CODE_IMAGE_MISSING:
            return False
        handle, generation = finish.handle, self._generations[finish.handle]
        others = (g for g in self._generations.values() if g is not generation)
        is_brought = any(g.images is generation.images and g.num_image_bytes for g in others)
        if is_brought and not generation.num_image_bytes:  # by another choice of its request
            asyncio.get_running_loop().call_later(_RESEND_AFTER_S, self._resend, handle)
        elif generation.attach_images(finish.error.missing_images):
            self._resend(handle)
        else:
            return False
        return True

    def _resend(self, handle: int) -> None:
        if generation := self._generations.get(handle):
            self._submits[handle] = generation
            self._flush_soon()

    def _deliver_details(self, step: pb.Step) -> None:
        for handle, prefill in step.prefills.items():
            if generation := self._generations.get(handle):
                generation.on_prefill(prefill)
        for handle, scores in step.prompt_logprobs.items():
            if generation := self._generations.get(handle):
                generation.prompt_logprobs = copy.copy(scores)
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

    def _take_commands(self) -> bytes | None:
        has_news = self._has_more != self._has_more_as_sent
        if not (self._submits or self._cancels or has_news):
            self._is_flush_due = False
            return None
        commands = pb.Commands(cancels=self._cancels)
        self._cancels.clear()
        if has_news:
            commands.has_more = self._has_more_as_sent = self._has_more
        num_bytes = 0
        for handle, generation in list(self._submits.items()):
            request = generation.request
            num_bytes += 3 * generation.prompt_tokens + request.grammar.ByteSize()  # roughly
            num_bytes += generation.num_image_bytes
            if commands.submits and num_bytes > _SUBMIT_BATCH_BYTES:
                break
            del self._submits[handle]
            if packed := generation.packed_ids:  # it ends the message, so submits keep their order
                submit = pb.Submit(handle=handle)
                generation.write_request(submit.request)
                return commands.SerializeToString() + packed.serialize_submit(submit)
            generation.write_request(commands.submits.add(handle=handle).request)
        return commands.SerializeToString()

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
            if self._num_checks_without_progress == 2:  # clients may retry before it is lost
                for generation in self._generations.values():
                    self._remember(generation)
            if self._num_checks_without_progress <= _CHECKS_PER_STALL_TIMEOUT:
                continue
            if self.state is State.OPENING:  # a proxy answers the pings of a frozen worker
                self._connection.close(TimeoutError())
            elif self._generations:
                log.warning("Worker %s has made no step in %g s", self.address, timeout_s)
                self._give_up(Event.STALLS, f"The worker made no progress for {timeout_s:g} s.")

    def _give_up(self, event: Event, cause: str) -> None:
        """Fails over every generation that this worker has."""
        was_draining = self.state is State.DRAINING
        self._transition(event)
        lost = dict(self._generations)
        if not was_draining:
            self._blame()
        self._release_abandoned()
        for handle in lost:
            self._forget(handle)
        for handle in list(self._side_calls):
            self._end_side_call(handle).on_loss()
        self._pool.on_loss()
        for generation in reversed(lost.values()):  # each goes to the head of the queue
            generation.fail_over(cause)
        self._changed()

    def _blame(self) -> None:
        """Counts the loss of this worker against the requests that had reached it."""
        sent = {h: each for h, each in self._generations.items() if h not in self._submits}
        for generation in sent.values():
            self._remember(generation)
        present = self._abandoned + [(g.record, h in self._suspects) for h, g in sent.items()]
        for handle, call in self._side_calls.items():
            self._pool.memory.remember(call.history, call.request, None)
            present.append((call.history.record, handle in self._suspects))
        records = (record.current for record, _ in present)
        apart = (record.current for record, is_apart in present if is_apart)
        if assign_blame(records, apart):
            log.warning("Worker %s is the third lost on one request, which fails", self.address)

    def _abandon(self, handle: int) -> None:
        """Has a cancelled request count as being here until the next step, or the worker's loss."""
        if handle not in self._submits and len(self._abandoned) < self.model.capacity:
            generation = self._generations[handle]
            self._remember(generation)
            generation.record.enter(self)
            self._abandoned.append((generation.record, handle in self._suspects))

    def _release_abandoned(self) -> None:
        while self._abandoned:
            self._abandoned.pop()[0].current.leave(self)

    def _remember(self, generation: Generation) -> None:
        self._pool.memory.remember(
            generation.history, generation.request, generation.seed, generation.packed_ids
        )
        record = generation.record
        record.num_tokens = max(record.num_tokens, len(generation.token_ids))

    def _forget(self, handle: int) -> None:
        """Drops a generation that the worker has not finished."""
        self._remove(handle)
        if self._submits.pop(handle, None) is None:
            self._cancels.append(handle)
            self._flush_soon()

    def _enter(self, handle: int, record: LossRecord) -> None:
        record.enter(self)
        if record.is_suspect:
            self._suspects[handle] = record

    def _end_side_call(self, handle: int) -> SideCall:
        call = self._side_calls.pop(handle)
        call.history.record.leave(self)
        self._suspects.pop(handle, None)
        return call

    def _remove(self, handle: int) -> Generation:
        generation = self._generations.pop(handle)
        generation.record.leave(self)
        self._suspects.pop(handle, None)
        return generation

    def _transition(self, event: Event) -> bool:
        """Moves to the state that follows `event`, and returns whether that is a change."""
        previous, self.state = self.state, after(self.state, event)
        return self.state is not previous

    def _changed(self) -> None:
        if self.state is State.LEAVING and not (self._generations or self._side_calls):
            self._connection.close()
        self._pool.dispatch()
