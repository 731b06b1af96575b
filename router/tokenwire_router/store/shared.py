"""Keeps responses in a Redis or Valkey that several routers share.

A response is a hash at `tokenwire:TENANT:ID`, with the fields of a `Record` and `version`.
Later releases must read every version: tests/store/ has a sample of each.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any
from urllib.parse import quote

import msgspec
import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError

from tokenwire_common.commands import StartupError
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.fair_semaphore import FairSemaphore
from tokenwire_router.runtime.limits import MAX_MESSAGES, STORE_TIMEOUT_S, STORED_IN_REDIS_S
from tokenwire_router.store.base import Chain, Part, Record, Reserve

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_URL = re.compile(r"(rediss?://)(?:([^:/?]*:.*|[^:/?]*)@)?((?:[\w.-]+|\[[^@]+])(?:[:/?][^@]*)?)")
_MAX_CONNECTIONS = 64
_RETRY_INTERVAL_S = 0.25
_LARGE_BYTES = 1 << 20

# Scripts make a step one round trip, however long the chain. ARGV[1] is the tenant's key prefix.
# HSET is the first write, since a full server refuses only a script that has written nothing yet.
_SAVE = """
local needed = cjson.decode(ARGV[2])
for _, id in ipairs(needed) do
    if redis.call('EXISTS', ARGV[1] .. id) == 0 then return 0 end
end
redis.call('HSET', ARGV[1] .. ARGV[3], unpack(ARGV, 5))
table.insert(needed, ARGV[3])
for _, id in ipairs(needed) do redis.call('EXPIRE', ARGV[1] .. id, ARGV[4]) end
return 1
"""
_FIND_CHAIN = """
local ids, id = {}, ARGV[2]
while id ~= '' do
    table.insert(ids, id)
    id = redis.call('HGET', ARGV[1] .. id, 'previous_id')
    if not id or #ids > tonumber(ARGV[3]) then return nil end
end
return {table.concat(ids, ' '), redis.call('HGET', ARGV[1] .. ARGV[2], 'session')}
"""
_MEASURE = """
local size, version = 0, 0
for _, id in ipairs(cjson.decode(ARGV[2])) do
    version = math.max(version, redis.call('HGET', ARGV[1] .. id, 'version') or 0)
    for n = 3, #ARGV do size = size + redis.call('HSTRLEN', ARGV[1] .. id, ARGV[n]) end
end
return {size, version}
"""
# The parts are JSON with no line breaks, and one string is far quicker to receive than many.
_READ = """
local parts = {}
for _, id in ipairs(cjson.decode(ARGV[2])) do
    for n = 3, #ARGV do table.insert(parts, redis.call('HGET', ARGV[1] .. id, ARGV[n]) or '') end
end
return table.concat(parts, '\\n')
"""


class RedisStore:
    """A `ResponseStore` in Redis. Once that fails, no request waits for it until it is back."""

    def __init__(self, url: str) -> None:
        self._client = redis.Redis(connection_pool=_make_pool(url))
        self._save, self._find_chain, self._measure, self._read = map(
            self._client.register_script, (_SAVE, _FIND_CHAIN, _MEASURE, _READ)
        )
        self._is_down = asyncio.Event()
        self._is_full = False
        self._large = FairSemaphore("large stored responses", size=1, limit=256)
        self._unconfirmed: list[str] = []  # the keys of saves that failed, but may have arrived

    async def save(self, tenant: str, id_: str, record: Record, needed: Sequence[str]) -> bool:
        if self._is_down.is_set():
            return False
        fields = msgspec.structs.asdict(record) | {"version": FORMAT_VERSION}
        args = [_prefix(tenant), msgspec.json.encode(needed), id_, STORED_IN_REDIS_S]
        args += [word for pair in fields.items() for word in pair]
        try:
            async with self._turn(
                tenant, len(record.head) + len(record.input) + len(record.output)
            ):
                is_saved = await self._call(self._save, (), args)
        except OutOfMemoryError:
            if not self._is_full:
                log.warning("The store is full, so responses are not stored. Let it evict keys")
            self._is_full = True
            return False
        except Failure:
            if self._is_down.is_set():
                self._unconfirmed.append(_prefix(tenant) + id_)
            return False
        self._is_full = False
        return bool(is_saved)

    async def find_chain(self, tenant: str, id_: str) -> Chain | None:
        found = await self._call(self._find_chain, (), [_prefix(tenant), id_, MAX_MESSAGES])
        return Chain(found[0].decode().split()[::-1], found[1]) if found else None

    async def read(
        self, tenant: str, ids: Sequence[str], parts: Sequence[Part], reserve: Reserve
    ) -> list[bytes]:
        args = [_prefix(tenant), msgspec.json.encode(ids), *parts]
        num_bytes, version = await self._call(self._measure, (), args)
        if version > FORMAT_VERSION:
            message = "A newer release of the router stored this response. Try again shortly."
            raise Failure(Kind.UNAVAILABLE, message, code="store_unavailable")
        reserve(num_bytes)
        async with self._turn(tenant, num_bytes):
            lines: bytes = await self._call(self._read, (), args)
        return lines.split(b"\n")

    async def delete(self, tenant: str, id_: str) -> bool:
        return bool(await self._call(self._client.delete, _prefix(tenant) + id_))

    async def watch(self) -> None:
        with suppress(Failure):
            await self._call(self._client.ping)  # so that the log shows a wrong URL at once
        while await self._is_down.wait():
            await asyncio.sleep(_RETRY_INTERVAL_S)
            with suppress(redis.RedisError, OSError):
                async with asyncio.timeout(STORE_TIMEOUT_S):
                    await self._reconnect()
                self._is_down.clear()
                log.info("The store answers again")

    def _turn(self, tenant: str, num_bytes: int) -> AbstractAsyncContextManager[None]:
        """Large transfers go one at a time. Together they would time out, as if the store had."""
        return self._large.place_for(tenant) if num_bytes > _LARGE_BYTES else nullcontext()

    async def _reconnect(self) -> None:
        # After a failover, old connections may lead to a replica.
        await self._client.connection_pool.disconnect(inuse_connections=False)
        await self._client.ping()
        if keys := self._unconfirmed.copy():  # their clients were told that they are not stored
            await self._client.delete(*keys)
            del self._unconfirmed[: len(keys)]

    async def _call(self, command: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        if not self._is_down.is_set():
            try:
                async with asyncio.timeout(STORE_TIMEOUT_S):
                    return await command(*args)
            except OutOfMemoryError:
                raise
            except (redis.RedisError, OSError) as error:
                if not self._is_down.is_set():
                    cause = str(error) or f"no answer in {STORE_TIMEOUT_S} s"
                    log.warning("The store has failed, so responses are not stored: %s", cause)
                self._is_down.set()
        message = "The store of responses is down. Try again shortly, or send the whole history."
        raise Failure(Kind.UNAVAILABLE, message, code="store_unavailable")


def _prefix(tenant: str) -> str:
    return f"tokenwire:{tenant}:"


def _make_pool(url: str) -> redis.ConnectionPool:
    """Checks the URL. No error quotes any of it, since it may hold a password."""
    with suppress(ValueError, TypeError, redis.RedisError):
        if (parts := _URL.fullmatch(url)) and "password=" not in (parts[2] or ""):
            scheme, credentials, server = parts.groups("")
            pool = redis.BlockingConnectionPool.from_url(
                scheme + quote(credentials, safe="%:") + "@" + server,  # base64 has slashes
                max_connections=_MAX_CONNECTIONS,
                socket_timeout=None,  # each call has one as a whole
                retry=Retry(NoBackoff(), 1),  # for a connection that broke while it was idle
                protocol=2,  # a server that lacks version 3 would quote the password in its error
            )
            pool.connection_class(**pool.connection_kwargs)  # which refuses unknown options
            return pool
    raise StartupError(
        "--store must be redis://[USER][:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS."
    )
