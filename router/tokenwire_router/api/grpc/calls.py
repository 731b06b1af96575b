"""Wraps each gRPC call in `serving`, and turns a `Failure` into a gRPC status."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from tokenwire_common.rpc_server import RpcContext
from tokenwire_router.api.serving import serving
from tokenwire_router.context import RequestContext
from tokenwire_router.core.router import Router
from tokenwire_router.errors import Failure, Kind, bad_request

_STATUS = {
    Kind.PROMPT_TOO_LONG: grpc.StatusCode.OUT_OF_RANGE,
    Kind.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    Kind.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Kind.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Kind.CONFLICT: grpc.StatusCode.FAILED_PRECONDITION,
    Kind.TOO_SLOW: grpc.StatusCode.DEADLINE_EXCEEDED,
    Kind.TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Kind.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Kind.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


@asynccontextmanager
async def serving_call(
    router: Router, method: str, rpc: RpcContext
) -> AsyncIterator[RequestContext]:
    """Yields a gRPC call's request context, and sets the call's status if the block fails."""
    metadata = rpc.invocation_metadata() or ()
    headers = {key: value for key, value in metadata if isinstance(value, str)}
    try:
        with (
            serving(router, f"grpc:{method}", headers, peer=unquote(rpc.peer())) as context,
            _cancel_on_failed_write(),
            _refuse_malformed(),
        ):
            yield context
    except Failure as error:
        # `abort` would keep its exception with the call, and so the request in a cycle.
        rpc.set_code(_STATUS.get(error.kind, grpc.StatusCode.INTERNAL))
        rpc.set_details(str(error))
        rpc.set_trailing_metadata((("x-error-code", error.code),) if error.code else ())


@contextmanager
def _refuse_malformed() -> Iterator[None]:
    try:
        yield
    except* DecodeError as errors:
        raise bad_request(f"A message is malformed: {errors.exceptions[0]}") from None


@contextmanager
def _cancel_on_failed_write() -> Iterator[None]:
    """Treats a failed write as a cancellation, since gRPC may not yet have cancelled the task."""
    try:
        yield
    except grpc.aio.InternalError:
        raise asyncio.CancelledError from None
    except ExceptionGroup as errors:
        if errors.subgroup(grpc.aio.InternalError):
            raise asyncio.CancelledError from None
        raise
