"""Prometheus metrics. They are recorded for each request or engine step, never for each token.

Labels hold only routes, outcomes, and the names of models, workers and tenants that it knows.
"""

import asyncio
import time

from prometheus_client import Counter, Gauge, Histogram, Info

from tokenwire_common.version import VERSION
from tokenwire_router.context import RequestContext

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_LAG_PROBE_S = 0.5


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
    _REQUESTS.labels(context.route, model, outcome).inc()
    if context.tenant:
        _TENANT_REQUESTS.labels(context.tenant, outcome).inc()
    if not model:
        return
    for kind, count in (
        ("prompt", context.prompt_tokens),
        ("cached", context.cached_tokens),
        ("output", context.output_tokens),
    ):
        _TOKENS.labels(model, kind).inc(count)
        _TENANT_TOKENS.labels(context.tenant, kind).inc(count)
    _HEARTBEATS.labels(model).inc(context.num_heartbeats)
    _FAILOVERS.labels(model).inc(context.num_failovers)
    _UNDERRUNS.labels(model).inc(context.num_underruns)
    _STUCK.labels(model).inc(context.num_stuck_sentences)
    _UNREAD_CALLS.labels(model).inc(context.num_damaged_calls)
    for histogram, happened_at in (
        (_FIRST_BYTE, context.first_byte_at),
        (_FIRST_TOKEN, context.first_token_at),
        (_FIRST_AUDIO, context.first_audio_at),
    ):
        if happened_at:
            histogram.labels(model).observe(happened_at - context.started_at)
    if context.num_writes and context.output_tokens:
        _TOKENS_PER_WRITE.labels(model).observe(context.output_tokens / context.num_writes)


def forget_model(name: str) -> None:
    """Removes the series of a model that is no longer served."""
    for metric in _BY_MODEL:
        metric.remove_by_labels({"model": name})


def forget_tenant(name: str) -> None:
    """Removes the series of a tenant that has no key any more."""
    for metric in (_TENANT_REQUESTS, _TENANT_TOKENS):
        metric.remove_by_labels({"tenant": name})


async def watch_loop_lag() -> None:
    """Measures how late the event loop's timers fire, until it is cancelled."""
    while True:
        due_at = time.monotonic() + _LAG_PROBE_S
        await asyncio.sleep(_LAG_PROBE_S)
        _LOOP_LAG.observe(max(time.monotonic() - due_at, 0))
