"""Resolves `--worker` names periodically, and keeps a connector for each address."""

import asyncio
import logging
import re
import socket
from typing import NamedTuple

from tokenwire_protos.transport import join_address
from tokenwire_router.fleet.connector import Connector, FindPools
from tokenwire_router.runtime.settings import Settings

log = logging.getLogger(__name__)

_RESOLVE_INTERVAL_S = 2


class Target(NamedTuple):
    """The host and port of one `--worker`."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Target":
        host, _, port = text.strip().removeprefix("grpc://").rpartition(":")
        is_host = re.fullmatch(r"[\w.-]+|\[[\w:.%]+\]", host)
        if not (is_host and port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError(f"{text!r} is not HOST:PORT.")
        return cls(host.strip("[]"), int(port))


class Discovery:
    """Keeps a connector for each address that the watched names have."""

    def __init__(self, find_pools: FindPools, settings: Settings) -> None:
        self.connectors: dict[str, Connector] = {}
        self._find_pools = find_pools
        self._settings = settings
        self._addresses: dict[Target, dict[str, str]] = {}  # address -> its IP
        self._untried: set[Target] = set()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def has_tried_all(self) -> bool:
        """Whether each worker has joined, or failed to, at least once."""
        return not self._untried and all(c.has_tried for c in self.connectors.values())

    @property
    def is_any_joining(self) -> bool:
        return any(connector.is_joining for connector in self.connectors.values())

    @property
    def num_joined(self) -> int:
        return sum(bool(connector.links) for connector in self.connectors.values())

    def watch(self, target: Target) -> None:
        self._untried.add(target)
        self._tasks.append(asyncio.create_task(self._watch(target)))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(connector.close() for connector in self.connectors.values()))

    async def _watch(self, target: Target) -> None:
        is_failing = False
        while True:
            try:
                self._addresses[target] = await asyncio.to_thread(_resolve, target)
                is_failing = False
            except (OSError, UnicodeError) as error:
                # The workers are likelier to be fine than the name server, so all of them stay.
                if not is_failing:
                    log.warning("Cannot resolve %s: %s", target.host, error)
                is_failing = True
            await self._reconcile(target)
            self._untried.discard(target)
            await asyncio.sleep(_RESOLVE_INTERVAL_S)

    async def _reconcile(self, target: Target) -> None:
        """Adds connectors for new addresses, and closes the idle ones that have left DNS."""
        for address, ip in self._addresses.get(target, {}).items():
            if address not in self.connectors:
                self.connectors[address] = Connector(
                    ip, target.port, target.host, self._find_pools, self._settings
                )
        listed = set().union(*self._addresses.values())
        for address, connector in self.connectors.items():
            connector.set_listed(address in listed)
        unneeded = [address for address, c in self.connectors.items() if not c.is_needed]
        await asyncio.gather(*(self.connectors.pop(address).close() for address in unneeded))


def _resolve(target: Target) -> dict[str, str]:
    found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    ips = (str(socket_address[0]) for *_, socket_address in found)
    return {join_address(ip, target.port): ip for ip in ips}
