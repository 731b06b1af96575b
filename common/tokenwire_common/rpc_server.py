"""A gRPC server for the services of `tokenwire.v1`, with health, reflection and keys."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias, cast
from urllib.parse import unquote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tokenwire_common.commands import StartupError
from tokenwire_common.security import Keyring
from tokenwire_protos.transport import SERVER_OPTIONS, join_address
from tokenwire_protos.v1 import speech_pb2
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.v1.speech_pb2_grpc import SpeechServicer, add_SpeechServicer_to_server
from tokenwire_protos.v1.worker_pb2_grpc import WorkerServicer, add_WorkerServicer_to_server

log = logging.getLogger(__name__)

RpcContext: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

STOP_GRACE_S = 2


class RpcServer:
    """Serves a `Worker` service, and optionally `Speech`, on one port.

    Services must stream with `context.write`, because a suspended generator would outlive its call.
    """

    def __init__(
        self,
        service: object,
        keyring: Keyring,
        options: Sequence[tuple[str, int]] = (),
        interceptors: Sequence[grpc.aio.ServerInterceptor] = (),
    ) -> None:
        self._server = grpc.aio.server(
            interceptors=[_AuthInterceptor(keyring), *interceptors],
            options=list(dict([*SERVER_OPTIONS, *options]).items()),
        )
        self._health = health.aio.HealthServicer()
        self.is_serving: bool | None = None
        add_WorkerServicer_to_server(cast(WorkerServicer, service), self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._names = [pb.DESCRIPTOR.services_by_name["Worker"].full_name]

    def add_speech(self, service: object) -> None:
        """Adds the `Speech` service. Call it before `start`."""
        add_SpeechServicer_to_server(cast(SpeechServicer, service), self._server)
        self._names.append(speech_pb2.DESCRIPTOR.services_by_name["Speech"].full_name)

    async def start(self, host: str, port: int, tls: grpc.ServerCredentials | None) -> str:
        """Starts to listen, and gives the address with the port that was bound."""
        names = [*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)
        address = join_address(host, port)
        try:
            if tls:
                port = self._server.add_secure_port(address, tls)
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise StartupError(f"Cannot listen on {address}. Is the port in use?") from error
        await self._server.start()
        return join_address(host, port)

    async def set_serving(self, is_serving: bool) -> None:
        """Sets what gRPC's health check reports, for the server and each service."""
        if is_serving != self.is_serving:
            self.is_serving = is_serving
            reply = health_pb2.HealthCheckResponse
            for service in ("", *self._names):
                await self._health.set(service, reply.SERVING if is_serving else reply.NOT_SERVING)

    async def stop(self, grace_s: float = STOP_GRACE_S) -> None:
        """Closes the port, tells clients to go elsewhere, and gives running calls `grace_s`."""
        await self._server.stop(grace_s)


class _AuthInterceptor(grpc.aio.ServerInterceptor):
    """Refuses each call that lacks a valid key, except for health checks."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], call: grpc.HandlerCallDetails
    ) -> Any:
        is_health_check = call.method.startswith(f"/{health.SERVICE_NAME}/")
        authorization = str(dict(call.invocation_metadata).get("authorization", ""))
        if is_health_check or self._keyring.accepts(authorization):
            return await continuation(call)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_: object, context: RpcContext) -> None:
    log.warning("Refused a gRPC call from %s: its key is missing or wrong", unquote(context.peer()))
    message = "The key is missing or wrong. Send it as the metadata 'authorization: Bearer KEY'."
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, message)
