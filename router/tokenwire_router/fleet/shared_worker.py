"""A worker with LoRA adapters, which belongs to a pool for each of them, and to its base's."""

from collections import OrderedDict
from collections.abc import Sequence

from tokenwire_router.fleet.link import Link
from tokenwire_router.fleet.link_state import State
from tokenwire_router.fleet.pool import Pool


class SharedWorker:
    """Owns a link on behalf of several pools, and has them take turns at its room."""

    def __init__(self, pools: Sequence[Pool]) -> None:
        self.memory = pools[0].memory
        self._base = pools[0]  # which has every link that the others have
        self._pools = OrderedDict.fromkeys(pools)  # the next to be served is first
        self._states: dict[Link, State] = {}

    def dispatch(self) -> None:
        waiting = [pool for pool in self._pools if pool.num_queued]
        for pool in waiting:
            pool.dispatch_ahead(pool.ready_links)
        turns = list(waiting)
        while turns:
            pool = turns.pop(0)
            if pool.dispatch_next(pool.ready_links):
                self._pools.move_to_end(pool)
                turns.append(pool)

        # There may be hundreds of pools, and an idle one needs to learn only of a new state.
        previous, self._states = self._states, {link: link.state for link in self._base.links}
        for pool in waiting if self._states == previous else list(self._pools):
            pool.dispatch()

    def on_loss(self) -> None:
        for pool in list(self._pools):
            pool.on_loss()
