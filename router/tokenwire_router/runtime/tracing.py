"""Sends each request that has ended to an OpenTelemetry collector, as a span and its children.

The spans are made afterwards, from the times in a `RequestContext`, so nothing is on a token's
path. This needs the `tracing` extra.
"""

import os
import time
from collections.abc import Mapping

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from tokenwire_router.context import Attempt, RequestContext


class Tracer:
    """Exports spans as the standard `OTEL_*` variables say. The last go out at exit."""

    def __init__(self) -> None:
        named = Resource.create({"service.name": "tokenwire-router"})
        provider = TracerProvider(resource=named.merge(OTELResourceDetector().detect()))
        provider.add_span_processor(BatchSpanProcessor(_new_exporter()))
        self._tracer = provider.get_tracer("tokenwire")

    def report(self, context: RequestContext, outcome: str, headers: Mapping[str, str]) -> None:
        """Makes the spans of a request that has ended, under the `traceparent` in `headers`."""
        ended_at = time.monotonic()
        offset_s = time.time() - ended_at

        def clock(moment: float) -> int:
            return round((moment + offset_s) * 1e9)

        span = self._tracer.start_span(
            f"{context.operation} {context.model}"
            if context.operation and context.model
            else context.route,
            propagate.extract(headers, Context()),
            trace.SpanKind.SERVER,
            _attributes(context, outcome),
            start_time=clock(context.started_at),
        )
        if not span.is_recording():
            return
        for name, moment in (
            ("first_token", context.first_token_at),
            ("first_audio", context.first_audio_at),
        ):
            if moment:
                span.add_event(name, timestamp=clock(moment))
        for attempt in context.attempts or ():
            child = self._start_child(span, attempt, clock(attempt.started_at))
            child.end(clock(attempt.ended_at or ended_at))
        if context.failure and context.failure.kind.is_ours:
            span.set_status(trace.StatusCode.ERROR)  # its message may quote the client
        span.end(clock(ended_at))

    def _start_child(self, parent: trace.Span, attempt: Attempt, start_time: int) -> trace.Span:
        within = trace.set_span_in_context(parent, Context())
        if not attempt.worker:
            return self._tracer.start_span("queue", within, start_time=start_time)
        child = self._tracer.start_span(
            "attempt",
            within,
            trace.SpanKind.CLIENT,
            {"tokenwire.worker": attempt.worker},
            start_time=start_time,
        )
        if attempt.was_moved:
            child.set_status(trace.StatusCode.ERROR, "The worker did not finish it.")
        return child


def _attributes(context: RequestContext, outcome: str) -> dict[str, str | int | float | list[str]]:
    failure = context.failure
    first_token_s = context.first_token_at and context.first_token_at - context.started_at
    attributes: dict[str, str | int | float | list[str] | None] = {
        "gen_ai.operation.name": context.operation,
        "gen_ai.provider.name": context.model and "tokenwire",
        "gen_ai.request.model": context.model,
        "gen_ai.response.model": context.model,
        "gen_ai.response.finish_reasons": context.finish_reasons,
        "gen_ai.response.time_to_first_chunk": first_token_s,
        "gen_ai.usage.input_tokens": context.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": context.cached_tokens,
        "gen_ai.usage.output_tokens": context.output_tokens,
        "error.type": (failure.code or failure.kind.name.lower()) if failure else None,
        "tokenwire.request_id": context.id,
        "tokenwire.route": context.route,
        "tokenwire.outcome": outcome,
    }
    return {key: value for key, value in attributes.items() if value}


def _new_exporter() -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol) == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
