import http.client
import json
import signal
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest
import trustme

from tests.limits.support import MB, completion, connect, read_reply, send_head
from tests.support.clients import TIMEOUT_S
from tests.support.processes import wait_until

AUTHORITY = trustme.CA()


def start_router(cluster, worker):
    certificate, folder = AUTHORITY.issue_cert("127.0.0.1"), cluster.folder
    certificate.cert_chain_pems[0].write_to_path(folder / "crt")
    certificate.private_key_pem.write_to_path(folder / "key")
    flags = ["--tls-cert", folder / "crt", "--tls-key", folder / "key", "--batch-size", 1]
    return cluster.router([worker], *flags)


@pytest.fixture(scope="module")
def router(module_cluster, worker):
    return start_router(module_cluster, worker)


def post(router, body, *headers, version=ssl.TLSVersion.TLSv1_3):
    """Gives a connection that takes in little until it is read."""
    context = ssl.create_default_context()
    context.maximum_version = version
    AUTHORITY.configure_trust(context)
    plain = socket.socket()
    plain.settimeout(TIMEOUT_S)
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
    plain.connect(("127.0.0.1", urlsplit(router.address).port))
    connection = context.wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False)
    data = json.dumps(body).encode()
    send_head(connection, f"Content-Length: {len(data)}", *headers).sendall(data)
    return connection


def echo_of_megabytes(count):
    return completion(prompt=" word" * 20_000, n=10 * count, echo=True)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_large_request_and_reply_arrive_whole_and_the_close_is_clean(router, version):
    body = echo_of_megabytes(8) | {"user": "x" * 3 * MB}
    with post(router, body, "Connection: close", version=version) as connection:
        assert len(read_reply(connection).json()["choices"]) == 80
        assert connection.recv(1) == b""


def test_a_client_that_speaks_no_tls_is_dropped_quietly(router):
    with send_head(connect(router)) as connection:
        assert not connection.recv(100).startswith(b"HTTP")
    assert "Traceback" not in router.log


def test_the_limit_on_unread_output_holds(router, worker):
    num_cancelled = worker.log.count("outcome=cancelled")
    with post(router, completion(stream=True, max_tokens=1_000_000)) as connection:
        wait_until(lambda: worker.log.count("outcome=cancelled") > num_cancelled)
        reply = read_reply(connection)
    assert reply.events[-1]["error"]["code"] == "slow_client"


@pytest.mark.slow
def test_a_draining_router_waits_until_a_slow_client_has_all(cluster, worker):
    router = start_router(cluster, worker)
    with post(router, echo_of_megabytes(8)) as connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        body = response.read(1000)
        router.signal(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            router.process.wait(2.5)
        body += response.read()
    assert len(json.loads(body)["choices"]) == 80
    assert router.process.wait(30) == 0 and "Traceback" not in router.log
