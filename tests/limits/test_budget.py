import asyncio
import gzip
import json
import select
import threading
import weakref
from contextlib import ExitStack

import pytest

from tests.limits.support import (
    MB,
    completion,
    connect,
    held_bytes,
    read_reply,
    send_head,
    unfinished_upload,
)
from tests.support.clients import COMPLETIONS, call, raw_request
from tests.support.processes import wait_until
from tokenwire_router.errors import Failure
from tokenwire_router.runtime.offload import BoundedExecutor


def fill_budget(router, stack, num_bytes):
    """Adds unfinished uploads until one is refused, and gives that refusal."""
    for _ in range(400):
        before = held_bytes(router)
        upload = stack.enter_context(unfinished_upload(router, num_bytes))

        def is_refused(upload=upload):
            return select.select([upload], [], [], 0)[0]

        wait_until(lambda b=before: is_refused() or held_bytes(router) >= b + num_bytes - 1)
        if is_refused():
            return read_reply(upload)
    raise AssertionError("no upload was refused")


def test_the_largest_requests_are_refused_first_and_small_ones_never(router):
    def status(num_bytes):
        return call(router, COMPLETIONS, completion(user="x" * num_bytes)).status

    with ExitStack() as uploads:
        refusal = fill_budget(router, uploads, 15 * MB)
        assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
        assert "budget of 192 MiB" in refusal.error["message"]
        assert (status(15 * MB), status(400_000)) == (429, 200)

        # Neither chunks nor compression pass it by.
        huge = json.dumps(completion(user="x" * 15 * MB)).encode()
        zipped = call(router, COMPLETIONS, gzip.compress(huge, 1), {"Content-Encoding": "gzip"})
        with send_head(connect(router), "Transfer-Encoding: chunked") as chunked:
            chunked.sendall(b"%x\r\n%b\r\n0\r\n\r\n" % (len(huge), huge))
            assert (zipped.status, read_reply(chunked).status) == (429, 429)

        assert "budget of 256 MiB" in fill_budget(router, uploads, 2 * MB).error["message"]
        fill_budget(router, uploads, 200_000)
        assert (status(400_000), status(60_000)) == (429, 200)

    wait_until(lambda: held_bytes(router) == 0)
    assert status(15 * MB) == 200


def test_a_declared_length_takes_nothing_from_others(router):
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(send_head(connect(router), f"Content-Length: {15 * MB}"))
        assert call(router, COMPLETIONS, completion(user="x" * 15 * MB)).status == 200


@pytest.mark.parametrize(
    ("fields", "least", "most"),
    [({"prompt": " word" * 80_000}, MB, 1.1 * MB), ({"padding": [[]] * 100_000}, 5 * MB, 10 * MB)],
    ids=["an agent's turn, with its token IDs", "as long, but far larger once parsed"],
)
def test_a_request_holds_the_budget_for_as_long_as_it_runs(router, fields, least, most):
    body = completion(stream=True, max_tokens=1_000_000, **fields)
    with raw_request(router, COMPLETIONS, body) as running:
        assert running.recv(12) == b"HTTP/1.1 200"
        assert least <= held_bytes(router) <= most
    wait_until(lambda: held_bytes(router) == 0)


async def test_a_lane_is_bounded_and_forgets_a_cancelled_job():
    lane, may_go_on = BoundedExecutor("trials", num_threads=1, max_waiting=2), threading.Event()

    def never_run():
        raise AssertionError

    tasks = [asyncio.create_task(lane.run(work, "a")) for work in (may_go_on.wait, never_run)]
    try:
        await asyncio.sleep(0)
        with pytest.raises(Failure, match="queue of trials is at its limit of 2"):
            await lane.run(int, "a")

        job = weakref.ref(never_run)
        tasks[1].cancel()
        await asyncio.wait([tasks.pop()])
        del never_run
        await asyncio.sleep(0)
        assert job() is None
    finally:
        may_go_on.set()
    assert await tasks[0] and await lane.run(int, "a") == 0
