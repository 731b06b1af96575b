"""What the log and the metrics say of who asked."""

import re

import grpc
import pytest

from tests.support.clients import CHAT, call, chat_body, get, grpc_address, metric, worker_stub
from tests.support.realtime import message, talking
from tests.support.tenants import as_tenant, key_of
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow


def logged(router, request_id):
    line = router.find_in_log(rf"request id={request_id} (.*)\n")[1]
    return dict(re.findall(r"(\w+)=(\S+)", line))


def test_every_edge_logs_the_tenant_however_the_key_came(router):
    body = chat_body(max_tokens=1)
    replies = [
        call(router, CHAT, body, headers)
        for headers in (as_tenant("bob"), {"X-Api-Key": key_of("bob")})
    ]
    ids = [reply.headers["X-Request-Id"] for reply in replies]
    subprotocols = ["realtime", f"openai-insecure-api-key.{key_of('bob')}"]
    with talking(router, "replay", subprotocols=subprotocols) as talk:
        talk.add(message("Hello."))
        done = talk.respond(output_modalities=["text"], max_output_tokens=1)[-1]
        ids += [done["response"]["id"], talk.socket.response.headers["X-Request-Id"]]
    with worker_stub(grpc_address(router)) as stub:
        request = pb.GenerateRequest(model="replay", prompt_ids=[1], max_tokens=1, request_id="rpc")
        list(stub.Generate(request, metadata=tuple(as_tenant("bob").items())))
    assert [logged(router, id_)["tenant"] for id_ in [*ids, "rpc"]] == ["bob"] * 5


def test_requests_and_tokens_are_counted_for_each_tenant(router):
    def counts(tenant):
        text = get(router, "/metrics", as_tenant("default")).body.decode()
        assert "sk-secret" not in text and 'tenant=""' not in text
        return [
            metric(text, "tokenwire_tenant_requests_total", tenant=tenant, outcome="ok"),
            metric(text, "tokenwire_tenant_requests_total", tenant=tenant, outcome="refused"),
            metric(text, "tokenwire_tenant_tokens_total", tenant=tenant, kind="prompt"),
            metric(text, "tokenwire_tenant_tokens_total", tenant=tenant, kind="output"),
        ]

    alices, bobs = counts("alice"), counts("bob")
    usage = call(router, CHAT, chat_body(max_tokens=2), as_tenant("alice")).json()["usage"]
    call(router, CHAT, chat_body(model="none"), as_tenant("alice"))
    call(router, CHAT, chat_body(), as_tenant("nobody"))
    added = [after - before for after, before in zip(counts("alice"), alices, strict=True)]
    assert added == [1, 1, usage["prompt_tokens"], 2] and counts("bob") == bobs


def test_only_the_default_tenant_sees_the_names_of_others(router):
    def tenants_seen_by(tenant):
        text = get(router, "/metrics", as_tenant(tenant)).body.decode()
        assert metric(text, "tokenwire_requests_total")
        return set(re.findall(r'tenant="(.*?)"', text))

    for tenant in ("alice", "bob"):
        call(router, CHAT, chat_body(max_tokens=1), as_tenant(tenant))
    assert tenants_seen_by("alice") == {"alice"}
    assert tenants_seen_by("default") >= {"alice", "bob"}


def test_a_refusal_is_logged_with_its_param_path_and_peer(router):
    def line(path, body, tenant="alice"):
        return logged(router, call(router, path, body, as_tenant(tenant)).headers["X-Request-Id"])

    bad = line(CHAT, chat_body(temperature=-1))
    assert (bad["param"], bad["path"], bad["peer"]) == ("temperature", CHAT, "127.0.0.1")
    assert line(f"/chat/completions?key={key_of('alice')}", {})["path"] == "/chat/completions"
    assert len(line("/" + "x" * 4000, {})["path"]) == 200
    stranger = line(CHAT, chat_body(), "nobody")
    assert (stranger["status"], stranger["peer"]) == ("401", "127.0.0.1")
    assert "tenant" not in stranger and "peer" not in line(CHAT, chat_body(max_tokens=1))

    with worker_stub(grpc_address(router)) as stub, pytest.raises(grpc.RpcError):
        request = pb.GenerateRequest(model="none", request_id="refused")
        list(stub.Generate(request, metadata=tuple(as_tenant("bob").items())))
    assert "127.0.0.1" in logged(router, "refused")["peer"]
    with worker_stub(grpc_address(router)) as stub, pytest.raises(grpc.RpcError):
        list(stub.Generate(request, metadata=tuple(as_tenant("nobody").items())))
    router.find_in_log(r"Refused a gRPC call from \S*127.0.0.1\S* its key is missing or wrong")
