import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.limits.support import slow_schema, with_schema
from tests.support.clients import CHAT, call, chat_body
from tests.support.processes import wait_until
from tokenwire_common import grammars
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import GRAMMAR_TIMEOUT_S, RequestError


def slow_compilers(router):
    children = psutil.Process(router.process.pid).children()
    found = []
    for child in children:
        with suppress(psutil.NoSuchProcess):  # a quick compiler may just have ended
            if child.cmdline()[-1:] == [str(GRAMMAR_TIMEOUT_S)]:
                found.append(child)
    return found


@pytest.mark.slow
def test_a_slow_schema_is_compiled_once_for_its_cpu_time_and_holds_up_no_quick_one(router):
    def ask(schema):
        return call(router, CHAT, chat_body(max_tokens=1, **with_schema(schema)))

    def compile_time_s():
        spent = psutil.Process(router.process.pid).cpu_times()
        return spent.children_user + spent.children_system

    before = compile_time_s()
    with ThreadPoolExecutor() as threads:
        copies = [threads.submit(ask, slow_schema("a")) for _ in range(3)]
        [compiler] = wait_until(lambda: slow_compilers(router))
        compiler.send_signal(signal.SIGSTOP)
        try:
            assert ask({"enum": ["a quick one"]}).status == 200
            assert not any(copy.done() for copy in copies)
        finally:
            compiler.send_signal(signal.SIGCONT)
        replies = [copy.result() for copy in copies] + [ask(slow_schema("a"))]

    [message] = {reply.error["message"] for reply in replies}
    assert "limit of 5 s of CPU time" in message
    assert 1 <= (compile_time_s() - before) / GRAMMAR_TIMEOUT_S < 2


async def test_the_queue_is_bounded_and_a_refusal_for_that_is_not_remembered(monkeypatch):
    monkeypatch.setattr(grammars, "_cache", grammars._CompileCache())

    def check(number):
        return grammars.check_grammar(pb.Grammar(json_schema=json.dumps({"const": number})))

    leaving, *staying, last = (asyncio.create_task(check(n)) for n in [0, *range(1025)])
    with pytest.raises(RequestError, match="limit of 1024") as refusal:
        await last
    leaving.cancel()

    assert refusal.value.code == pb.ERROR_CODE_OVERLOADED
    assert all(await asyncio.gather(*staying)) and await check(1024)


async def test_tenants_take_turns_and_a_full_queue_refuses_the_one_that_filled_it():
    compiler, served = grammars._Compiler("schemas", GRAMMAR_TIMEOUT_S, max_waiting=4), []

    async def check(name):
        with suppress(RequestError):
            assert await compiler.find_error(f'start: "{name}"', tenant=name[0]) == ""
            served.append(name)

    await asyncio.gather(*map(check, ["a0", "a1", "a2", "a3", "a4", "b0", "b1", "b2"]))
    assert served == ["a0", "b0", "a1", "b1", "a2", "a3"]
