"""nginx's `grpc_pass` between a router and its worker, set up as the docs say."""

import re
import signal
from pathlib import Path

import psutil
import pytest

from tests.clients.nginx import start_nginx
from tests.fleet.streams import TOKENS, Stream
from tests.support.clients import COMPLETIONS, call, get, worker_states
from tests.support.processes import free_port, long_context_model, wait_until

pytestmark = [pytest.mark.external, pytest.mark.clients]

DOCS = Path(__file__).parents[2] / "docs" / "fleet.md"


def documented_server(worker_address):
    (server,) = re.findall(r"```nginx\n(.*?)```", DOCS.read_text(), re.DOTALL)
    return server.replace("listen 50052", "listen PORT").replace("10.0.0.7:50051", worker_address)


@pytest.fixture(scope="module")
def linked(module_cluster):
    model = long_context_model(module_cluster)
    worker = module_cluster.replay_worker([TOKENS], model=model, step_s=0.02)
    nginx, port = start_nginx(module_cluster, documented_server(worker.address))
    return nginx, module_cluster.router([f"127.0.0.1:{port}"])


def test_prompts_beyond_nginxs_default_body_limit_do_not_reset_the_link(linked):
    _, router = linked
    stream = Stream(router).read_some_text()
    body = {"model": "replay", "prompt": [40_000] * 500_000, "max_tokens": 1}
    assert call(router, COMPLETIONS, body).status == 200
    stream.assert_whole()
    assert stream.num_failovers == 0


def test_a_reload_fails_and_moves_nothing_and_the_old_process_ends(linked):
    nginx, router = linked
    (old_process,) = psutil.Process(nginx.process.pid).children()
    streams, num_joined = [Stream(router).read_some_text()], router.num_workers
    nginx.signal(signal.SIGHUP)

    def has_reconnected():
        streams.append(Stream(router))
        return router.num_workers > num_joined

    wait_until(has_reconnected)
    for stream in streams:
        stream.assert_whole()
    assert not any(stream.num_failovers for stream in streams)
    wait_until(lambda: not old_process.is_running(), what="the old process to end")
    assert set(worker_states(router).values()) == {"ready"} and "not in use" not in router.log


def test_nginxs_own_answer_is_named_when_the_worker_is_down(cluster):
    _, port = start_nginx(cluster, documented_server(f"127.0.0.1:{free_port()}"))
    router = cluster.router([f"127.0.0.1:{port}"], ready=False)
    router.find_in_log("is not in use")
    (worker,) = get(router, "/v1/workers").json()["data"]
    assert "HTTP status 502" in worker["problem"]
