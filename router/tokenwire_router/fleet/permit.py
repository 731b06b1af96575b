"""Admission: a request's place at a pool, which it holds until it ends."""

from typing import Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.fleet.failover import FailureCount
from tokenwire_router.fleet.generation import Generation, Listener
from tokenwire_router.fleet.pool import Pool


class Permit:
    """A request's right to start generations. Entering takes `size` places, or refuses.

    Enter it before sending headers. Generations need no admission of their own: they wait their
    turn. `model_name` is what the client asked for. `skip_admission` is for a request that was
    meant for a version which has since been replaced, and is never refused.
    """

    __slots__ = ("_model_name", "_pool", "_size", "_skip_admission", "context")

    def __init__(
        self,
        pool: Pool,
        context: RequestContext,
        model_name: str,
        size: int = 1,
        *,
        skip_admission: bool = False,
    ) -> None:
        self.context = context
        self._pool = pool
        self._model_name = model_name
        self._size = size
        self._skip_admission = skip_admission

    def __enter__(self) -> Self:
        self.context.model = self.context.model or self._pool.model.name
        if not self._skip_admission:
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
        listener: Listener,
        *,
        seed: int | None = None,
        session: bytes = b"",
        failures: FailureCount | None = None,
    ) -> Generation:
        """Makes a generation, which starts when it is entered.

        `request` is only read, so generations that differ in `seed` alone can share one. Those of
        one `session` go to one worker. One that replaces another takes over its `failures`.
        """
        failures = failures or FailureCount()
        return Generation(
            self._pool, self.context, self._model_name, request, listener, seed, session, failures
        )
