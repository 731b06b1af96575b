"""A worker's life: listen, serve until told to stop or until the engine dies, then drain."""

import asyncio
import contextlib
import errno
import logging
import signal
import socket
from dataclasses import dataclass

from tokenwire_common.commands import StartupError
from tokenwire_common.logs import announce
from tokenwire_common.rpc_server import RpcServer
from tokenwire_common.security import Keyring, LinkSecurity
from tokenwire_protos.transport import join_address
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker import metrics
from tokenwire_worker.dispatcher import Dispatcher
from tokenwire_worker.engines.base import Engine
from tokenwire_worker.service import WorkerService

log = logging.getLogger(__name__)

_HEALTH_POLL_S = 1
_DRAIN_POLL_S = 0.1


@dataclass(frozen=True)
class ServerSettings:
    """The flags that say where a worker listens, and how long it waits."""

    host: str
    port: int
    stall_timeout: float
    drain_timeout: float
    metrics_port: int | None
    link: LinkSecurity


def check_port(settings: ServerSettings) -> None:
    """Finds a port in use now, rather than after the minutes that a model may take to load."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            address = join_address(settings.host, settings.port)
            raise StartupError(f"Cannot listen on {address}: the port is in use.") from error


class WorkerServer:
    """Runs the gRPC server and the engine, reports health, and drains on a signal."""

    def __init__(
        self, engine: Engine, tokenizer_files: dict[str, bytes], settings: ServerSettings
    ) -> None:
        self._settings = settings
        self._dispatcher = Dispatcher(engine)
        keyring = Keyring({settings.link.token: "router"} if settings.link.token else {})
        self._server = RpcServer(WorkerService(self._dispatcher, tokenizer_files), keyring)
        self._stop_at: float | None = None
        self._stop_requested = asyncio.get_running_loop().create_future()

    async def serve(self) -> int:
        """Serves until drained or until the engine dies, and gives the process's exit status."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._drain, self._settings.drain_timeout)
        loop.add_signal_handler(signal.SIGINT, self._drain, 0)
        engine = asyncio.create_task(self._dispatcher.run())
        try:
            await self._listen()
            while not engine.done() and not self._has_drained():
                await self._report_health()
                await self._wait_for_next_check(engine)

            await self._server.set_serving(False)
            if engine.done():
                cause = engine.exception()
                log.error("The engine died", exc_info=cause)
                self._dispatcher.close(pb.ERROR_CODE_ENGINE_DEAD, f"The engine died: {cause!r}")
                return 1
            self._dispatcher.close(pb.ERROR_CODE_DRAINING, "The worker is shutting down.")
            return 0
        finally:
            await self._server.stop()
            if engine.cancel():
                with contextlib.suppress(asyncio.CancelledError):
                    await engine

    async def _listen(self) -> None:
        host, link, model = self._settings.host, self._settings.link, self._dispatcher.model
        if (port := self._settings.metrics_port) is not None:
            log.info("Serving metrics on %s", metrics.serve_metrics(host, port))
        await self._report_health()
        address = await self._server.start(host, self._settings.port, link.server_credentials())
        log.info("Serving %s with the %s engine", model.name, model.engine)
        announce(address)

    async def _report_health(self) -> None:
        is_stalled = self._dispatcher.is_stalled(self._settings.stall_timeout)
        if is_stalled and self._server.is_serving:
            log.error("The engine has made no step in %g s", self._settings.stall_timeout)
        is_healthy = not is_stalled and self._stop_at is None
        metrics.HEALTHY.set(is_healthy)
        await self._server.set_serving(is_healthy)

    async def _wait_for_next_check(self, engine: asyncio.Task[None]) -> None:
        """Sleeps until health or the drain is next due for a check, or the engine dies.

        It polls quickly only while draining, since each wake-up costs CPU.
        """
        if self._stop_at:
            await asyncio.wait([engine], timeout=_DRAIN_POLL_S)
        else:
            poll_s = min(_HEALTH_POLL_S, self._settings.stall_timeout / 4)
            events = [engine, self._stop_requested]
            await asyncio.wait(events, timeout=poll_s, return_when=asyncio.FIRST_COMPLETED)

    def _drain(self, grace_s: float) -> None:
        if not self._stop_at:
            self._stop_requested.set_result(None)
        stop_at = asyncio.get_running_loop().time() + grace_s
        self._stop_at = min(stop_at, self._stop_at or stop_at)
        self._dispatcher.start_draining()
        log.info("Stopping; requests still running: %d", self._dispatcher.num_requests)

    def _has_drained(self) -> bool:
        if self._stop_at is None:
            return False
        is_late = asyncio.get_running_loop().time() >= self._stop_at
        return is_late or self._dispatcher.is_idle
