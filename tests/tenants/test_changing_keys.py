import itertools
import json
import os
import pty
import queue
import signal
import subprocess

import grpc
import pytest
from websockets.exceptions import ConnectionClosed

from tests.fleet.streams import TOKENS
from tests.support.clients import (
    CHAT,
    TIMEOUT_S,
    call,
    chat_body,
    engine_load,
    get,
    grpc_address,
    open_request,
    read_events,
    worker_stub,
)
from tests.support.processes import Router, program, text_model_folder, wait_until
from tests.support.realtime import message, of_type, speech_stub, talking
from tests.support.tenants import as_tenant, key_lines, key_of, tenant_flags
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow

LONG_CHAT = chat_body(stream=True, seed=1)


class Secret:
    """A folder that changes as a mounted Kubernetes Secret does, by swapping a link."""

    def __init__(self, folder):
        self.path = folder / "keys"
        self.path.symlink_to("..data/keys")
        self._versions = (folder / f"..{n}" for n in itertools.count())

    def write(self, text):
        version = next(self._versions)
        version.mkdir()
        if text is not None:
            (version / "keys").write_text(text)
        version.with_name("..new").symlink_to(version.name)
        version.with_name("..new").replace(version.with_name("..data"))


@pytest.fixture(scope="module")
def secret(module_cluster):
    secret = Secret(module_cluster.folder)
    secret.write(key_lines("first"))
    return secret


@pytest.fixture(scope="module")
def router(module_cluster, writer, secret):
    router = module_cluster.router([writer], "--api-key-file", secret.path, "--grpc-port", 0)
    yield router
    assert "Traceback" not in router.log and "sk-secret" not in router.log, router.log


def is_let_in(router, tenant):
    return get(router, "/v1/models", as_tenant(tenant)).status == 200


@pytest.fixture
def change(router, secret):
    """Writes the key file, and waits until the router has read it."""

    def change(text, outcome="Read the key file"):
        count = router.log.count(outcome)
        secret.write(text)
        wait_until(lambda: router.log.count(outcome) > count, what=outcome)

    return change


def test_a_swapped_secret_is_read_and_a_bad_one_keeps_the_old_keys(router, change):
    change(key_lines("alice"))
    assert is_let_in(router, "alice") and not is_let_in(router, "first")
    for text, cause in [(key_lines("bob") + "a b c", "line 2"), ("", "no key"), (None, "No such")]:
        change(text, "Keeping the old keys")
        router.find_in_log(f"ERROR .* Keeping the old keys.*{cause}")
        assert is_let_in(router, "alice") and not is_let_in(router, "bob")
    change(key_lines("bob"))
    assert is_let_in(router, "bob") and not is_let_in(router, "alice")


def test_all_that_a_revoked_key_has_open_ends_and_nothing_else(cluster, router, writer, change):
    change(key_lines("leaver", "stayer"))
    leaver = as_tenant("leaver")
    metadata = tuple(leaver.items())
    with (
        open_request(router, CHAT, LONG_CHAT, as_tenant("stayer")) as kept,
        open_request(router, CHAT, LONG_CHAT, leaver) as streamed,
        open_request(router, CHAT, chat_body(seed=1), leaver) as whole,
        talking(router, additional_headers=leaver) as idle,
        talking(router, additional_headers=leaver) as busy,
        worker_stub(grpc_address(router)) as worker,
        speech_stub(router) as speech,
    ):
        busy.update(seed=1, output_modalities=["text"])
        busy.add(message("Hello."))
        busy.send("response.create")
        nothing = queue.SimpleQueue()
        cluster.callback(nothing.put, None)
        unspoken = speech.Speak(iter(nothing.get, None), TIMEOUT_S, metadata)
        request = pb.GenerateRequest(prompt_ids=[1], sampling={"seed": 1})
        generating = worker.Generate(request, TIMEOUT_S, metadata)
        wait_until(lambda: engine_load(writer) == 5)

        change(key_lines("stayer"))

        assert list(read_events(streamed.getresponse()))[-1]["error"]["code"] == "invalid_api_key"
        assert whole.getresponse().status == 401
        for talk in (idle, busy):
            events = []
            with pytest.raises(ConnectionClosed) as closing:
                events.extend(iter(talk.receive, None))
            assert [e["error"]["code"] for e in of_type(events, "error")] == ["invalid_api_key"]
            assert closing.value.rcvd.code == 1008
        for rpc in (generating, unspoken):
            with pytest.raises(grpc.RpcError, match="revoked"):
                list(rpc)
            assert rpc.code() is grpc.StatusCode.UNAUTHENTICATED
        wait_until(lambda: engine_load(writer) == 1)
        assert kept.getresponse().status == 200


def test_a_session_goes_on_under_its_keys_new_tenant(router, change):
    change(f"{key_of('mover')} before")
    with talking(router, additional_headers=as_tenant("mover")) as talk:
        change(f"{key_of('mover')} after")
        talk.add(message("Hello."))
        done = talk.respond(output_modalities=["text"], max_output_tokens=1)[-1]
    router.find_in_log(f"id={done['response']['id']} .* tenant=after .*outcome=ok")

    change(key_lines("default"))
    series = get(router, "/metrics", as_tenant("default")).body.decode()
    assert 'tenant="after"' in series and 'tenant="before"' not in series


def test_sighup_makes_serve_read_its_keys_and_ends_no_stream(cluster):
    script = cluster.folder / "replay.json"
    script.write_text(json.dumps({"sequences": [TOKENS], "step_s": 0.005}))
    flags = ["--model", text_model_folder(), "--engine", "replay", "--port", 0]
    command = [program("tokenwire"), "serve", *flags, *tenant_flags(cluster, "alice")]
    serve = cluster.start(command, Router, {"TOKENWIRE_REPLAY": str(script)}).wait_ready()
    body = chat_body(model=str(text_model_folder()), stream=True)
    with open_request(serve, CHAT, body, as_tenant("alice")) as connection:
        events = read_events(connection.getresponse())
        serve.signal(signal.SIGHUP)
        serve.find_in_log("Read the key file; keys: 1")
        assert list(events)[-1] == "[DONE]"

    (cluster.folder / "keys").write_text("sk-1  # laptop\n")
    serve.signal(signal.SIGHUP)
    wait_until(lambda: not is_let_in(serve, "alice"))
    assert call(serve, CHAT, body | {"max_tokens": 1}, {"X-Api-Key": "sk-1"}).status == 200
    serve.find_in_log("tenant=default .*outcome=ok")


def test_sighup_ends_a_router_only_when_its_terminal_has_closed(cluster):
    ours, theirs = pty.openpty()
    command = [program("tokenwire-router"), "--worker", "127.0.0.1:1", "--port", "0"]
    router = subprocess.Popen(command, stdout=theirs, stderr=theirs)
    cluster.callback(router.wait)
    cluster.callback(router.kill)
    os.close(theirs)
    with os.fdopen(ours) as terminal:
        next(line for line in terminal if "Listening on" in line)
        router.send_signal(signal.SIGHUP)
        next(line for line in terminal if "no key file" in line)
    router.send_signal(signal.SIGHUP)
    assert router.wait(TIMEOUT_S) == 0
