import secrets

import grpc
import pytest

from tests.fleet.streams import TOKENS
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    call,
    chat_body,
    grpc_address,
    open_request,
    read_events,
    worker_stub,
)
from tests.support.processes import START_TIMEOUT_S, free_port, text_model_folder, wait_until
from tests.support.realtime import message, speak_requests, speech_stub, talking
from tests.support.speech import REFERENCE_VOICE, SPEECH, VOICES, speech_body
from tests.support.tenants import as_tenant, tenant_flags
from tests.tenants.salt_worker import salt_of, salt_worker
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow

BODIES = {
    CHAT: chat_body(),
    MESSAGES: chat_body(),
    COMPLETIONS: {"model": "replay", "prompt": "Hello"},
    RESPONSES: {"model": "replay", "input": "Hello"},
}


def post(router, tenant, path, body):
    reply = call(router, path, body, as_tenant(tenant))
    assert reply.status == 200, reply.body
    return reply.headers["X-Request-Id"]


def generate(router, tenant, salt=""):
    request = pb.GenerateRequest(
        model="replay",
        prompt_ids=[1],
        max_tokens=1,
        cache_salt=salt,
        request_id=secrets.token_hex(),
    )
    with worker_stub(grpc_address(router)) as stub:
        list(stub.Generate(request, metadata=tuple(as_tenant(tenant).items())))
    return request.request_id


def test_each_tenant_has_one_salt_on_every_edge(router, writer, speaker):
    def salts(tenant):
        headers = as_tenant(tenant)
        call(router, VOICES, {"name": "salted", "global_codes": REFERENCE_VOICE}, headers)
        written = [post(router, tenant, p, body | {"max_tokens": 1}) for p, body in BODIES.items()]
        written.append(generate(router, tenant))
        with talking(router, "replay", additional_headers=headers) as talk:
            talk.add(message("Hello."))
            done = talk.respond(output_modalities=["text"], max_output_tokens=1)[-1]
            written.append(done["response"]["id"])
        spoken = [post(router, tenant, SPEECH, speech_body(voice="salted"))]
        with speech_stub(router) as stub:
            requests = iter(speak_requests("Hello.", voice="salted"))
            list(speaking := stub.Speak(requests, metadata=tuple(headers.items())))
            spoken.append(dict(speaking.initial_metadata())["x-request-id"])
        return {salt_of(writer, id_) for id_ in written} | {salt_of(speaker, id_) for id_ in spoken}

    [alices], [bobs] = salts("alice"), salts("bob")
    assert len({alices, bobs, ""}) == 3
    assert salts("default") == {""}


def test_a_clients_salt_divides_its_tenants_cache_and_opens_no_others(router, writer):
    def salt(tenant, given):
        body = chat_body(max_tokens=1, cache_salt=given)
        over_http = salt_of(writer, post(router, tenant, CHAT, body))
        assert over_http == salt_of(writer, generate(router, tenant, given))
        return over_http

    givens = ("", "red", "alice", "alice ", salt("alice", ""), "x" * 1024)
    salts = [salt(tenant, given) for tenant in ("alice", "bob", "default") for given in givens]
    assert len(set(salts)) == len(salts)


def test_nothing_salted_is_sent_to_a_worker_that_takes_no_salts(cluster):
    worker = salt_worker(cluster, "replay", text_model_folder(), [TOKENS[:3]], takes_salts=False)
    router = cluster.router([worker], *tenant_flags(cluster, "alice", "default"), "--grpc-port", 0)
    for tenant, salt in [("default", "red"), ("alice", "")]:
        reply = call(router, CHAT, chat_body(cache_salt=salt, stream=True), as_tenant(tenant))
        assert reply.status == 400 and "cannot keep" in reply.error["message"]
        with pytest.raises(grpc.RpcError, match="cannot keep"):
            generate(router, tenant, salt)
    assert salt_of(worker, post(router, "default", CHAT, chat_body())) == ""
    assert worker.log.count("has the salt") == 1


def test_a_salted_stream_does_not_move_to_a_later_worker_that_takes_no_salts(cluster):
    first = salt_worker(cluster, "replay", text_model_folder(), [TOKENS * 20], step_s=0.05)
    port, keys = free_port(), tenant_flags(cluster, "alice")
    router = cluster.router([first, f"127.0.0.1:{port}"], *keys, ready=False).wait_ready()
    with open_request(router, CHAT, chat_body(stream=True), as_tenant("alice")) as connection:
        events = read_events(connection.getresponse())
        later = salt_worker(
            cluster, "replay", text_model_folder(), [TOKENS], takes_salts=False, port=port
        )
        wait_until(lambda: router.num_workers == 2, START_TIMEOUT_S)
        first.kill()
        error = list(events)[-1]["error"]
    # The router ends it, as a worker written by someone else might not refuse it.
    assert error["code"] == "worker_lost" and "cannot keep" in error["message"]
    assert "has the salt" not in later.log and "Traceback" not in router.log
