"""Tenants on the routes that speak and listen."""

import http.client
import signal
import sys
from contextlib import ExitStack

import httpx2
import pytest
from websockets.exceptions import InvalidStatus

from tests.support.audio import ffmpeg
from tests.support.clients import CHAT, TIMEOUT_S, chat_body, open_request, read_events
from tests.support.microphone import (
    TRANSCRIPTION,
    append,
    listen_with,
    listening_script,
    spoken_turn,
)
from tests.support.processes import Router
from tests.support.realtime import message, speech_stub, talking
from tests.support.recordings import TRANSCRIPTIONS
from tests.support.speech import SPEECH, speech_body
from tests.support.tenants import as_tenant, key_lines, tenant_flags
from tests.support.whisper import END, whisper_folder
from tests.tenants.salt_worker import salt_of, salt_worker
from tokenwire_protos.v1 import speech_pb2 as pb
from tokenwire_router.context import mix_salt

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hearer(module_cluster):
    script = {"replies": listening_script()}
    return salt_worker(module_cluster, "whisper", whisper_folder(), [[END]], **script)


@pytest.fixture(scope="module")
def router(module_cluster, writer, speaker, hearer, voices_dir):
    flags = [*tenant_flags(module_cluster, "alice", "leaver"), "--voices-dir", voices_dir]
    flags += ["--grpc-port", 0, "--whitespace-after", 0.1]
    router = module_cluster.router([writer, speaker, hearer], *flags)
    yield router
    assert "Traceback" not in router.log, router.log


def open_transcription(router, tenant):
    wav = ffmpeg(spoken_turn(), "-f", "wav", input_flags=("-f", "s16le", "-ar", 24_000))
    form = httpx2.Request("POST", router.address, data={"stream": "true"}, files={"file": wav})
    headers = as_tenant(tenant) | {"Content-Type": form.headers["Content-Type"]}
    return open_request(router, TRANSCRIPTIONS, form.read(), headers)


def test_all_that_a_tenant_says_is_heard_under_its_salt(router, hearer):
    headers = as_tenant("alice")
    with open_transcription(router, "alice") as connection:
        assert list(read_events(connection.getresponse()))[-1] == "[DONE]"
    with talking(router, "replay", additional_headers=headers) as talk:
        listen_with(talk, transcription={}, turn_detection=None)
        append(talk, spoken_turn())
        talk.send("input_audio_buffer.commit")
        talk.until(f"{TRANSCRIPTION}.completed")
    with speech_stub(router) as stub:
        requests = [pb.ListenRequest(options={}), pb.ListenRequest(audio=spoken_turn())]
        assert list(stub.Listen(iter(requests), TIMEOUT_S, tuple(headers.items())))

    for route in (TRANSCRIPTIONS, "realtime:transcription", "grpc:Listen"):
        id_ = router.find_in_log(rf"id=(\S+) route={route} tenant=alice .*outcome=ok")[1]
        assert salt_of(hearer, id_) == mix_salt("alice", "")


def test_a_revoked_key_is_told_so_in_each_kind_of_stream(module_cluster, router, speaker, hearer):
    leaver, speech = as_tenant("leaver"), speech_body(voice="released", stream_format="sse")
    with ExitStack() as stack:
        for worker in (speaker, hearer):
            worker.signal(signal.SIGSTOP)
            stack.callback(worker.signal, signal.SIGCONT)
        requests = [
            open_request(router, SPEECH, speech, leaver),
            open_transcription(router, "leaver"),
            open_request(router, CHAT, chat_body(seed=1), leaver),
        ]
        responses = [stack.enter_context(request).getresponse() for request in requests]
        assert [response.status for response in responses] == [200] * 3

        (module_cluster.folder / "keys").write_text(key_lines("alice"))
        router.signal(signal.SIGHUP)

        for response in responses:
            try:
                body = response.read()
            except http.client.IncompleteRead as cut:
                body = cut.partial
            assert b'"code":"invalid_api_key"' in body


def test_a_tenant_that_has_every_session_shuts_out_no_other(cluster, writer):
    command = [sys.executable, "-m", "tests.realtime.router_with_small_limits", "--port", 0]
    command += ["--worker", writer.address, *tenant_flags(cluster, "alice", "bob")]
    router = cluster.start(command, Router).wait_ready()
    with ExitStack() as stack:

        def open_session(tenant):
            talk = stack.enter_context(
                talking(router, "replay", additional_headers=as_tenant(tenant))
            )
            talk.send(
                "response.create",
                response={"seed": 1, "output_modalities": ["text"], "input": [message("Hello.")]},
            )

        for tenant in ("alice", "alice", "bob"):
            open_session(tenant)
        for tenant in ("alice", "bob"):
            with pytest.raises(InvalidStatus, match="429"):
                open_session(tenant)
