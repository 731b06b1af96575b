"""Loads that try each edge's memory. Their texts hold an emoji, and `scale` multiplies their count.

Those that stay check that an agent's ordinary turn is served meanwhile.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.limits import floods
from tests.limits.support import MB
from tests.support.clients import CHAT, raw_request


def refused_responses(router, scale):
    """450 Realtime responses of 800 kB that are too long, one at a time"""
    return floods.refused_responses(router, int(450 * scale))


def refused_calls(router, scale):
    """1,000 gRPC prompts of 600 kB that are too long, one at a time"""
    return floods.refused_grpc_prompts(router, int(1000 * scale))


def cancelled_chats(router, scale):
    """250 cancelled chats of 400 kB with `n: 2`, one at a time"""
    return floods.cancelled_chats(router, int(250 * scale))


def barge_ins(router, scale):
    """600 cancelled Realtime responses of 350 kB, one at a time"""
    return floods.barge_ins(router, int(600 * scale))


def running_chats(router, scale):
    """300 chats of 400 kB that run at once"""
    body = floods.wide_chat(400_000, stream=True)
    with ExitStack() as stack:
        chats = (raw_request(router, CHAT, body) for _ in range(int(300 * scale)))
        statuses = Counter(int(stack.enter_context(chat).recv(12).split()[1]) for chat in chats)
        assert floods.agent_turn(router) == 200
        return statuses


def beside_agent(router, data, count):
    with ThreadPoolExecutor() as threads:
        flood = threads.submit(floods.generate_at_once, router, data, count)
        while not flood.done():
            assert floods.agent_turn(router) == 200
        return flood.result()


def huge_calls(router, scale):
    """40 gRPC prompts of 15 MB"""
    return beside_agent(router, floods.encoded_request("short", 15 * MB // 2), int(40 * scale))


def resumed_ids(router, scale):
    """4 gRPC calls with 64 MiB of `resumed_ids`"""
    data = floods.encoded_request("short", 33_400_000, "resumed_ids")
    return beside_agent(router, data, max(1, int(4 * scale)))


def idle_sessions(router, scale):
    """140 idle Realtime sessions of 2 MiB"""
    with floods.idle_sessions(router, int(140 * scale)) as (endings, _):
        assert floods.agent_turn(router) == 200
        return endings


def deaf_sessions(router, scale):
    """200 Realtime sessions that do not read their events"""
    with floods.deaf_sessions(router, int(200 * scale)) as endings:
        assert floods.agent_turn(router) == 200
        return endings


EDGE_LOADS = [refused_responses, refused_calls, cancelled_chats, barge_ins, idle_sessions]
# Their stall is shown, but has no bound.
WORST_EDGE_LOADS = [huge_calls, resumed_ids, deaf_sessions, running_chats]
