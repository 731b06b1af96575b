"""Admission: a request's place at a pool, which it holds until it ends."""

from typing import Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import DEFAULT_TENANT, RequestContext
from tokenwire_router.errors import bad_request
from tokenwire_router.fleet.generation import Generation, Listener
from tokenwire_router.fleet.images import PromptImages
from tokenwire_router.fleet.loss_memory import History, kills_workers
from tokenwire_router.fleet.pool import Pool
from tokenwire_router.runtime.packed_ids import PackedIds


class Permit:
    """A request's right to start generations. Entering takes `size` places, or refuses.

    Enter it before sending headers. Generations need no admission of their own: they wait their
    turn. `model_name` is what the client asked for. `skip_admission` is for a request that was
    meant for a version which has since been replaced, and is never refused.
    """

    __slots__ = ("_model_name", "_pool", "_size", "_skip_admission", "context", "history")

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
        self.history = History(context.tenant, model_name)  # a later permit may take it over
        self._pool = pool
        self._model_name = model_name
        self._size = size
        self._skip_admission = skip_admission

    def __enter__(self) -> Self:
        self.context.model = self.context.model or self._pool.model.name
        is_salted = self.context.tenant != DEFAULT_TENANT
        if is_salted and pb.FEATURE_CACHE_SALT not in self.model.features:
            message = "A worker of this model cannot keep the caches of tenants apart."
            raise bad_request(message, "model")
        if not self._skip_admission:
            self._pool.check_room(self.context.tenant, self._size)
        self._pool.take_places(self.context.tenant, self._size)
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.give_back_places(self.context.tenant, self._size)
        if self.history.has_succeeded:
            self.history.record.acquit()

    @property
    def model(self) -> pb.Model:
        return self._pool.model

    def for_base(self) -> "Permit":
        """The same right at an adapter's base. It takes no further place, so is not entered."""
        base = self._pool.base
        return Permit(base, self.context, base.model.name) if base else self

    def refuse_if_convicted(
        self, request: pb.GenerateRequest, seed: int | None, packed_ids: PackedIds | None = None
    ) -> None:
        """Raises now, before any headers, if such a generation is known to kill workers."""
        self._pool.memory.recall(self.history, request, seed, packed_ids)
        if self.history.record.is_convicted:
            raise kills_workers()

    def generate(
        self,
        request: pb.GenerateRequest,
        listener: Listener,
        *,
        seed: int | None = None,
        session: bytes = b"",
        images: PromptImages | None = None,
        packed_ids: PackedIds | None = None,
    ) -> Generation:
        """Makes a generation, which starts when it is entered.

        `request` is only read, so generations that differ in `seed` alone can share one. Those of
        one `session` go to one worker. With `packed_ids`, `request` has no prompt of its own.
        """
        pool, context, name = self._pool, self.context, self._model_name
        return Generation(
            pool, context, name, request, listener, seed, session, self.history, images, packed_ids
        )
