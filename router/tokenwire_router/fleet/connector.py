"""Keeps the router connected to one worker address."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

from tokenwire_protos.transport import join_address
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connection import Connection
from tokenwire_router.fleet.frames import CallFailed
from tokenwire_router.fleet.link import Link
from tokenwire_router.fleet.pool import Pool
from tokenwire_router.fleet.shared_worker import SharedWorker
from tokenwire_router.runtime.settings import Settings

log = logging.getLogger(__name__)

_INITIAL_BACKOFF_S = 0.1
_MAX_BACKOFF_S = 2
_CONNECT_TIMEOUT_S = 10
_DOWNLOAD_TIMEOUT_S = 120
_MAX_TOKENIZER_BYTES = 256 << 20


DownloadTokenizer = Callable[[], Awaitable[dict[str, bytes]]]
# Gives the pools of a worker's model and of its adapters, or raises WorkerRefused.
FindPools = Callable[[pb.Model, DownloadTokenizer], Awaitable[list[Pool]]]


class WorkerRefused(Exception):
    """The router will not use a worker. The message is a clause that follows "because"."""


class Connector:
    """Connects to one worker, adds a link to its model's pool, and reconnects with backoff.

    After a GOAWAY, as from a proxy that reloads, the old link serves until the new one has opened
    and then finishes its streams. So there may be several links.
    """

    def __init__(
        self, ip: str, port: int, name: str, find_pools: FindPools, settings: Settings
    ) -> None:
        self.address = join_address(ip, port)
        self.links: list[Link] = []  # the open ones, the newest last
        self.problem: str | None = None  # why there is no link
        self.is_refused = False
        self.has_tried = False  # whether it has joined, or failed to, at least once
        self.is_joining = False  # it has described its model, and has yet to join or fail
        self.model: pb.Model | None = None  # what it served when last asked
        self.version = ""  # of its tokenwire package, if it has said
        self._connect = partial(Connection.open, ip, port, name, settings.link)
        self._find_pools = find_pools
        self._settings = settings
        self._is_listed = asyncio.Event()
        self._is_listed.set()
        self._needs_connection = asyncio.Event()
        self._task = asyncio.create_task(self._keep_connected())

    def set_listed(self, is_listed: bool) -> None:
        """Says whether DNS lists the address. If not, it keeps its streams but gets no new ones."""
        if is_listed:
            self._is_listed.set()
        else:
            self._is_listed.clear()
            self._needs_connection.set()  # should it come back
            for link in self.links:
                link.dismiss()

    @property
    def link(self) -> Link | None:
        return self.links[-1] if self.links else None

    @property
    def num_requests(self) -> int:
        return sum(link.num_requests for link in self.links)

    @property
    def is_needed(self) -> bool:
        return self._is_listed.is_set() or self.num_requests > 0

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep_connected(self) -> None:
        backoff_s = _INITIAL_BACKOFF_S
        async with asyncio.TaskGroup() as attempts:
            while await self._is_listed.wait():
                started_at = time.monotonic()
                self._needs_connection = asyncio.Event()
                attempts.create_task(self._attempt(self._needs_connection.set))
                await self._needs_connection.wait()
                if time.monotonic() - started_at > _MAX_BACKOFF_S:
                    backoff_s = _INITIAL_BACKOFF_S
                await asyncio.sleep(backoff_s * random.uniform(0.5, 1))
                backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)

    async def _attempt(self, reconnect: Callable[[], None]) -> None:
        """Runs one connection to its end. Calls `reconnect` then, or earlier at a GOAWAY."""
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                connection = await self._connect(on_goaway=reconnect)
            with closing(connection):
                await self._serve(connection)
            self._record_problem("it ended the stream")
        except CallFailed as error:
            self._record_problem(str(error))
        except OSError as error:
            self._record_problem(error.strerror or str(error) or "it did not answer")
        except WorkerRefused as error:
            self._record_problem(f"refused, because {error}", is_refused=True)
        except Exception as error:
            self._record_problem(repr(error))
        reconnect()

    async def _serve(self, connection: Connection) -> None:
        """Asks the worker for its model, and runs a link in that model's pool until it closes."""
        description = pb.DescribeResponse()
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            await connection.unary_stream(
                "Describe", pb.DescribeRequest(), description.ParseFromString
            )
        if len(description.models) != 1:
            raise WorkerRefused(f"it serves {len(description.models)} models, not one")
        model = self.model = description.models[0]
        self.version, self.is_joining = description.version, True
        pools = await self._find_pools(model, lambda: _download_tokenizer(connection))

        connect = partial(self._connect, on_goaway=lambda: None)
        owner = SharedWorker(pools) if model.adapters else pools[0]
        link = Link(self.address, model, connection, self._settings.stall_timeout, owner, connect)
        for pool in pools:
            pool.add(link)
        try:
            await link.run(on_open=lambda: self._join(link))
        finally:
            for pool in pools:
                pool.remove(link)
            if link in self.links:
                self.links.remove(link)

    def _join(self, link: Link) -> None:
        """Puts a link that has opened into use, and retires the older ones."""
        outdated, self.links = self.links, [*self.links, link]
        for other in outdated if self._is_listed.is_set() else self.links:
            other.dismiss()
        self.problem, self.is_refused = None, False
        self.has_tried, self.is_joining = True, False
        model = link.model
        log.info("Worker %s serves %s with the %s engine", self.address, model.name, model.engine)

    def _record_problem(self, problem: str, *, is_refused: bool = False) -> None:
        """Notes why a connection ended, and logs it if the worker is now out of use."""
        self.has_tried, self.is_joining = True, False
        if self.links:
            return  # it is still in use
        if not self._is_listed.is_set():
            problem = "its address has left DNS"
        if problem != self.problem:
            log.warning("Worker %s is not in use: %s", self.address, problem)
        self.problem, self.is_refused = problem, is_refused


async def _download_tokenizer(connection: Connection) -> dict[str, bytes]:
    files: dict[str, bytearray] = {}

    def on_chunk(data: bytes) -> None:
        chunk = pb.FileChunk.FromString(data)
        files.setdefault(chunk.name, bytearray()).extend(chunk.data)
        if sum(map(len, files.values())) > _MAX_TOKENIZER_BYTES:
            raise WorkerRefused(f"its tokenizer exceeds {_MAX_TOKENIZER_BYTES >> 20} MiB")

    async with asyncio.timeout(_DOWNLOAD_TIMEOUT_S):
        await connection.unary_stream("GetTokenizer", pb.GetTokenizerRequest(), on_chunk)
    return {name: bytes(data) for name, data in files.items()}
