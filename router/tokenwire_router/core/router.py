"""What every request of one router process shares."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tokenwire_common.commands import StartupError
from tokenwire_router.context import RequestContext
from tokenwire_router.core.catalog import Catalog
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.admission import Admission
from tokenwire_router.runtime import metrics
from tokenwire_router.runtime.api_keys import ApiKeys
from tokenwire_router.runtime.batcher import Batcher
from tokenwire_router.runtime.budget import ByteBudget
from tokenwire_router.runtime.limits import MAX_SESSIONS
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.runtime.timers import Timers
from tokenwire_router.speech.voice_store import VoiceStore
from tokenwire_router.store.base import ResponseStore
from tokenwire_router.store.memory import MemoryStore

if TYPE_CHECKING:
    from tokenwire_router.runtime.tracing import Tracer

log = logging.getLogger(__name__)

_COLLECTOR_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Router:
    """The state of a router process: its settings, models, voices, keys, timers and budget."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.timers = Timers()
        batcher = Batcher(self.timers, settings.batch_size, settings.flush_interval)
        self.batcher = batcher if settings.batch_size > 1 else None
        self.budget = ByteBudget()
        self.voices = VoiceStore(settings.voices_dir)
        self.responses = _open_store(settings.store)
        self.catalog = Catalog(settings, self.voices)
        self.keys = ApiKeys(settings.api_keys, settings.api_key_file)
        self.tracer = _start_tracer()
        self.draining = asyncio.Event()
        self.requests: set[RequestContext] = set()  # those that are running
        self._sessions = Admission()
        metrics.SESSIONS.set_function(lambda: self._sessions.num_places)
        metrics.ACTIVE_REQUESTS.set_function(lambda: self.num_requests)
        metrics.HELD_BYTES.set_function(lambda: self.budget.num_bytes_held)

    @property
    def num_requests(self) -> int:
        return len(self.requests)

    @property
    def is_draining(self) -> bool:
        return self.draining.is_set()

    @property
    def is_ready(self) -> bool:
        return self.catalog.is_ready and not self.is_draining

    @contextmanager
    def admit_session(self, tenant: str) -> Iterator[None]:
        """Counts a connection that stays open without a permit, or refuses one too many."""
        if not self._sessions.has_room(tenant, 1, MAX_SESSIONS):
            message = f"The router is at its limit of {MAX_SESSIONS} sessions. Try again shortly."
            raise Failure(Kind.OVERLOADED, message, code="overloaded")
        self._sessions.take(tenant, 1)
        try:
            yield
        finally:
            self._sessions.give_back(tenant, 1)

    async def close(self) -> None:
        """Fails the requests that are left. A stream's generation tells it, in its own events."""
        self.draining.set()
        await self.catalog.close(shutting_down())
        for context in self.requests:
            if not context.first_byte_at:
                context.interrupt(shutting_down())


def _open_store(url: str | None) -> ResponseStore:
    if url is None:
        return MemoryStore()
    try:
        from tokenwire_router.store.shared import RedisStore
    except ImportError:
        raise StartupError("--store needs the 'redis' extra: install tokenwire[redis].") from None
    return RedisStore(url)


def _start_tracer() -> "Tracer | None":
    has_collector = any(map(os.environ.get, _COLLECTOR_VARIABLES))
    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if has_collector else "")
    if "otlp" not in exporters or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        from tokenwire_router.runtime.tracing import Tracer

        return Tracer()
    except ImportError:  # no reason to stop: some clusters set these variables in every pod
        log.warning("OTEL variables are set, but traces need the 'tracing' extra")
        return None


def shutting_down() -> Failure:
    return Failure(Kind.UNAVAILABLE, "The router is shutting down.", code="shutting_down")
