"""Checks that a grammar compiles, before the router sends headers or an engine gets it.

It is compiled in a child process, because llguidance overflows its stack on some schemas, such as a
long chain of references, and cannot be interrupted on others.
"""

import asyncio
import hashlib
import json
import re
import signal
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import GRAMMAR_TIMEOUT_S, MAX_GRAMMAR_BYTES, RequestError

# Given the choice, a model may write whitespace until it runs out of tokens.
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

_COMMAND = [sys.executable, "-P", "-m", "tokenwire_common.grammar_compiler"]
_MAX_CACHED = 4096
_QUICK_LIMIT_S = 0.25
_OVERFLOW_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT)
_POSITION = re.compile(r"^at \d+\(\d+\): (failed to compile JSON schema: )?")
_TOO_SLOW = f"it takes longer to compile than the limit of {GRAMMAR_TIMEOUT_S} s of CPU time"


class CompileError(RequestError):
    """The refusal of a grammar that llguidance has failed on, within the limit of time."""


class _Compiler:
    """One compiler process and its bounded queue, in which tenants take turns.

    It starts at first use, and after a crash. When the queue is full, a tenant that has less than
    an equal share of it still gets in.
    """

    def __init__(self, name: str, limit_s: float, max_waiting: int) -> None:
        self._name = name
        self._limit_s = limit_s
        self._max_waiting = max_waiting
        self._num_waiting: Counter[str] = Counter()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._thread = ThreadPoolExecutor(1, "grammar")
        self._process: subprocess.Popen[bytes] | None = None

    async def find_error(self, grammar: str, tenant: str) -> str | None:
        """Gives the compile error: "" if there is none, or None if the CPU time ran out."""
        waiting = self._num_waiting
        share = max(self._max_waiting // len(waiting.keys() | {tenant}), 1)
        if waiting.total() >= self._max_waiting and waiting[tenant] >= share:
            message = (
                f"The queue of {self._name} to compile is at its limit of {self._max_waiting}."
            )
            raise RequestError(f"{message} Try again shortly.", code=pb.ERROR_CODE_OVERLOADED)
        waiting[tenant] += 1
        try:
            async with self._turns[tenant]:  # so that the thread's queue has one of each at most
                return await asyncio.wrap_future(self._thread.submit(self._compile, grammar))
        finally:
            waiting[tenant] -= 1
            if not waiting[tenant]:
                del waiting[tenant], self._turns[tenant]

    def _compile(self, grammar: str) -> str | None:
        """Sends the grammar to the process, and blocks until it answers or ends."""
        if not self._process or self._process.poll() is not None:
            command = [*_COMMAND, str(self._limit_s)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(grammar).encode() + b"\n")
        process.stdin.flush()
        if line := process.stdout.readline():
            return _POSITION.sub("", json.loads(line)).rstrip(".:")
        process.communicate()
        if process.returncode == -signal.SIGPROF:
            return None
        if -process.returncode in _OVERFLOW_SIGNALS:
            return "it is too large or too deeply nested to compile"
        raise RuntimeError(f"The grammar compiler exited with the status {process.returncode}.")


class _CompileCache:
    """Compiles each grammar once for each tenant, and caches the result.

    A grammar that is not done quickly moves to a second process, where it delays only other slow
    ones.
    """

    def __init__(self) -> None:
        self._quick = _Compiler("schemas", _QUICK_LIMIT_S, max_waiting=1024)
        self._slow = _Compiler("slow schemas", GRAMMAR_TIMEOUT_S, max_waiting=8)
        self._errors: OrderedDict[bytes, str] = OrderedDict()
        self._pending: dict[bytes, asyncio.Task[str]] = {}

    async def find_error(self, grammar: str, tenant: str) -> str:
        digest = hashlib.sha256(f"{tenant} {grammar}".encode()).digest()
        if digest in self._errors:
            self._errors.move_to_end(digest)
            return self._errors[digest]
        if digest not in self._pending:
            task = asyncio.create_task(self._compile(digest, grammar, tenant))
            self._pending[digest] = task
            task.add_done_callback(lambda _: self._pending.pop(digest))
        return await asyncio.shield(self._pending[digest])  # a client that leaves stops no other

    async def _compile(self, digest: bytes, grammar: str, tenant: str) -> str:
        error = await self._quick.find_error(grammar, tenant)
        if error is None:
            error = await self._slow.find_error(grammar, tenant)
        if error is None:
            error = _TOO_SLOW
        self._errors[digest] = error
        if len(self._errors) > _MAX_CACHED:
            self._errors.popitem(last=False)
        return error


_cache = _CompileCache()


async def check_grammar(grammar: pb.Grammar, field: str = "grammar", *, tenant: str = "") -> str:
    """Checks that `grammar` compiles, and gives it as Lark.

    Both engines are given that form, so that they lay out JSON alike.
    """
    if grammar.ByteSize() > MAX_GRAMMAR_BYTES:
        raise cannot_enforce(f"it is larger than the limit of {MAX_GRAMMAR_BYTES >> 10} KiB", field)
    lark = grammar.lark if grammar.HasField("lark") else _schema_to_lark(grammar.json_schema, field)
    if error := await _cache.find_error(lark, tenant):
        refusal = cannot_enforce(error, field)
        raise refusal if error == _TOO_SLOW else CompileError(str(refusal), field)
    return lark


def json_rule(schema: dict[str, Any]) -> str:
    """The Lark expression for JSON that fits `schema`, whose own `x-guidance` wins over ours."""
    return f"%json {json.dumps({'x-guidance': _JSON_LAYOUT} | schema)}"


def cannot_enforce(cause: str, field: str = "grammar") -> RequestError:
    """Makes the error that refuses a schema or a grammar."""
    return RequestError(f"The schema or grammar cannot be enforced: {cause}.", field)


def _schema_to_lark(text: str, field: str) -> str:
    try:
        schema = json.loads(text)
        if not isinstance(schema, dict):
            raise ValueError("a schema must be a JSON object")
        return f"start: {json_rule(schema)}"
    except (ValueError, RecursionError) as error:
        raise cannot_enforce(str(error), field) from error
