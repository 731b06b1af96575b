"""The workers of one version of a model, and the queue in front of them."""

import asyncio
import copy
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.admission import Admission
from tokenwire_router.fleet.failover import LossRecord, eligible_workers, priority
from tokenwire_router.fleet.generation import Generation, worker_lost
from tokenwire_router.fleet.link import Link
from tokenwire_router.fleet.loss_memory import LossMemory, kills_workers
from tokenwire_router.fleet.pace import without_slow
from tokenwire_router.fleet.routing import Routing
from tokenwire_router.runtime.fair_queue import FairQueue
from tokenwire_router.runtime.settings import Settings


class _Countdown:
    """Calls back once a condition has held for a time."""

    def __init__(self, timeout_s: float, on_timeout: Callable[[], None]) -> None:
        self.has_run_out = False
        self._timeout_s = timeout_s
        self._on_timeout = on_timeout
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, holds: bool) -> None:
        if holds and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._timeout_s, self._run_out)
        elif self._timer and not holds:
            self._timer.cancel()
            self._timer, self.has_run_out = None, False

    def _run_out(self) -> None:
        self.has_run_out = True
        self._on_timeout()


class Pool:
    """Gives each generation to a worker with room, and queues it until there is one.

    Tenants take turns in the queue. Generations that have lost a worker have had theirs, and go
    ahead. One that no worker may take now holds up no other.

    `on_readiness_change` is called when the pool gains its first ready worker or loses its last,
    and when a generation comes while it has none. The catalog may then move the `stranded` ones.

    A LoRA adapter has a pool of its own, of those workers of its `base` that have the same files.
    """

    def __init__(
        self,
        model: pb.Model,
        settings: Settings,
        memory: LossMemory,
        on_readiness_change: Callable[[], None],
        adapter: pb.Adapter | None = None,
        base: "Pool | None" = None,
    ) -> None:
        self.adapter = adapter
        self.base = base
        self.model = self._describe([model])  # what every worker here can do
        self.links: list[Link] = []
        self.is_ready = False
        self.memory = memory
        self._settings = settings
        self._admission = Admission()
        self._on_readiness_change = on_readiness_change
        self._routing: Routing[Link] = Routing()
        self._queue: FairQueue[Generation] = FairQueue()
        self._ahead: OrderedDict[Generation, None] = OrderedDict()
        self._resuming: set[Generation] = set()  # those waiting that need a grammar resumed
        self._no_worker = _Countdown(settings.failover_timeout, self._fail_stranded)
        self._no_resumer = _Countdown(settings.failover_timeout, self._fail_resuming)
        self._no_spare = _Countdown(settings.failover_timeout, self.dispatch)
        self._placements: dict[Generation, tuple[Link, int]] = {}  # with the handle on that link
        self._closed_with: Failure | None = None

    @property
    def num_admitted(self) -> int:
        return self._admission.num_places

    @property
    def num_queued(self) -> int:
        return len(self._ahead) + len(self._queue)

    @property
    def is_unused(self) -> bool:
        return not (self.links or self.num_admitted or self.num_queued)

    @property
    def ready_links(self) -> list[Link]:
        return [link for link in self.links if link.is_ready]

    @property
    def takes_work(self) -> bool:
        """Whether a worker is ready. Unlike `is_ready`, it is current even in mid-step."""
        return any(link.is_ready for link in self.links)

    @property
    def resumes_grammars(self) -> bool:
        """Whether any worker does. One that is just being lost counts, as it may come back."""
        return any(link.resumes_grammars for link in self.links)

    @property
    def capacity(self) -> int:
        """How many requests the workers can run. One that takes no more counts those it has."""
        return sum(link.num_requests + link.room for link in self.links)

    @property
    def has_free_place(self) -> bool:
        """Whether a new request would start at once, and make no admitted one wait."""
        return self.num_admitted < self.capacity and _has_room(self.links)

    @property
    def stranded(self) -> list[Generation]:
        """The generations that wait while no worker is ready."""
        return [] if self.is_ready else self._waiting

    def check_room(self, tenant: str, num_places: int) -> None:
        """Refuses a new request if no worker is ready, or the queue is full for its tenant."""
        if not self.is_ready:
            message = f"No worker is ready for the model {self.model.name!r}."
            raise Failure(Kind.UNAVAILABLE, message, code="no_worker")
        limit = self.capacity + self._settings.max_queue
        if not self._admission.has_room(tenant, num_places, limit):
            message = (
                f"The workers of {self.model.name!r} are busy, and their queue is at its limit of "
                f"{self._settings.max_queue} requests."
            )
            raise Failure(Kind.OVERLOADED, message, code="overloaded")

    def take_places(self, tenant: str, num_places: int) -> None:
        self._admission.take(tenant, num_places)
        self._announce_more()

    def give_back_places(self, tenant: str, num_places: int) -> None:
        self._admission.give_back(tenant, num_places)
        self._announce_more()

    def place(self, generation: Generation, *, is_resumed: bool = False) -> None:
        """Queues a generation for a worker. One that has lost its worker goes to the front."""
        self._placements.pop(generation, None)
        if self._closed_with:
            generation.end(self._closed_with)
            return
        self._recall(generation)
        if generation.record.is_convicted:
            generation.end(kills_workers())
            return
        generation.begin_attempt(None)
        if generation.resumes_grammar:
            self._resuming.add(generation)
        if is_resumed or generation.record.is_suspect:
            self._ahead[generation] = None
            self._ahead.move_to_end(generation, last=False)
        else:
            self._queue.push(generation.tenant, generation)
        if is_resumed:
            self._probe_all()
        self.dispatch()
        if not self.is_ready:
            self._on_readiness_change()

    def worker_of(self, session: bytes, candidates: Sequence[Link]) -> Link:
        """The worker to which a generation of `session` would most likely go now."""
        usual = without_slow(candidates, time.monotonic())
        return self._routing.choose(usual, pb.GenerateRequest(), session)

    def resubmit(self, generation: Generation) -> None:
        """Sends a running generation anew, to the same worker, which has its tokens cached."""
        link, handle = self._placements[generation]
        self._placements[generation] = link, link.submit(generation)
        link.cancel(handle)

    def withdraw(self, generation: Generation) -> None:
        """Takes a generation out of the queue, or cancels it at its worker."""
        if placement := self._placements.pop(generation, None):
            link, handle = placement
            link.cancel(handle)
        elif generation in self._ahead or generation in self._queue:
            self._dequeue(generation)
            self.dispatch()

    def on_loss(self) -> None:
        """Has the other workers prove alive, and applies a loss to its requests' other parts."""
        self._probe_all()
        for generation in self._waiting:
            self._recall(generation)
            if generation in self._queue and generation.record.is_suspect:
                self._queue.remove(generation)
                self._ahead[generation] = None
        for generation in [*self._waiting, *self._placements]:
            if generation.record.is_convicted:
                generation.end(kills_workers())

    def add(self, link: Link) -> None:
        """Takes a link, before it has opened, so that the pool does not look unused meanwhile."""
        self.links.append(link)
        self._routing.add(link)
        self.model = self._describe([each.model for each in self.links])

    def remove(self, link: Link) -> None:
        self.links.remove(link)
        self._routing.remove(link)
        if self.links:
            self.model = self._describe([each.model for each in self.links])

    def close(self, error: Failure) -> None:
        self._closed_with = error
        for generation in [*self._waiting, *self._placements]:
            generation.end(error)

    def dispatch(self) -> None:
        """Gives queued generations to workers. Call it when a link's room or readiness changes."""
        ready = self.ready_links
        self._announce_more()
        if not ready:
            self._dispatch_to_draining()
        lacks_resumer = bool(ready and self._resuming) and not _resumers(ready)
        if lacks_resumer:
            self._start_over()
        self.dispatch_ahead(ready)
        while self.dispatch_next(ready):
            pass

        self._no_worker.watch(not ready and self.num_queued > 0)
        self._no_resumer.watch(lacks_resumer and bool(self._resuming))
        self._no_spare.watch(len(ready) == 1 and any(g.record.is_suspect for g in self._ahead))
        was_ready, self.is_ready = self.is_ready, bool(ready)
        if self.is_ready != was_ready:
            self._on_readiness_change()

    def _announce_more(self) -> None:
        """Has draining workers stay for the requests that come in parts, if no other is ready.

        Those are all but text: a narration, for one, has a generation for each sentence.
        """
        if self.model.kind != pb.MODEL_KIND_TEXT:
            has_ready = self.takes_work
            for link in self.links:
                link.set_has_more(self, self.num_admitted > 0 and (link.is_ready or not has_ready))

    def _dispatch_to_draining(self) -> None:
        while self.num_queued and (staying := [link for link in self.links if link.takes_rest]):
            self._submit(next(iter(self._ahead), None) or self._queue.pop(), staying)

    def dispatch_ahead(self, ready: list[Link]) -> None:
        """Gives workers the generations that go ahead of the queue."""
        if self._ahead and _has_room(ready):
            usual = without_slow(ready, time.monotonic())
            for generation in sorted(self._ahead, key=lambda g: priority(g.record, len(ready))):
                if candidates := self._candidates(generation, ready, usual):
                    self._submit(generation, candidates)

    def dispatch_next(self, ready: list[Link]) -> bool:
        """Gives a worker the next generation that one may take, and says if there was such."""
        if not self._queue:
            return False
        usual = without_slow(ready, time.monotonic())
        found: dict[tuple[LossRecord, bool], list[Link]] = {}  # once for all a request's choices

        def candidates(generation: Generation) -> list[Link]:
            if (key := (generation.record, generation in self._resuming)) not in found:
                found[key] = self._candidates(generation, ready, usual)
            return found[key]

        if _has_room(usual) and (chosen := self._queue.pop_first(lambda g: bool(candidates(g)))):
            self._submit(chosen, candidates(chosen))
            return True
        return False

    def _candidates(
        self, generation: Generation, ready: list[Link], usual: Sequence[Link]
    ) -> list[Link]:
        """The workers that may take a generation now. A slow one may only if no other could."""
        able = _resumers(ready) if generation in self._resuming else ready
        has_waited = self._no_spare.has_run_out or len(able) < len(ready)  # others are spared
        eligible = eligible_workers(generation.record, able, has_waited=has_waited)
        preferred = [link for link in eligible if link in usual] or eligible
        return [link for link in preferred if link.room > 0]

    def _submit(self, generation: Generation, candidates: list[Link]) -> None:
        self._dequeue(generation)
        if salt := generation.cache_salt:  # one that takes none may have joined since its admission
            candidates = [c for c in candidates if pb.FEATURE_CACHE_SALT in c.model.features]
            if not candidates:
                generation.end(worker_lost("The workers that are left cannot keep caches apart."))
                return
        link = self._routing.choose(candidates, generation.request, generation.session, salt)
        generation.begin_attempt(link.address)
        self._placements[generation] = link, link.submit(generation)

    def _dequeue(self, generation: Generation) -> None:
        self._ahead.pop(generation, None)
        self._queue.remove(generation)
        self._resuming.discard(generation)

    def _recall(self, generation: Generation) -> None:
        self.memory.recall(
            generation.history, generation.request, generation.seed, generation.packed_ids
        )

    def _probe_all(self) -> None:
        for link in self.links:
            link.probe()

    def _start_over(self) -> None:
        """Starts over the generations that can, since no ready worker resumes their grammars."""
        for generation in list(self._resuming):
            if generation.token_ids and generation.start_over() and not generation.resumes_grammar:
                self._resuming.remove(generation)

    def _fail_stranded(self) -> None:
        self._fail(self._waiting, "other")

    def _fail_resuming(self) -> None:
        self._fail(list(self._resuming), "other that resumes grammars")

    def _fail(self, generations: list[Generation], missing: str) -> None:
        timeout_s = self._settings.failover_timeout
        message = f"The worker was lost, and no {missing} was ready in {timeout_s:g} s."
        for generation in generations:
            generation.end(worker_lost(message))

    @property
    def _waiting(self) -> list[Generation]:
        return [*self._ahead, *self._queue]

    def _describe(self, models: list[pb.Model]) -> pb.Model:
        """What workers with these descriptions have in common, as this pool's clients see it."""
        common = copy.copy(models[0])
        common.context_length = min(model.context_length for model in models)
        common.capacity = sum(model.capacity for model in models)
        common.features[:] = [f for f in common.features if all(f in m.features for m in models)]
        del common.adapters[:]
        if self.adapter:
            common.name, common.base_model = self.adapter.name, common.name
            common.adapters.append(self.adapter)
            del common.aliases[:]
        return common


def _has_room(links: Sequence[Link]) -> bool:
    return any(link.is_live and link.room > 0 for link in links)


def _resumers(links: list[Link]) -> list[Link]:
    return [link for link in links if link.resumes_grammars]
