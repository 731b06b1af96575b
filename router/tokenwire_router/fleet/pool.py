"""The workers of one version of a model, and the queue in front of them."""

import asyncio
import copy
import itertools
from collections import OrderedDict
from collections.abc import Callable

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.failover import RetryClass, eligible_workers
from tokenwire_router.fleet.generation import Generation, worker_lost
from tokenwire_router.fleet.link import Link
from tokenwire_router.fleet.routing import Routing
from tokenwire_router.runtime.settings import Settings


class _Queue:
    """The waiting generations that the same workers may take. They fail if those stay missing."""

    def __init__(self, retry_class: RetryClass, resumes_grammars: bool, timeout_s: float) -> None:
        self.retry_class = retry_class
        self.resumes_grammars = resumes_grammars
        self.waiting: OrderedDict[Generation, None] = OrderedDict()
        self._timeout_s = timeout_s
        self.timer: asyncio.TimerHandle | None = None

    def watch(self, num_ready: int) -> None:
        is_stuck = bool(self.waiting) and num_ready < self.retry_class.num_workers_needed
        if is_stuck and not self.timer:
            self.timer = asyncio.get_running_loop().call_later(self._timeout_s, self._fail)
        elif self.timer and not is_stuck:
            self.timer.cancel()
            self.timer = None

    def _fail(self) -> None:
        cause = "The worker was lost"
        if self.retry_class is RetryClass.BLAMED_TWICE:
            cause = (
                "Two workers in a row were lost on this request, so it may not have the last one"
            )
        other = "other that resumes grammars" if self.resumes_grammars else "other"
        message = f"{cause}, and no {other} was ready in {self._timeout_s:g} s."
        for generation in list(self.waiting):
            generation.end(worker_lost(message))


class Pool:
    """Gives each generation to a worker with room, and queues it until there is one.

    `on_readiness_change` is called when the pool gains its first ready worker or loses its last,
    and when a generation comes while it has none. The catalog may then move the `stranded` ones.
    """

    def __init__(
        self, model: pb.Model, settings: Settings, on_readiness_change: Callable[[], None]
    ) -> None:
        self.model = model  # what every worker here can do
        self.links: list[Link] = []
        self.is_ready = False
        self.num_admitted = 0  # places held by permits
        self._settings = settings
        self._on_readiness_change = on_readiness_change
        self._routing: Routing[Link] = Routing()
        self._queues = {  # by retry class, and whether they need a worker that resumes grammars
            key: _Queue(*key, settings.failover_timeout)
            for key in itertools.product(RetryClass, (True, False))
        }
        self._placements: dict[Generation, tuple[Link, int]] = {}  # with the handle on that link
        self._closed_with: Failure | None = None

    @property
    def num_queued(self) -> int:
        return sum(len(queue.waiting) for queue in self._queues.values())

    @property
    def is_unused(self) -> bool:
        return not (self.links or self.num_admitted or self.num_queued)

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
    def stranded(self) -> list[Generation]:
        """The generations that wait while no worker is ready."""
        return [] if self.is_ready else self._waiting

    def check_room(self, num_places: int) -> None:
        """Refuses a new request if no worker is ready, or the queue is full."""
        if not self.is_ready:
            message = f"No worker is ready for the model {self.model.name!r}."
            raise Failure(Kind.UNAVAILABLE, message, code="no_worker")
        if self.num_admitted + num_places > self.capacity + self._settings.max_queue:
            message = (
                f"The workers of {self.model.name!r} are busy, and their queue is at its limit of "
                f"{self._settings.max_queue} requests."
            )
            raise Failure(Kind.OVERLOADED, message, code="overloaded")

    def place(self, generation: Generation, *, is_resumed: bool = False) -> None:
        """Queues a generation for a worker. One that has lost its worker goes to the front."""
        self._placements.pop(generation, None)
        if self._closed_with:
            generation.end(self._closed_with)
            return
        generation.begin_attempt(None)
        waiting = self._queues[generation.failures.retry_class, False].waiting
        waiting[generation] = None
        if is_resumed:
            waiting.move_to_end(generation, last=False)
            for link in self.links:
                link.probe()
        self.dispatch()
        if not self.is_ready:
            self._on_readiness_change()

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
        elif queue := next((q for q in self._queues.values() if generation in q.waiting), None):
            del queue.waiting[generation]
            self.dispatch()

    def add(self, link: Link) -> None:
        """Takes a link, before it has opened, so that the pool does not look unused meanwhile."""
        self.links.append(link)
        self._routing.add(link)
        self._find_common_model()

    def remove(self, link: Link) -> None:
        self.links.remove(link)
        self._routing.remove(link)
        if self.links:
            self._find_common_model()

    def close(self, error: Failure) -> None:
        self._closed_with = error
        for generation in [*self._waiting, *self._placements]:
            generation.end(error)

    def dispatch(self) -> None:
        """Gives queued generations to workers. Call it when a link's room or readiness changes."""
        ready = [link for link in self.links if link.is_ready]
        for queue in self._queues.values():
            if queue.waiting or queue.timer:
                self._dispatch_queue(queue, ready)

        was_ready, self.is_ready = self.is_ready, bool(ready)
        if self.is_ready != was_ready:
            self._on_readiness_change()

    def _dispatch_queue(self, queue: _Queue, ready: list[Link]) -> None:
        able = [link for link in ready if link.resumes_grammars or not queue.resumes_grammars]
        if ready and not able:
            self._start_over(queue)
        while queue.waiting and (candidates := _with_room(queue.retry_class, able)):
            generation, _ = queue.waiting.popitem(last=False)
            if generation.resumes_grammar and not queue.resumes_grammars:
                # It has had its turn. If it must wait on for a worker, it holds up no other.
                onward = self._queues[queue.retry_class, True]
                onward.waiting[generation] = None
                self._dispatch_queue(onward, ready)
                continue
            link = self._routing.choose(candidates, generation.request, generation.session)
            generation.begin_attempt(link.address)
            self._placements[generation] = link, link.submit(generation)
        queue.watch(len(able))

    def _start_over(self, queue: _Queue) -> None:
        """Starts over the generations that can, since no ready worker resumes their grammars."""
        waiting = self._queues[queue.retry_class, False].waiting  # which is served next
        for generation in list(reversed(queue.waiting)):
            if generation.token_ids and generation.start_over():
                generation.failures.num_lasting_strikes += 1
                del queue.waiting[generation]
                waiting[generation] = None
                waiting.move_to_end(generation, last=False)

    @property
    def _waiting(self) -> list[Generation]:
        return [generation for queue in self._queues.values() for generation in queue.waiting]

    def _find_common_model(self) -> None:
        models = [link.model for link in self.links]
        common = self.model = copy.copy(models[0])
        common.context_length = min(model.context_length for model in models)
        common.capacity = sum(model.capacity for model in models)
        common.features[:] = [f for f in common.features if all(f in m.features for m in models)]


def _with_room(retry_class: RetryClass, links: list[Link]) -> list[Link]:
    return [link for link in eligible_workers(retry_class, links) if link.room > 0]
