"""Prometheus metrics. They are recorded for each request or engine step, never for each token.

Labels hold only routes, outcomes, and the names of models, workers and tenants that it knows.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Info, Metric, generate_latest
from prometheus_client.registry import Collector

from tokenwire_common.version import VERSION
from tokenwire_router.context import DEFAULT_TENANT, RequestContext

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_LAG_PROBE_S = 0.5
_TOKEN_KINDS = "prompt", "cached", "output"
_MAX_CACHED_SERIES = 1024  # looking one up by its labels costs more than adding to it


def _seconds(name: str, description: str, *labels: str) -> Histogram:
    return Histogram(f"tokenwire_{name}_seconds", description, labels, buckets=_SECONDS)


def _counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"tokenwire_{name}_total", description, labels)


_REQUESTS = _counter("requests", "Requests that have ended.", "route", "model", "outcome")
_TOKENS = _counter("tokens", "Prompt, cached and output tokens.", "model", "kind")
_TENANT_REQUESTS = _counter("tenant_requests", "Each tenant's requests.", "tenant", "outcome")
_TENANT_TOKENS = _counter("tenant_tokens", "Each tenant's tokens.", "tenant", "kind")
_HEARTBEATS = _counter("heartbeats", "Heartbeats sent to quiet streams.", "model")
_FAILOVERS = _counter("failovers", "Moves of a request to another worker.", "model")
_UNDERRUNS = _counter("audio_underruns", "Times that a live player would have run dry.", "model")
_STUCK = _counter("stuck_sentences", "Sentences that were ended where they got stuck.", "model")
_UNREAD_CALLS = _counter("unread_tool_calls", "Tool calls that were damaged or cut short.", "model")
_FIRST_BYTE = _seconds("first_byte", "From a streamed request to its headers.", "model")
_FIRST_TOKEN = _seconds("first_token", "From a request to its first token.", "model")
_FIRST_AUDIO = _seconds("first_audio", "From a request to its first audio.", "model")
_LOOP_LAG = _seconds("event_loop_lag", "How late a timer fires.")
TOKEN_GAP = _seconds("token_gap", "Between a busy worker's steps that bring tokens.", "model")
ACTIVE_REQUESTS = Gauge("tokenwire_active_requests", "Client requests being served.")
SESSIONS = Gauge("tokenwire_realtime_sessions", "Open Realtime sessions.")
HELD_BYTES = Gauge("tokenwire_held_bytes", "What requests hold of the byte budget.")
Info("tokenwire_build", "The router's version.").info({"version": VERSION})
_TASKS = Gauge("tokenwire_tasks", "Tasks on the event loop.")
_TASKS.set_function(lambda: len(asyncio.all_tasks()))
_TOKENS_PER_WRITE = Histogram(
    "tokenwire_tokens_per_write",
    "A streamed request's output tokens, divided by its writes to the client.",
    ["model"],
    buckets=(1, 2, 4, 8, 16, 32, 64),
)


_BY_MODEL = (
    *(_REQUESTS, _TOKENS, _HEARTBEATS, _FAILOVERS, _UNDERRUNS, _STUCK, _UNREAD_CALLS),
    *(_FIRST_BYTE, _FIRST_TOKEN, _FIRST_AUDIO, TOKEN_GAP, _TOKENS_PER_WRITE),
)


def observe(context: RequestContext, outcome: str) -> None:
    """Records a request that has ended."""
    model = context.model or ""
    _series(_REQUESTS, context.route, model, outcome).inc()
    if context.tenant:
        _series(_TENANT_REQUESTS, context.tenant, outcome).inc()
    if not model:
        return
    for name, counter in _counters(model, context.tenant):
        if count := getattr(context, name):
            counter.inc(count)
    for histogram, happened_at in (
        (_FIRST_BYTE, context.first_byte_at),
        (_FIRST_TOKEN, context.first_token_at),
        (_FIRST_AUDIO, context.first_audio_at),
    ):
        if happened_at:
            _series(histogram, model).observe(happened_at - context.started_at)
    if context.num_writes and context.output_tokens:
        _series(_TOKENS_PER_WRITE, model).observe(context.output_tokens / context.num_writes)


@lru_cache(_MAX_CACHED_SERIES)
def _series(metric: Counter | Histogram, *labels: str) -> Any:
    return metric.labels(*labels)


@lru_cache(_MAX_CACHED_SERIES)
def _counters(model: str, tenant: str) -> list[tuple[str, Counter]]:
    """The name of each count in a request's context, with a series that adds it up."""
    return [
        *((f"{kind}_tokens", _TOKENS.labels(model, kind)) for kind in _TOKEN_KINDS),
        *((f"{kind}_tokens", _TENANT_TOKENS.labels(tenant, kind)) for kind in _TOKEN_KINDS),
        ("num_heartbeats", _HEARTBEATS.labels(model)),
        ("num_failovers", _FAILOVERS.labels(model)),
        ("num_underruns", _UNDERRUNS.labels(model)),
        ("num_stuck_sentences", _STUCK.labels(model)),
        ("num_damaged_calls", _UNREAD_CALLS.labels(model)),
    ]


class _TenantView(Collector):
    """All metrics, without the series of other tenants."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant

    def collect(self) -> Iterator[Metric]:
        own = self._tenant
        for metric in REGISTRY.collect():
            metric.samples = [s for s in metric.samples if s.labels.get("tenant", own) == own]
            yield metric


def render(tenant: str) -> bytes:
    """The metrics that a tenant may read, as text. Only the default one sees who else is here."""
    return generate_latest(REGISTRY if tenant == DEFAULT_TENANT else _TenantView(tenant))


def forget_model(name: str) -> None:
    """Removes the series of a model that is no longer served."""
    _forget(_BY_MODEL, {"model": name})


def forget_tenant(name: str) -> None:
    """Removes the series of a tenant that has no key any more."""
    _forget((_TENANT_REQUESTS, _TENANT_TOKENS), {"tenant": name})


def _forget(metrics: Iterable[Counter | Histogram], labels: dict[str, str]) -> None:
    for metric in metrics:
        metric.remove_by_labels(labels)
    _series.cache_clear()
    _counters.cache_clear()


async def watch_loop_lag() -> None:
    """Measures how late the event loop's timers fire, until it is cancelled."""
    while True:
        due_at = time.monotonic() + _LAG_PROBE_S
        await asyncio.sleep(_LAG_PROBE_S)
        _LOOP_LAG.observe(max(time.monotonic() - due_at, 0))
