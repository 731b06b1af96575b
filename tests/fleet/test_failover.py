import signal
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from tests.fleet.proxy import Proxy
from tests.fleet.streams import COMPLETION, TEXT, TOKENS, Stream
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    HELLO,
    call,
    chat_body,
    choices_of,
    engine_load,
    finish_reasons_of,
    get,
    sdk,
    worker_states,
)
from tests.support.processes import free_port, text_model_folder, wait_until
from tests.support.scoring_worker import scoring_worker


def start_workers(cluster, count, *flags, **timing):
    return [
        cluster.replay_worker([TOKENS], *flags, **{"step_s": 0.01} | timing) for _ in range(count)
    ]


def busy_one_of(workers):
    (worker,) = wait_until(lambda: [w for w in workers if engine_load(w)])
    return worker


def test_a_stream_outlives_worker_after_worker(cluster):
    workers = start_workers(cluster, 3)
    router = cluster.router(workers)
    stream = Stream(router)
    for _ in range(2):
        workers.remove(victim := busy_one_of(workers))
        victim.kill()
        while stream.num_failovers < 3 - len(workers):
            stream.read_some_text()
        stream.read_some_text().read_some_text()
    stream.assert_whole()


@pytest.mark.slow
def test_each_token_has_one_logprob_through_a_loss(cluster):
    workers = [scoring_worker(cluster, [TOKENS], text_model_folder(), step_s=0.01) for _ in "ab"]
    stream = Stream(cluster.router(workers), logprobs=True, top_logprobs=2).read_some_text()
    busy_one_of(workers).kill()
    stream.assert_whole()

    scored = [choice["logprobs"] for choice in choices_of(stream.events) if choice.get("logprobs")]
    tokens = [token for logprobs in scored for token in logprobs["content"]]
    assert (stream.num_failovers, len(tokens)) == (1, len(TOKENS))
    assert b"".join(bytes(token["bytes"]) for token in tokens).decode() == TEXT


@pytest.mark.slow
def test_whole_replies_and_token_limits_survive_a_loss(cluster):
    workers = start_workers(cluster, 2)
    router = cluster.router(workers)
    limited = [Stream(router, spread=True, max_tokens=200).read_some_text() for _ in workers]
    with ThreadPoolExecutor() as threads:
        whole = threads.submit(call, router, COMPLETIONS, COMPLETION | {"n": 2})
        wait_until(lambda: all(engine_load(worker) == 2 for worker in workers))
        workers[0].kill()

    assert [choice["text"] for choice in whole.result().json()["choices"]] == [TEXT] * 2
    assert sorted(stream.read_all().num_failovers for stream in limited) == [0, 1]
    assert limited[0].text == limited[1].text
    for stream in limited:
        assert finish_reasons_of(stream.events) == ["length"]
        assert stream.events[-2]["usage"]["completion_tokens"] == 200


@pytest.mark.slow
def test_streams_leave_workers_that_freeze_or_are_cut_off(cluster):
    frozen, distant, healthy = start_workers(cluster, 3)
    proxy = Proxy(cluster, distant.address)
    router = cluster.router([frozen, proxy, healthy], "--heartbeat-interval", 0.5)
    streams = [Stream(router, spread=True).read_some_text() for _ in range(3)]
    frozen.signal(signal.SIGSTOP)
    proxy.is_silent = True

    for stream in streams:
        stream.assert_whole()
    moved = [stream for stream in streams if stream.num_failovers]
    assert len(moved) == 2 and all(stream.events.count(": keep-alive") > 3 for stream in moved)
    frozen.signal(signal.SIGCONT)
    wait_until(lambda: worker_states(router)[frozen.address] == "ready")


def test_a_stalled_engine_loses_its_streams_but_a_long_prefill_does_not(cluster):
    (stuck,) = start_workers(cluster, 1, step_s=3600)
    (slow,) = start_workers(cluster, 1, step_s=0, prefill_s=2.5)
    router = cluster.router([stuck, slow], "--stall-timeout", 1)
    streams = [Stream(router, spread=True) for _ in range(2)]
    for stream in streams:
        stream.assert_whole()
    assert sorted(stream.num_failovers for stream in streams) == [0, 1]
    assert engine_load(stuck) == 0


@pytest.mark.slow
def test_streams_wait_for_a_worker_to_come_back(cluster):
    port = free_port()
    worker = cluster.replay_worker([TOKENS], port=port, step_s=0.01)
    router = cluster.router([worker])
    stream = Stream(router).read_some_text()
    worker.kill()

    wait_until(lambda: get(router, "/ready").status == 503)
    assert call(router, CHAT, chat_body(stream=True)).status == 503
    cluster.replay_worker([TOKENS], port=port, step_s=0)
    stream.assert_whole()


def test_with_no_worker_left_every_client_gets_an_error(cluster):
    (worker,) = start_workers(cluster, 1)
    router = cluster.router([worker], "--failover-timeout", 0.5)
    stream = Stream(router).read_some_text()
    from_sdk = sdk(router).chat.completions.create(model="replay", messages=HELLO, stream=True)
    with ThreadPoolExecutor() as threads:
        whole = threads.submit(call, router, CHAT, chat_body())
        wait_until(lambda: engine_load(worker) == 3)
        worker.kill()

    stream.assert_failed("worker was lost")
    assert (whole.result().status, whole.result().error["code"]) == (503, "worker_lost")
    with pytest.raises(openai.APIError, match="worker was lost"):
        list(from_sdk)


@pytest.mark.slow
def test_hand_backs_never_count_as_losses(cluster):
    workers = start_workers(cluster, 3, "--drain-timeout", 0, prefill_s=3600)
    port = free_port()
    router = cluster.router([*workers, f"127.0.0.1:{port}"], ready=False)
    wait_until(lambda: router.num_workers == 3)
    stream = Stream(router)
    while workers:
        workers.remove(leaving := busy_one_of(workers))
        leaving.signal(signal.SIGTERM)
        assert leaving.process.wait(30) == 0
    cluster.replay_worker([TOKENS], port=port, step_s=0)
    stream.assert_whole()
    assert stream.num_failovers == 3


@pytest.mark.slow
def test_pings_on_a_silent_link_do_not_make_the_worker_hang_up(cluster):
    (worker,) = start_workers(cluster, 1)
    router = cluster.router([worker])

    def own_ends():
        connections = psutil.Process(router.process.pid).net_connections()
        return [
            c.laddr for c in connections if c.raddr and worker.address.endswith(f":{c.raddr[1]}")
        ]

    at_first = own_ends()
    time.sleep(26)  # five ping intervals
    assert len(at_first) == 1 and own_ends() == at_first
