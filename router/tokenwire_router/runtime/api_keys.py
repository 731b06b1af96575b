"""The router's API keys: whose each is, and what happens when the key file changes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tokenwire_common.commands import StartupError
from tokenwire_common.security import Keyring, check_key
from tokenwire_router.context import DEFAULT_TENANT, RequestContext
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime import metrics
from tokenwire_router.runtime.key_file import assign_tenants, parse_key_file

log = logging.getLogger(__name__)

_POLL_S = 1
_SETTLE_S = 0.25


class ApiKeys:
    """Keeps a keyring in step with the key file, and ends the requests of keys that leave it."""

    def __init__(self, fixed: tuple[str, ...], path: Path | None) -> None:
        self._fixed = [check_key(key) for key in fixed]
        self._path = path
        self._contents = self._read()
        try:
            self.keyring = Keyring(self._parse())
        except ValueError as error:
            raise StartupError(f"Cannot use the key file {path}: {error}.") from None
        self.running: dict[RequestContext, bytes] = {}  # with the digest of the key that it brought
        self._is_asked = asyncio.Event()
        self._departed: set[str] = set()

    @property
    def tenants(self) -> set[str]:
        return self.keyring.owners or {DEFAULT_TENANT}

    def read_again(self) -> None:
        """Has `watch` read the file now, and log the outcome even if nothing has changed."""
        self._is_asked.set()

    async def watch(self, on_change: Callable[[set[str]], None]) -> None:
        """Applies each change of the key file, until it is cancelled.

        It compares contents, which sees a mounted Secret swap its links as well as any edit.
        `on_change` gets the tenants on a thread, at first and whenever they have changed.
        """
        known: set[str] = set()
        can_change = self._path and self._path.is_file()  # a pipe can be read only once
        while True:
            if known != self.tenants:
                known = self.tenants
                await asyncio.to_thread(on_change, known)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_asked.wait(), _POLL_S if can_change else None)
            is_asked = self._is_asked.is_set()
            self._is_asked.clear()
            if not can_change:
                log.info("There is no key file to read again")
            elif await self._refresh() or is_asked:
                self._apply()

    async def _refresh(self) -> bool:
        """Reads the file until it stays the same, and returns whether it has changed."""
        before = self._contents
        # A file that is half written would revoke the other half, and might hold half a key.
        while (contents := await asyncio.to_thread(self._read)) != self._contents:
            self._contents = contents
            await asyncio.sleep(_SETTLE_S)
        return contents != before

    def _read(self) -> bytes | str | None:
        """Gives the file's bytes, or why it cannot be read, or None if no file was given."""
        try:
            return self._path.read_bytes() if self._path else None
        except OSError as error:
            return str(error.strerror)

    def _parse(self) -> dict[str, str]:
        if isinstance(self._contents, str):
            raise ValueError(self._contents)
        listed = {} if self._contents is None else parse_key_file(self._contents)
        return assign_tenants(self._fixed, listed)

    def _apply(self) -> None:
        try:
            keys = self._parse()
        except ValueError as error:
            log.error("Keeping the old keys. Cannot use the key file %s: %s", self._path, error)
            return
        before = self.tenants
        self.keyring.replace(keys)
        # A tenant's series stay until the next change, so that its last requests are scraped.
        for tenant in self._departed - self.tenants:
            metrics.forget_tenant(tenant)
        self._departed = before - self.tenants
        revoked = [
            context for context, digest in self.running.items() if digest not in self.keyring
        ]
        for context in revoked:
            del self.running[context]
            message = "The API key has been revoked."
            context.interrupt(Failure(Kind.UNAUTHENTICATED, message, code="invalid_api_key"))
        counts = len(keys), len(self.tenants), len(revoked)
        log.info("Read the key file; keys: %d, tenants: %d, requests ended: %d", *counts)
