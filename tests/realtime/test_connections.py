"""Who may connect, how many, and how a connection ends. None of this needs a codec."""

import json
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from websockets import ConnectionClosed, InvalidStatus, Opcode
from websockets.sync.client import ClientConnection

from tests.support.clients import engine_load, get, metric
from tests.support.processes import Router, wait_until
from tests.support.realtime import RAMBLING, REALTIME, deltas, message, talking

TEXT = ["text"]
KEY = {"Authorization": "Bearer secret"}
FOREIGN = "https://elsewhere.example"


@pytest.fixture(scope="module")
def locked(module_cluster, writer):
    return module_cluster.router([writer], "--api-key", "secret", "--heartbeat-interval", 0.05)


@pytest.fixture(scope="module")
def small(module_cluster, writer):
    script = Path(__file__).with_name("router_with_small_limits.py")
    command = [sys.executable, script, "--port", 0, "--worker", writer.address]
    return module_cluster.start(command, Router).wait_ready()


def refusal(router, *model, **options):
    with pytest.raises(InvalidStatus) as raised, talking(router, *model, **options):
        pass
    response = raised.value.response
    return response.status_code, json.loads(response.body)["error"]["code"]


def close_code(talk):
    with pytest.raises(ConnectionClosed) as closed:
        talk.receive()
    return closed.value.rcvd.code


def test_a_key_comes_as_a_header_or_from_a_browser_as_a_subprotocol(locked):
    with talking(locked, additional_headers=KEY):
        pass
    offered = ["openai-insecure-api-key.secret", "realtime"]
    with talking(locked, subprotocols=offered, origin=FOREIGN) as talk:
        assert talk.socket.subprotocol == "realtime"

    assert refusal(locked) == (401, "invalid_api_key")
    assert refusal(locked, subprotocols=["realtime", "openai-insecure-api-key.x"])[0] == 401
    assert refusal(locked, subprotocols=offered[:1])[0] == 400
    locked.find_in_log("route=/v1/realtime .*status=400")
    assert "secret" not in locked.log


def test_without_keys_other_pages_are_refused(router):
    assert refusal(router, origin=FOREIGN) == (403, "origin_not_allowed")
    with talking(router, origin=router.address):
        pass


def test_a_wrong_model_or_a_plain_request_gets_a_status(router):
    assert refusal(router, "nothing") == (404, "model_not_found")
    reply = get(router, REALTIME)
    assert reply.status == 400 and "Upgrade" in reply.error["message"]


def test_a_quiet_session_is_pinged(locked):
    opcodes = []

    class Watchful(ClientConnection):
        def process_event(self, event):
            opcodes.append(getattr(event, "opcode", None))
            super().process_event(event)

    with talking(locked, additional_headers=KEY, create_connection=Watchful):
        wait_until(lambda: opcodes.count(Opcode.PING) >= 3)


def test_sessions_are_counted_and_idle_ones_closed_but_not_busy_ones(small):
    with talking(small) as busy:
        busy.send("response.create", response={"seed": RAMBLING, "output_modalities": TEXT})
        with talking(small) as idle:
            assert refusal(small) == (429, "overloaded")
            assert idle.expect("error")["error"]["code"] == "session_expired"
            assert close_code(idle) == 1000
        wait_until(lambda: count_sessions(small) == 1)
        busy.send("response.cancel")
        assert busy.until("response.done")[-1]["response"]["status"] == "cancelled"


def count_sessions(router):
    return metric(get(router, "/metrics").body.decode(), "tokenwire_realtime_sessions")


def test_a_large_event_is_refused_and_one_that_no_append_needs_closes_the_session(talk):
    talk.send("conversation.item.create", item=message("x" * 2**20))
    assert talk.expect("error")["error"]["code"] == "request_too_large"
    with suppress(ConnectionClosed):
        talk.send("input_audio_buffer.append", audio="A" * (22 << 20))
    with pytest.raises(ConnectionClosed):
        talk.receive()


def test_a_client_that_does_not_read_is_dropped_with_its_work(router, writer):
    url = urlsplit(router.address)
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((url.hostname, url.port))
    with talking(router, sock=connection, max_queue=1, close_timeout=0) as talk:
        talk.add(message("x" * 900_000, id="long"))
        rambling = {"seed": RAMBLING, "output_modalities": TEXT, "input": []}
        talk.send("response.create", response=rambling)
        wait_until(lambda: engine_load(writer))
        with suppress(ConnectionClosed):
            for _ in range(40):
                talk.send("conversation.item.retrieve", item_id="long")
        router.find_in_log("route=/v1/realtime .*code=slow_client")
        wait_until(lambda: not engine_load(writer), timeout_s=20)


@pytest.mark.slow
def test_a_draining_router_lets_a_response_end_and_then_asks_for_a_reconnect(cluster, writer):
    locked = cluster.router([writer], "--api-key", "secret", "--heartbeat-interval", 0.05)
    with (
        talking(locked, additional_headers=KEY) as idle,
        talking(locked, additional_headers=KEY) as busy,
    ):
        response = {"seed": RAMBLING, "output_modalities": TEXT, "max_output_tokens": 150}
        busy.send("response.create", response=response)
        events = busy.until("response.output_text.delta")
        locked.signal(signal.SIGTERM)
        assert close_code(idle) == 1012
        events += busy.until("response.done")
        assert "".join(deltas(events, "output_text")).count("on.") == 25
        assert close_code(busy) == 1012
    assert locked.process.wait(30) == 0
    assert "Traceback" not in locked.log
