"""The loads that show what stored responses cost. Each gives milliseconds of CPU for a request."""

import asyncio
from collections import defaultdict

from benchmarks.router.contenders import Contender
from benchmarks.router.loads import connections_to
from benchmarks.router.passages import prompts
from benchmarks.router.routes import Responses

_ROUTE = Responses()


async def short_requests(
    router: Contender, count: int, answer: str, *stores: bool
) -> dict[bool, float]:
    """The cost with each of these values of `store`."""
    bodies = {store: {"input": "Hello", "store": store} for store in stores}
    async with connections_to(router, 1) as (connection,):
        return await _take_turns(router, connection, bodies, count, answer)


async def last_turns(
    router: Contender, num_turns: int, count: int, answer: str
) -> dict[str, float]:
    """A chain's last turn, and the same history sent whole and not stored."""
    *questions, last = ({"role": "user", "content": text} for text in prompts(num_turns, 40))
    history, previous_id = [], None
    async with connections_to(router, 1) as (connection,):
        for question in questions:
            body = {"input": [question], "previous_response_id": previous_id}
            reply = connection.send(_ROUTE, body)
            await reply.ended
            response = reply.events()[-1]["response"]
            history, previous_id = [*history, question, *response["output"]], response["id"]
        bodies = {
            "by ID": {"input": [last], "previous_response_id": previous_id},
            "whole": {"input": [*history, last], "store": False},
        }
        return await _take_turns(router, connection, bodies, count, answer)


async def _take_turns(router, connection, bodies: dict, count: int, answer: str):
    """Alternates between bodies that must give one prompt, so that noise falls on all alike."""
    cpu_ms, replies = defaultdict(float), []
    for _ in range(count):
        for name, body in bodies.items():
            cpu_before = router.cpu_s()
            replies.append((body, reply := connection.send(_ROUTE, body)))
            await reply.ended
            await asyncio.sleep(0.002)  # for the router's tidying up
            cpu_ms[name] += (router.cpu_s() - cpu_before) / count * 1e3

    prompt_lengths = set()
    for body, reply in replies:
        response = reply.events()[-1]["response"]
        assert response["output"][0]["content"][0]["text"] == answer
        assert response.get("store", False) == body.get("store", True)
        prompt_lengths.add(response["usage"]["input_tokens"])
    assert len(prompt_lengths) == 1
    return cpu_ms
