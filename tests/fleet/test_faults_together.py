"""Links that drop at once."""

import signal

import pytest

from tests.fleet.proxy import Proxy
from tests.fleet.streams import TOKENS, Stream
from tests.support.clients import worker_states
from tests.support.processes import wait_until

NUM_STREAMS = 90


def start_streams(router, workers, count=NUM_STREAMS):
    """The workers stand still meanwhile, so that none ends early however slow the machine is."""
    for worker in workers:
        worker.signal(signal.SIGSTOP)
    streams = [Stream(router, spread=True) for _ in range(count)]
    for worker in workers:
        worker.signal(signal.SIGCONT)
    return [stream.read_some_text() for stream in streams]


def count_moved(streams):
    for stream in streams:
        stream.assert_whole()
    return sum(stream.num_failovers > 0 for stream in streams)


@pytest.mark.slow
def test_two_of_three_links_drop_together_at_a_proxy_and_then_by_kills(cluster):
    workers = [cluster.replay_worker([TOKENS], step_s=0.01) for _ in range(3)]
    proxies = [Proxy(cluster, worker.address) for worker in workers[:2]]
    router = cluster.router([*proxies, workers[2]])

    streams = start_streams(router, workers)
    for proxy in proxies:
        proxy.drop_connections()
    assert count_moved(streams) > NUM_STREAMS / 2

    wait_until(lambda: set(worker_states(router).values()) == {"ready"})
    streams = start_streams(router, workers)
    for worker in workers[:2]:
        worker.signal(signal.SIGKILL)
    assert count_moved(streams) > NUM_STREAMS / 2


@pytest.mark.slow
def test_a_router_that_is_paused_until_its_workers_hang_up_loses_nothing(cluster):
    workers = [cluster.replay_worker([TOKENS], step_s=0.06) for _ in range(3)]
    router = cluster.router(workers, "--stall-timeout", 8)
    streams = start_streams(router, workers, 30)
    router.signal(signal.SIGSTOP)
    for worker in workers:
        worker.find_in_log("outcome=cancelled")
    router.signal(signal.SIGCONT)
    assert count_moved(streams) == len(streams)
