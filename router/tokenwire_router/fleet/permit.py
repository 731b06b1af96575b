"""Admission: a request's place at a pool, which it holds until it ends."""

from collections.abc import Callable
from typing import Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.fleet.failover import Record
from tokenwire_router.fleet.generation import Generation, OnTokens
from tokenwire_router.fleet.pool import Pool


class Permit:
    """All of a request's generations start here. Entering takes `size` places, or refuses.

    Enter it before sending headers. Generations need no admission of their own: they wait their
    turn. `model_name` is what the client asked for, and `is_owed` skips the refusals, for a request
    that was already admitted elsewhere.
    """

    __slots__ = ("_is_owed", "_model_name", "_pool", "_size", "context")

    def __init__(
        self,
        pool: Pool,
        context: RequestContext,
        model_name: str,
        size: int = 1,
        *,
        is_owed: bool = False,
    ) -> None:
        self.context = context
        self._pool = pool
        self._model_name = model_name
        self._size = size
        self._is_owed = is_owed

    def __enter__(self) -> Self:
        self.context.model = self.context.model or self._pool.model.name
        if not self._is_owed:
            self._pool.check_room(self._size)
        self._pool.num_admitted += self._size
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.num_admitted -= self._size

    @property
    def model(self) -> pb.Model:
        return self._pool.model

    def generate(
        self,
        request: pb.GenerateRequest,
        on_tokens: OnTokens,
        *,
        seed: int | None = None,
        session: bytes = b"",
        on_prefill: Callable[[pb.Prefill], None] | None = None,
        on_move: Callable[[], None] | None = None,
        start_over: Callable[[], bool] | None = None,
        record: Record | None = None,
    ) -> Generation:
        """`request` is only read, so generations that differ in `seed` alone can share one.

        Those of one `session` go to one worker. With none, the prompt decides.
        One that stands in for a superseded generation is given the same `record`.
        """
        return Generation(
            self._pool,
            self.context,
            self._model_name,
            request,
            seed,
            session,
            on_tokens,
            on_prefill,
            on_move,
            start_over,
            record or Record(),
        )
