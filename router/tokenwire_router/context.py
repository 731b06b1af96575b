"""The context of one client request: what its log line, metrics and spans will say."""

import asyncio
import hashlib
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tokenwire_router.errors import Failure
from tokenwire_router.tracebacks import drop_tracebacks_soon

DEFAULT_TENANT = "default"

_SAFE_ID = re.compile(r"[A-Za-z0-9._:=+/-]{1,128}")
_MAX_ATTEMPTS = 256


@dataclass(slots=True)
class Attempt:
    """A generation's time at one worker, or in the queue."""

    worker: str | None
    started_at: float
    ended_at: float | None = None
    was_moved: bool = False


@dataclass(slots=True, eq=False)
class RequestContext:
    """One client request's ID, times and counts. An edge makes it, and it is passed down."""

    id: str
    route: str
    started_at: float = field(default_factory=time.monotonic)
    tenant: str = DEFAULT_TENANT  # whose key it brought; empty if it had no valid one
    task: asyncio.Task[object] | None = None  # the one that serves it, while it can be interrupted
    interruption: Failure | None = None
    has_ended: bool = False
    session_key: str = ""  # from its headers
    operation: str | None = None  # as OpenTelemetry names them, such as "chat"
    model: str | None = None
    attempts: list[Attempt] | None = None  # kept only for tracing
    finish_reasons: list[str] = field(default_factory=list)
    failure: Failure | None = None
    first_byte_at: float | None = None
    first_token_at: float | None = None
    first_audio_at: float | None = None
    num_bytes_held: int = 0  # of the byte budget
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    num_writes: int = 0
    num_heartbeats: int = 0
    num_failovers: int = 0
    num_underruns: int = 0
    num_stuck_sentences: int = 0
    num_damaged_calls: int = 0

    def begin_attempt(self, worker: str | None) -> Attempt | None:
        """Records an attempt, if the request is traced."""
        if self.attempts is None or len(self.attempts) == _MAX_ATTEMPTS:
            return None
        self.attempts.append(Attempt(worker, time.monotonic()))
        return self.attempts[-1]

    def fail(self, error: Exception) -> Failure:
        """Records that the request failed, and returns what to tell the client."""
        self.failure = Failure.of(error)
        drop_tracebacks_soon(error, self.failure)
        return self.failure

    def interrupt(self, failure: Failure) -> None:
        """Ends the request from outside, wherever it waits."""
        if task := self.task:
            self.task, self.interruption = None, failure
            task.cancel()

    @contextmanager
    def raising_interruption(self) -> Iterator[None]:
        """Turns the cancellation that `interrupt` causes into its failure, to tell the client."""
        try:
            yield
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not (self.interruption and task) or task.uncancel():
                raise
            failure, self.interruption = self.interruption, None
            raise failure from None


def mix_salt(tenant: str, client_salt: str) -> str:
    """The salt under which a tenant's prompts are cached. No client's salt gives another tenant's.

    The default tenant needs none of its own, and so can use workers that take no salts.
    """
    if tenant == DEFAULT_TENANT and not client_salt:
        return ""
    return hashlib.blake2s(f"{tenant} {client_salt}".encode()).hexdigest()


def choose_request_id(offered: str) -> str:
    """The ID of a request: the one that the client offered, if it is fit for a header and a log."""
    return offered if _SAFE_ID.fullmatch(offered) else secrets.token_hex(12)
