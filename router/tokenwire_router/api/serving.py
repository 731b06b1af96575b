"""Counts, logs and traces each client request, whatever its protocol."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tokenwire_common.logs import log_fields
from tokenwire_router.api.http.errors import STATUS
from tokenwire_router.context import RequestContext, choose_request_id
from tokenwire_router.core.router import Router
from tokenwire_router.runtime import metrics

log = logging.getLogger(__name__)

_SESSION_HEADERS = ("x-session-affinity", "x-claude-code-session-id", "session-id")


@contextmanager
def serving(router: Router, route: str, headers: Mapping[str, str]) -> Iterator[RequestContext]:
    """Wraps one request: yields its context, and records its outcome when the block ends.

    Any error leaves the block as a `Failure`. A draining router waits for the block to end.
    `headers` are looked up by their names in lower case.
    """
    context = RequestContext(choose_request_id(headers.get("x-request-id", "")), route)
    context.session_key = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
    if router.tracer:
        context.attempts = []
    router.num_requests += 1
    is_cancelled = False
    try:
        yield context
    except asyncio.CancelledError:
        is_cancelled = True
        raise
    except Exception as error:
        raise context.fail(error) from None
    finally:
        router.num_requests -= 1
        router.budget.release(context)
        outcome = "cancelled" if is_cancelled else "ok"
        if context.failure:
            outcome = "failed" if context.failure.kind.is_ours else "refused"
        metrics.observe(context, outcome)
        _log(context, outcome)
        if router.tracer:
            router.tracer.report(context, outcome, headers)


def _log(context: RequestContext, outcome: str) -> None:
    failure = context.failure

    def milliseconds_until(moment: float | None) -> float | None:
        return moment and round((moment - context.started_at) * 1000, 1)

    fields = {
        "id": context.id,
        "route": context.route,
        "model": context.model,
        "outcome": outcome,
        "status": failure and STATUS[failure.kind],
        "code": failure and failure.code,
        "prompt_tokens": context.prompt_tokens or None,
        "output_tokens": context.output_tokens or None,
        "failovers": context.num_failovers or None,
        "first_token_ms": milliseconds_until(context.first_token_at),
        "total_ms": milliseconds_until(time.monotonic()),
    }
    log_fields(log, "request", fields)
