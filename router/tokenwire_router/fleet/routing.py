"""Chooses a worker: the one that has likely cached the prompt, unless it has too much to do."""

import hashlib
import itertools
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from tokenwire_protos.v1 import worker_pb2 as pb

_BLOCK_TOKENS = 32
_MAX_BLOCKS_PER_WORKER = 16_384
_MAX_BLOCKS_PER_PROMPT = 2_048

# A worker is overloaded from this multiple of the lightest load, plus the slack. Against the mean,
# a system prompt that all requests share could leave some workers idle for good.
_OVERLOAD_FACTOR = 1.25
_OVERLOAD_SLACK = 4


class Worker(Protocol):
    """What routing needs to know of a link."""

    address: str

    @property
    def load(self) -> int: ...


W = TypeVar("W", bound=Worker)


class _PrefixHistory:
    """The prompt prefixes lately sent to one worker, as hashes. The least recent are forgotten."""

    def __init__(self) -> None:
        self.last_turn = -1
        self._prefixes: OrderedDict[int, None] = OrderedDict()

    def count_known(self, prefixes: list[int]) -> int:
        return sum(1 for _ in itertools.takewhile(self._prefixes.__contains__, prefixes))

    def record(self, prefixes: list[int], turn: int) -> None:
        self.last_turn = turn
        # Longest first, so that a prompt is forgotten from its end, as engines do.
        for prefix in reversed(prefixes):
            self._prefixes[prefix] = None
            self._prefixes.move_to_end(prefix)
        while len(self._prefixes) > _MAX_BLOCKS_PER_WORKER:
            self._prefixes.popitem(last=False)


class Routing(Generic[W]):
    """Picks a worker for a session by a hash, on which all routers agree, or else by the prompt."""

    def __init__(self) -> None:
        self._histories: dict[W, _PrefixHistory] = {}
        self._turns = itertools.count()

    def add(self, worker: W) -> None:
        self._histories[worker] = _PrefixHistory()

    def remove(self, worker: W) -> None:
        del self._histories[worker]

    def choose(
        self,
        candidates: Sequence[W],
        request: pb.GenerateRequest,
        session: bytes = b"",
        salt: str = "",
    ) -> W:
        if len(self._histories) == 1:
            return candidates[0]
        loads = {worker: worker.load for worker in candidates}
        most_load = _OVERLOAD_FACTOR * min(loads.values()) + _OVERLOAD_SLACK
        able = [worker for worker in candidates if loads[worker] < most_load]
        if session:
            return max(able, key=lambda worker: _rendezvous_hash(session, worker.address))

        prefixes = _hash_prefixes(request.prompt_ids, salt)

        def rank(worker: W) -> tuple[int, int, int]:
            history = self._histories[worker]
            return -history.count_known(prefixes), loads[worker], history.last_turn

        chosen = min(able, key=rank)
        self._histories[chosen].record(prefixes, next(self._turns))
        return chosen


def _rendezvous_hash(session: bytes, address: str) -> bytes:
    """A worker's rank for a session. One that comes or goes moves only the sessions it wins."""
    return hashlib.blake2b(session + address.encode(), digest_size=8).digest()


def _hash_prefixes(prompt_ids: Sequence[int], salt: str) -> list[int]:
    """One hash for each whole block, covering all the tokens up to its end."""
    token_ids = array("I", prompt_ids[: _BLOCK_TOKENS * _MAX_BLOCKS_PER_PROMPT])
    prefixes, prefix = [], hash(salt)
    for end in range(_BLOCK_TOKENS, len(token_ids) + 1, _BLOCK_TOKENS):
        prefix = hash((prefix, token_ids[end - _BLOCK_TOKENS : end].tobytes()))
        prefixes.append(prefix)
    return prefixes
