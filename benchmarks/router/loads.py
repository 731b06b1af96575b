"""The loads, each of which checks every reply's text."""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager
from itertools import pairwise

from benchmarks.router.client import Connection
from benchmarks.router.contenders import Contender
from benchmarks.router.passages import Passage, asking_for
from benchmarks.router.routes import Chat
from tests.support.clients import HELLO

_CHAT = Chat()


@asynccontextmanager
async def connections_to(router: Contender, count: int):
    connections = [await Connection.open(router.port) for _ in range(count)]
    try:
        async with asyncio.timeout(120):
            yield connections
    finally:
        for connection in connections:
            connection.transport.close()


async def stream(
    router: Contender, route: Chat, passages: list[Passage], starts_over_s: float, **fields
) -> dict[str, float]:
    """A stream for each passage. Setting up the connections and requests is part of the cost."""
    count = len(passages)
    bodies = [route.body(HELLO, **asking_for(number), **fields) for number in range(count)]
    cpu_before = router.cpu_s()
    async with connections_to(router, count) as connections:
        replies, started_at = [], time.perf_counter()
        for number, connection in enumerate(connections):
            if (early_s := started_at + starts_over_s * number / count - time.perf_counter()) > 0:
                await asyncio.sleep(early_s)
            replies.append(connection.send(route, bodies[number]))
        await asyncio.gather(*(reply.ended for reply in replies))
        cpu_s, rss_bytes = router.cpu_s() - cpu_before, router.rss_bytes()

    for reply, passage in zip(replies, passages, strict=True):
        reply.check(passage.texts)
    num_tokens = statistics.mean(len(token_ids) for token_ids, _ in passages)
    duration_s = statistics.median(reply.parts[-1][0] - reply.sent_at for reply in replies)
    return {
        "cpu_us": cpu_s / (count * num_tokens) * 1e6,
        "tokens_per_s": num_tokens / duration_s,
        "rss_mib": rss_bytes / 2**20,
        "gap_ms": 1e3 * statistics.median(reply.usual_gap_s for reply in replies),
    }


async def kept_alive(
    router: Contender, route: Chat, prompts: list[str], answer: Passage, num_clients: int
) -> dict[str, float]:
    """Short requests from clients that each keep a connection, and send one after another."""
    bodies = iter([route.body([{"role": "user", "content": prompt}]) for prompt in prompts])
    replies = []

    async def ask(connection):
        for body in bodies:
            replies.append(reply := connection.send(route, body))
            await reply.ended

    async with connections_to(router, num_clients) as connections:
        cpu_before = router.cpu_s()
        await asyncio.gather(*map(ask, connections))
        cpu_s = router.cpu_s() - cpu_before

    for reply in replies:
        reply.check(answer.texts)
    return {"cpu_us": cpu_s / len(prompts) * 1e6}


async def one_by_one(
    router: Contender, route: Chat, bodies: list[dict], answer: str
) -> dict[str, float]:
    """Requests of one output token, in turn on one connection."""
    replies = []
    async with connections_to(router, 1) as (connection,):
        cpu_before = router.cpu_s()
        for body in bodies:
            replies.append(connection.send(route, body))
            await replies[-1].ended
            await asyncio.sleep(0.002)  # so that tidying up after one does not delay the next
        cpu_s = router.cpu_s() - cpu_before

    for reply in replies:
        reply.check({"content": answer})
    first_token_s = statistics.median(r.seconds_until(answer.encode()) for r in replies)
    return {"cpu_ms": cpu_s / len(bodies) * 1e3, "first_token_ms": first_token_s * 1e3}


async def first_byte_ms(router: Contender, prompt: str) -> float:
    async with connections_to(router, 1) as (connection,):
        reply = connection.send(_CHAT, {"messages": [{"role": "user", "content": prompt}]})
        await reply.started
    return reply.seconds_until(b"HTTP/1.1 200") * 1e3


async def wait_in_prefill(router: Contender, count: int, interval_s: float) -> dict[str, float]:
    """Holds streams open for two heartbeats each."""
    rss_before = router.rss_bytes()
    async with connections_to(router, count) as connections:
        replies = []
        for connection in connections:
            replies.append(connection.send(_CHAT, {"messages": HELLO}))
            await replies[-1].started
        await asyncio.sleep(2.2 * interval_s)
        rss_bytes, ended_at = router.rss_bytes() - rss_before, time.perf_counter()

    gaps = []
    for reply in replies:
        gaps += [b - a for a, b in pairwise([*(at for at, _ in reply.parts), ended_at])]
    return {"late_ms": (max(gaps) - interval_s) * 1e3, "kb_each": rss_bytes / count / 1e3}


async def reply_cpu_us(router: Contender, number: int, passage: Passage, repeats: int) -> float:
    """CPU per token from a reply's first byte to its last, so without the request's set-up."""
    cpu_s = 0.0
    async with connections_to(router, 1) as (connection,):
        for _ in range(repeats):
            reply = connection.send(
                _CHAT, _CHAT.body(HELLO, **asking_for(number), stop="\n\nUser:")
            )
            await reply.started
            cpu_before = router.cpu_s()
            await reply.ended
            cpu_s += router.cpu_s() - cpu_before
            reply.check(passage.texts)
    return cpu_s / (repeats * len(passage.token_ids)) * 1e6
