"""Counts, logs and traces each client request, whatever its protocol."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tokenwire_common.logs import log_fields
from tokenwire_router.api.authentication import find_key, wrong_key
from tokenwire_router.api.http.errors import STATUS
from tokenwire_router.context import RequestContext, choose_request_id
from tokenwire_router.core.router import Router
from tokenwire_router.runtime import metrics
from tokenwire_router.tracebacks import drop_tracebacks_soon

log = logging.getLogger(__name__)

_MAX_LOGGED_CHARS = 200
_SESSION_HEADERS = ("x-session-affinity", "x-claude-code-session-id", "session-id")


@contextmanager
def serving(
    router: Router,
    route: str,
    headers: Mapping[str, str],
    *,
    peer: str | None = None,
    path: str | None = None,
    on_start: Callable[[RequestContext], None] | None = None,
) -> Iterator[RequestContext]:
    """Wraps one request: checks its key, yields its context, and records its outcome at the end.

    Any error leaves the block as a `Failure`. A draining router waits for the block to end.
    `headers` are looked up by their names in lower case. A failure is logged with `peer` and
    `path`. `on_start` gets the context before any refusal, for an edge that sends its ID even then.
    """
    context = RequestContext(choose_request_id(headers.get("x-request-id", "")), route)
    context.session_key = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
    key = find_key(router.keys.keyring, headers)
    context.tenant = key.owner if key else ""
    if on_start:
        on_start(context)
    if router.tracer:
        context.attempts = []
    context.task = asyncio.current_task()
    router.requests.add(context)
    is_cancelled = False
    try:
        if not key:
            raise wrong_key()
        router.keys.running[context] = key.digest
        with context.raising_interruption():
            yield context
    except asyncio.CancelledError as error:
        is_cancelled = True
        drop_tracebacks_soon(error)
        raise
    except Exception as error:
        raise context.fail(error) from None
    finally:
        context.task, context.has_ended = None, True
        router.requests.remove(context)
        router.keys.running.pop(context, None)
        router.budget.release(context)
        outcome = "cancelled" if is_cancelled else "ok"
        if context.failure:
            outcome = "failed" if context.failure.kind.is_ours else "refused"
        metrics.observe(context, outcome)
        _log(context, outcome, peer, path)
        if router.tracer:
            router.tracer.report(context, outcome, headers)


def _log(context: RequestContext, outcome: str, peer: str | None, path: str | None) -> None:
    failure = context.failure

    def milliseconds_until(moment: float | None) -> float | None:
        return moment and round((moment - context.started_at) * 1000, 1)

    fields = {
        "id": context.id,
        "route": context.route,
        "tenant": context.tenant or None,
        "model": context.model,
        "outcome": outcome,
        "status": failure and STATUS[failure.kind],
        "code": failure and failure.code,
        "param": failure and failure.param and failure.param[:_MAX_LOGGED_CHARS],
        "path": failure and path and path[:_MAX_LOGGED_CHARS],
        "peer": failure and peer,
        "prompt_tokens": context.prompt_tokens or None,
        "output_tokens": context.output_tokens or None,
        "failovers": context.num_failovers or None,
        "first_token_ms": milliseconds_until(context.first_token_at),
        "total_ms": milliseconds_until(time.monotonic()),
    }
    log_fields(log, "request", fields)
