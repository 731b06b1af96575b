"""Runs a router: it listens, serves until it is told to stop, and then drains."""

import asyncio
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

import prometheus_client
from aiohttp import web

from tokenwire_common.commands import StartupError
from tokenwire_common.logs import announce
from tokenwire_protos.transport import join_address
from tokenwire_router.api.app import create_app
from tokenwire_router.api.grpc.server import serving_grpc
from tokenwire_router.api.http.connections import Connections
from tokenwire_router.core.router import Router
from tokenwire_router.fleet.discovery import Target
from tokenwire_router.fleet.report import FleetCollector
from tokenwire_router.runtime.limits import UNREAD_TIMEOUT_S
from tokenwire_router.runtime.memory import keep_collecting
from tokenwire_router.runtime.metrics import watch_loop_lag
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.tracebacks import create_task

log = logging.getLogger(__name__)

_STDERR = 2
_BACKLOG = 4096
_SHUTDOWN_TIMEOUT_S = 1
_DRAIN_POLL_S = 0.05
_QUIET_S = 1
# Requests leave few cycles. At Python's 700, the collector would walk each of them as it arrives.
_NEW_OBJECTS_PER_COLLECTION = 50_000


async def run_router(settings: Settings, workers: list[Target]) -> None:
    async with RouterServer(settings) as server:
        for worker in workers:
            server.router.catalog.discovery.watch(worker)
        announce(server.url)
        await server.run_until_stopped()


class RouterServer:
    """A `Router` with its HTTP and gRPC ports, which are open inside `async with`."""

    url: str

    def __init__(self, settings: Settings) -> None:
        self.router = Router(settings)
        self._settings = settings
        self._exit_stack = AsyncExitStack()
        self._interrupted = asyncio.Event()
        self._terminated = asyncio.Event()
        self._runner = web.AppRunner(
            create_app(self.router), handler_cancellation=True, shutdown_timeout=_SHUTDOWN_TIMEOUT_S
        )

    async def __aenter__(self) -> Self:
        settings, router = self._settings, self.router
        loop = asyncio.get_running_loop()
        loop.set_task_factory(create_task)
        loop.add_signal_handler(signal.SIGINT, self._interrupted.set)
        loop.add_signal_handler(signal.SIGTERM, self._terminated.set)
        loop.add_signal_handler(signal.SIGHUP, self._on_sighup, os.isatty(_STDERR))
        catalog = router.catalog
        collector = FleetCollector(lambda: (v.pool for v in catalog.versions), catalog.discovery)
        prometheus_client.REGISTRY.register(collector)

        async with AsyncExitStack() as stack:
            await self._runner.setup()
            stack.push_async_callback(self._runner.cleanup)
            stack.callback((await self._listen_for_http()).close)
            if settings.grpc_port is not None:
                address = await stack.enter_async_context(serving_grpc(router, settings.grpc_port))
                log.info("Serving gRPC on %s", address)
            stack.callback(asyncio.create_task(keep_collecting(lambda: not router.requests)).cancel)
            stack.push_async_callback(router.close)  # first, while clients can still be told
            self._exit_stack = stack.pop_all()
        # A full collection would otherwise walk every imported module, and pause all streams.
        gc.freeze()
        gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    async def run_until_stopped(self, *jobs: Coroutine[Any, Any, None]) -> None:
        """Serves until SIGINT, or until drained after SIGTERM. Raises what any of `jobs` raises."""
        waits = [self._interrupted.wait(), self._drain_at_sigterm(), watch_loop_lag(), *jobs]
        waits.append(self.router.keys.watch(self.router.voices.report_orphans))
        waits.append(self.router.responses.watch())
        tasks = [asyncio.create_task(wait) for wait in waits]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        done.pop().result()

    def _on_sighup(self, had_terminal: bool) -> None:
        """Reads the keys again, unless the signal means that the router's terminal was closed."""
        if had_terminal and not os.isatty(_STDERR):
            self._interrupted.set()
        else:
            self.router.keys.read_again()

    async def _listen_for_http(self) -> asyncio.Server:
        host, tls = self._settings.host, self._settings.tls
        listener = _open_listener(host, self._settings.port)
        assert self._runner.server
        ssl_context = tls.ssl_context() if tls else None
        self._connections = Connections(self._runner.server, ssl_context, self.router.budget)
        self.url = f"{'https' if tls else 'http'}://{join_address(host, listener.getsockname()[1])}"
        loop = asyncio.get_running_loop()
        return await loop.create_server(self._connections.accept, sock=listener, backlog=_BACKLOG)

    async def _drain_at_sigterm(self) -> None:
        await self._terminated.wait()
        self.router.draining.set()
        self._connections.is_draining = True
        log.info("Stopping; requests still running: %d", self.router.num_requests)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_timeout):
                await self._wait_until_quiet()
        if self.router.num_requests:
            log.warning("Requests that did not finish in time: %d", self.router.num_requests)

    async def _wait_until_quiet(self) -> None:
        """Waits until no request has run for a moment.

        Closing a busy client's connection between two of its requests would lose the second.
        """
        busy_at = time.monotonic()
        while time.monotonic() < busy_at + _QUIET_S:
            await asyncio.sleep(_DRAIN_POLL_S)
            if self.router.num_requests or self._connections.has_unsent_output:
                busy_at = time.monotonic()


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartupError(f"Cannot listen on {join_address(host, port)}: {cause}.") from error
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Connections inherit this, and Linux then drops one whose client reads nothing.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_TIMEOUT_S * 1000)
    return listener
