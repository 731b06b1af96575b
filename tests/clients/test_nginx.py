"""Through nginx as it comes, but for a read timeout that is shorter than the prefill."""

from itertools import islice
from types import SimpleNamespace

import pytest

from tests.clients.conftest import PREFILL_S
from tests.clients.nginx import start_nginx
from tests.support.agents import CALLS, REMARK, THOUGHT, Answer, agent_body, ask
from tests.support.clients import CHAT, RESPONSES, call, engine_load, open_request, read_events

pytestmark = [pytest.mark.external, pytest.mark.clients]


def behind_nginx(cluster, router):
    location = f"proxy_pass {router.address}; proxy_read_timeout {PREFILL_S * 500}ms;"
    _, port = start_nginx(cluster, f"server {{ listen PORT; location / {{ {location} }} }}")
    return SimpleNamespace(address=f"http://127.0.0.1:{port}")


@pytest.mark.parametrize(("path", "stream"), [(CHAT, True), (RESPONSES, True), (CHAT, False)])
def test_the_reply_survives_the_wait(cluster, router, path, stream):
    answer = ask(behind_nginx(cluster, router), path, stream, model="slow-start")
    assert answer == Answer(THOUGHT, REMARK, CALLS)


def test_heartbeats_are_not_buffered(cluster, router, workers):
    body = agent_body(CHAT, model="slow-start", stream=True)
    with open_request(behind_nginx(cluster, router), CHAT, body) as connection:
        assert len(list(islice(read_events(connection.getresponse()), 3))) == 3
        assert engine_load(workers[1]) == 1


def test_without_the_spaces_nginx_does_give_up(cluster, workers):
    nginx = behind_nginx(cluster, cluster.router(workers[1:]))
    assert call(nginx, CHAT, agent_body(CHAT, model="slow-start")).status == 504
