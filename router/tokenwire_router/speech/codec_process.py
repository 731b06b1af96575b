"""The router's end of one codec process."""

import asyncio
import logging
import os
import sys
import time
from contextlib import suppress
from typing import Self, TypeVar

from tokenwire_router.codec_layers.spec import CodecSpec
from tokenwire_router.speech import codec_messages as messages

log = logging.getLogger(__name__)

R = TypeVar("R", bound=messages.Reply)

# Idle OpenMP threads otherwise spin, on cores that the router and a local worker need.
_ENVIRONMENT = {"OMP_WAIT_POLICY": "PASSIVE"}


class CodecFailed(Exception):
    """The codec process failed. The message is a clause that can follow "because"."""


class CodecProcess:
    """A child process that has loaded a codec, and answers one request at a time."""

    loaded: messages.Loaded
    load_s: float  # without any download

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.ended = asyncio.ensure_future(process.wait())
        self._process = process
        self._lock = asyncio.Lock()

    @classmethod
    async def start(cls, spec: CodecSpec, device: str, timeout_s: float | None = None) -> Self:
        """Starts the child and has it load the codec, or raises `CodecFailed`."""
        started_at = time.monotonic()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.codec_server"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=_ENVIRONMENT | dict(os.environ),
            start_new_session=True,  # a signal for the router's group must let its streams drain
        )
        self = cls(process)
        try:
            self.loaded = await self.call(messages.Load(spec, device), messages.Loaded, timeout_s)
        except BaseException:
            await self.stop()
            raise
        self.load_s = time.monotonic() - started_at - self.loaded.fetch_s
        where = self.loaded.device
        log.info("The codec of %s runs on %s, as process %d", spec.source, where, process.pid)
        return self

    async def call(
        self, request: messages.Request, reply_type: type[R], timeout_s: float | None
    ) -> R:
        """Sends a request and waits for its reply. A child that is too slow is killed.

        Shield this call: cancelling it would leave its reply for the next request.
        """
        assert self._process.stdin
        async with self._lock:
            if not self._process.stdin.is_closing():
                self._process.stdin.write(messages.pack(request))
            try:
                async with asyncio.timeout(timeout_s):
                    return await self._receive(reply_type)
            except TimeoutError:
                await self.stop()
                raise CodecFailed(f"it gave no answer in {timeout_s:g} s") from None

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await asyncio.shield(self.ended)

    async def _receive(self, reply_type: type[R]) -> R:
        assert self._process.stdout
        read = self._process.stdout.readexactly
        try:
            (length,) = messages.LENGTH.unpack(await read(messages.LENGTH.size))
            reply = messages.read_reply(await read(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            status = await asyncio.shield(self.ended)
            raise CodecFailed(f"its process ended with status {status}") from None
        if isinstance(reply, messages.Failed):
            raise CodecFailed(reply.cause)
        assert isinstance(reply, reply_type)
        return reply
