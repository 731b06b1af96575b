"""Reads the one request message of a gRPC call, within the byte budget.

gRPC would read and parse it before the call's handler starts, for any number of calls at once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from tokenwire_common.rpc_server import RpcContext
from tokenwire_router.context import RequestContext
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.bounded_protobuf import parse_message
from tokenwire_router.runtime.budget import ByteBudget
from tokenwire_router.runtime.fair_semaphore import FairSemaphore
from tokenwire_router.runtime.limits import (
    MAX_GRPC_MESSAGE_BYTES,
    MAX_WAITING_GRPC_CALLS,
    REQUEST_TIMEOUT_S,
)
from tokenwire_router.runtime.offload import offload

M = TypeVar("M", bound=Message)

# gRPC tells a message's size only once it has all of it, so few are read at a time.
_reading = FairSemaphore("gRPC calls", size=4, limit=MAX_WAITING_GRPC_CALLS)
_TURN_S = 2
_COPIES = 2  # gRPC's buffers and our bytes at first, and then those and the parsed message


class DeferReading(grpc.aio.ServerInterceptor):
    """Starts the handlers of tokenwire's services before their request has been read.

    On the wire, a call with one request is a stream of one. Its handler uses `receive_request`.
    """

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], call: grpc.HandlerCallDetails
    ) -> Any:
        handler = await continuation(call)
        if not handler or handler.request_streaming or not call.method.startswith("/tokenwire."):
            return handler
        serialize = handler.response_serializer
        if handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(handler.unary_stream, None, serialize)
        return grpc.stream_unary_rpc_method_handler(handler.unary_unary, None, serialize)


async def receive_request(
    budget: ByteBudget, context: RequestContext, rpc: RpcContext, shape: type[M]
) -> M:
    """Reads and parses the call's request, which draws on the budget from then on."""
    data = await _read(budget, context, rpc)
    if not isinstance(data, bytes):
        raise bad_request("The call ended without a request.")
    budget.hold(context, _COPIES * len(data))
    return await offload(len(data), lambda: parse_message(data, shape), context.tenant)


async def _read(budget: ByteBudget, context: RequestContext, rpc: RpcContext) -> object:
    async with _reading.place_for(context.tenant):
        message = asyncio.ensure_future(rpc.read())
        try:
            await asyncio.wait([message], timeout=_TURN_S)
            if message.done():
                return message.result()
            # A slow sender must not keep its turn, so it is taken to send the most that it may.
            budget.hold(context, _COPIES * MAX_GRPC_MESSAGE_BYTES)
        except BaseException:
            message.cancel()
            raise
    try:
        return await asyncio.wait_for(message, REQUEST_TIMEOUT_S)
    except TimeoutError:
        why = f"The request did not arrive within the limit of {REQUEST_TIMEOUT_S} s."
        raise Failure(Kind.TOO_SLOW, why) from None
