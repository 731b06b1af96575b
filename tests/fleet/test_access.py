import json
import re
import socket
import ssl
import urllib.request
from urllib.parse import urlsplit

import grpc
import pytest
import trustme

from tests.fleet.streams import TEXT, TOKENS, Stream
from tests.support.clients import CHAT, call, chat_body, get, worker_stub
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.v1.worker_pb2_grpc import WorkerStub

APP = "https://app.example"


@pytest.fixture(scope="module")
def worker(module_cluster):
    return module_cluster.replay_worker([TOKENS], step_s=0)


@pytest.fixture(scope="module")
def keyed(module_cluster, worker):
    key_file = module_cluster.folder / "keys"
    key_file.write_bytes("# ours\r\nfile-key \r\n\r\n".encode("utf-16"))
    flags = ["--api-key-file", key_file, "--cors-origin", APP + "/"]
    return module_cluster.router([worker], *flags, env={"TOKENWIRE_API_KEY": "key-one, key-two\n"})


@pytest.fixture(scope="module")
def keyless(module_cluster, worker):
    return module_cluster.router([worker])


@pytest.mark.parametrize("authorization", ["Bearer key-one", "bearer key-two", "Bearer file-key"])
def test_each_key_opens_the_api(keyed, authorization):
    assert call(keyed, CHAT, chat_body(), {"Authorization": authorization}).status == 200


@pytest.mark.parametrize("authorization", ["", "Bearer ", "Bearer key", "key-one", "Bearer é"])
@pytest.mark.parametrize(
    "path", ["/v1/models", "/v1/workers", "/metrics", "/v1/audio/voices", "/x"]
)
def test_without_a_key_nothing_is_told(keyed, path, authorization):
    reply = get(keyed, path, {"Authorization": authorization})
    assert (reply.status, reply.error["code"]) == (401, "invalid_api_key")
    assert reply.headers["X-Request-Id"] or path in ("/v1/workers", "/metrics")


def test_probes_need_no_key(keyed):
    assert (get(keyed, "/health").status, get(keyed, "/ready").status) == (200, 200)


def test_cors_is_for_listed_origins_only(keyed, keyless):
    def allowed_origin(router, origin, method):
        headers = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
        if method == "POST":
            headers["Authorization"] = "Bearer key-one"
        reply = call(router, CHAT, chat_body(stream=True), headers, method)
        return reply.status < 300 and reply.headers["Access-Control-Allow-Origin"]

    for method in ("OPTIONS", "POST"):
        assert allowed_origin(keyed, APP, method) == APP
        assert not allowed_origin(keyed, "https://other.example", method)
        assert not allowed_origin(keyless, APP, method)


def test_a_page_from_elsewhere_cannot_use_a_keyless_router(keyless):
    def status(origin, **headers):
        return call(keyless, CHAT, chat_body(), {"Origin": origin, **headers}).status

    port = urlsplit(keyless.address).port
    assert status(keyless.address) == 200
    assert status(f"http://localhost:{port}", Host=f"localhost:{port}") == 200
    assert (
        status(APP) == status("null") == status("http://127.0.0.1:1") == status("http://[") == 403
    )
    assert status(f"http://rebound.example:{port}", Host=f"rebound.example:{port}") == 403
    # Fetching a built-in voice creates it, and an image's request has no Origin.
    assert get(keyless, "/v1/audio/voices/alloy", {"Sec-Fetch-Site": "cross-site"}).status == 403


def test_logs_hold_no_prompt_or_key_and_no_line_can_be_forged(keyed, worker):
    key = {"Authorization": "Bearer key-one"}
    messages = [{"role": "user", "content": "a private prompt"}]
    call(keyed, CHAT, chat_body(messages=messages), key)
    call(keyed, CHAT, chat_body(model="x\nforged"), key)
    get(keyed, "/%0Anew%20line", key)
    reply = call(keyed, CHAT, chat_body(), key | {"X-Request-Id": "a outcome=forged"})
    url = urlsplit(keyed.address)
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nAuthorization: Bearer key-one\x01\r\n\r\n")
        assert b" 400 " in connection.recv(1000)
    with worker_stub(worker.address) as stub:
        list(stub.Generate(pb.GenerateRequest(prompt_ids=[1], request_id="x\nnew line")))
    call(keyed, CHAT, chat_body(), key | {"X-Request-Id": "the-last"})

    assert re.fullmatch(r"[0-9a-f]{24}", reply.headers["X-Request-Id"])
    for service in (keyed, worker):
        service.find_in_log("the-last")
        assert not re.search("private|key-one|forged|\nnew line", service.log)


@pytest.fixture(scope="module")
def pki(module_cluster):
    """Gives flags for a certificate, signed by our authority or by a stranger's."""
    authority = trustme.CA()
    ca_path = module_cluster.folder / "ca.pem"
    authority.cert_pem.write_to_path(ca_path)

    def flags(prefix, name, signer=authority):
        certificate = signer.issue_cert(name)
        stem = module_cluster.folder / f"{name}-{id(certificate)}"
        certificate.cert_chain_pems[0].write_to_path(f"{stem}.crt")
        certificate.private_key_pem.write_to_path(f"{stem}.key")
        return [f"{prefix}-cert", f"{stem}.crt", f"{prefix}-key", f"{stem}.key"]

    return ca_path, flags


def test_tls_for_clients_and_mutual_tls_to_workers(cluster, pki):
    ca_path, certificate = pki
    trust = ["--link-ca", ca_path]
    worker = cluster.replay_worker([TOKENS], *trust, *certificate("--link", "localhost"), step_s=0)
    by_name = worker.address.replace("127.0.0.1", "localhost")
    ours, foreign = certificate("--link", "router"), certificate("--link", "router", trustme.CA())
    intruders = [
        cluster.router([by_name], *flags, ready=False) for flags in (trust, [*trust, *foreign])
    ]
    public = ["--grpc-port", 0, *certificate("--tls", "127.0.0.1")]
    router = cluster.router([by_name], *trust, *ours, *public)

    request = urllib.request.Request(
        router.address + CHAT, json.dumps(chat_body(stream=True)).encode()
    )
    with urllib.request.urlopen(
        request, context=ssl.create_default_context(cafile=ca_path)
    ) as reply:
        assert router.address.startswith("https://") and reply.read().endswith(b"[DONE]\n\n")
    address = router.find_in_log(r"Serving gRPC on (\S+)")[1]
    with grpc.secure_channel(
        address, grpc.ssl_channel_credentials(ca_path.read_bytes())
    ) as channel:
        assert WorkerStub(channel).Describe(pb.DescribeRequest()).models[0].name == "replay"
    for intruder in intruders:
        intruder.find_in_log(f"{worker.address} is not in use")
        assert intruder.num_workers == 0


def test_a_shared_token_guards_the_worker(cluster):
    worker = cluster.replay_worker([TOKENS], "--link-token", "shared", step_s=0)
    stranger = cluster.router([worker], "--link-token", "guess", ready=False)
    router = cluster.router([worker], env={"TOKENWIRE_LINK_TOKEN": "shared\n"})
    assert Stream(router).read_all().text == TEXT
    stranger.find_in_log("The key is missing or wrong")
