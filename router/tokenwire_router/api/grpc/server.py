"""The router's gRPC port."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenwire_common.rpc_server import STOP_GRACE_S, RpcServer
from tokenwire_router.api.grpc.requests import DeferReading
from tokenwire_router.api.grpc.speech import SpeechService
from tokenwire_router.api.grpc.worker import WorkerService
from tokenwire_router.core.router import Router
from tokenwire_router.runtime.limits import (
    GRPC_CONNECTION_AGE_S,
    IDLE_TIMEOUT_S,
    MAX_GRPC_MESSAGE_BYTES,
)

_HEALTH_POLL_S = 0.2
_MAX_PENDING_CALLS = 16_384
_OPTIONS = [
    # A load balancer can move a client only when it connects. Stopping the server would make it do
    # so too, but gRPC cancels the calls that are on their way at that moment.
    ("grpc.max_connection_age_ms", GRPC_CONNECTION_AGE_S * 1000),
    ("grpc.max_receive_message_length", MAX_GRPC_MESSAGE_BYTES),
    # The probes would widen each call's window to megabytes, which gRPC buffers before any read.
    ("grpc.http2.bdp_probe", 0),
    # By default gRPC silently cancels the calls that wait for the event loop to take them, once
    # there are 1,000, or after 30 s.
    ("grpc.server_max_unrequested_time_in_server", IDLE_TIMEOUT_S),
    ("grpc.server.max_pending_requests", _MAX_PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING_CALLS),
]


@asynccontextmanager
async def serving_grpc(router: Router, port: int) -> AsyncIterator[str]:
    """Serves gRPC for the length of the block, and yields the address that it listens on."""
    server = RpcServer(WorkerService(router), router.keys.keyring, _OPTIONS, [DeferReading()])
    server.add_speech(SpeechService(router))

    async def report_health() -> None:
        while True:
            await server.set_serving(router.is_ready)
            await asyncio.sleep(_HEALTH_POLL_S)

    async def close_port_at_drain() -> None:
        await router.draining.wait()
        await server.set_serving(False)
        await server.stop(router.settings.drain_timeout + STOP_GRACE_S)

    tls = router.settings.tls
    tasks = [asyncio.create_task(job) for job in (report_health(), close_port_at_drain())]
    try:
        yield await server.start(
            router.settings.host, port, tls.server_credentials() if tls else None
        )
    finally:
        await server.stop()  # this shortens the grace that a drain gave
        for task in tasks:
            task.cancel()
