"""The router's gRPC port."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenwire_common.rpc_server import RpcServer
from tokenwire_router.api.grpc.speech import SpeechService
from tokenwire_router.api.grpc.worker import WorkerService
from tokenwire_router.core.router import Router

_HEALTH_POLL_S = 0.2


@asynccontextmanager
async def serving_grpc(router: Router, port: int) -> AsyncIterator[str]:
    """Serves gRPC for the length of the block, and yields the address that it listens on."""
    server = RpcServer(WorkerService(router), router.keyring)
    server.add_speech(SpeechService(router))

    async def report_health() -> None:
        while True:
            await server.set_serving(router.is_ready)
            await asyncio.sleep(_HEALTH_POLL_S)

    tls = router.settings.tls
    health = asyncio.create_task(report_health())
    try:
        yield await server.start(
            router.settings.host, port, tls.server_credentials() if tls else None
        )
    finally:
        health.cancel()
        await server.stop()
