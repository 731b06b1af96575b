"""What happens around each gRPC call, and how gRPC spells a failure."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import grpc

from tokenwire_common.rpc_server import RpcContext
from tokenwire_router.api.serving import serving
from tokenwire_router.context import RequestContext
from tokenwire_router.core.router import Router
from tokenwire_router.errors import Failure, Kind

_STATUS = {
    Kind.PROMPT_TOO_LONG: grpc.StatusCode.OUT_OF_RANGE,
    Kind.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    Kind.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Kind.TOO_SLOW: grpc.StatusCode.DEADLINE_EXCEEDED,
    Kind.TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Kind.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Kind.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


@asynccontextmanager
async def serving_call(
    router: Router, method: str, rpc: RpcContext, request_id: str = ""
) -> AsyncIterator[RequestContext]:
    metadata = rpc.invocation_metadata() or ()
    headers = {key: value for key, value in metadata if isinstance(value, str)}
    if request_id:
        headers["x-request-id"] = request_id
    try:
        with serving(router, f"grpc:{method}", headers) as context, _noticing_a_lost_client():
            yield context
    except Failure as error:
        status = _STATUS.get(error.kind, grpc.StatusCode.INTERNAL)
        named = (("x-error-code", error.code),) if error.code else ()
        with _noticing_a_lost_client():
            await rpc.abort(status, str(error), named)


@contextmanager
def _noticing_a_lost_client() -> Iterator[None]:
    """A write to a cancelled call may fail before gRPC has cancelled the call's task."""
    try:
        yield
    except grpc.aio.InternalError:
        raise asyncio.CancelledError from None
    except ExceptionGroup as errors:
        if errors.subgroup(grpc.aio.InternalError):
            raise asyncio.CancelledError from None
        raise
