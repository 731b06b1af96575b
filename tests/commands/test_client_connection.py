"""The client commands name the real cause when something stands between them and a router."""

import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from httpx2 import URL

from tests.commands.test_client import assert_fails_in_one_line, tokenwire
from tests.support.processes import free_port
from tokenwire_router.commands.connection import find_proxy


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def authority(module_cluster):
    authority, folder = trustme.CA(), module_cluster.folder
    authority.cert_pem.write_to_path(folder / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "tls")
    return folder / "authority.pem"


@pytest.fixture(scope="module")
def tls_url(module_cluster, authority):
    tls = ["--tls-cert", authority.with_name("tls"), "--tls-key", authority.with_name("tls")]
    return module_cluster.router([f"127.0.0.1:{free_port()}"], *tls, ready=False).address


@contextmanager
def serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def refusing_proxy():
    """Answers 501 to everything."""
    with serving(BaseHTTPRequestHandler) as address:
        yield address


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_dead_or_refusing_proxy_is_named_without_its_password(scheme, refusing_proxy):
    for proxy, cause in [(f"127.0.0.1:{free_port()}", b"refused"), (refusing_proxy, b"501")]:
        env = {f"{scheme}_proxy": f"http://me:secret@{proxy}"}
        result = tokenwire("status", "--url", f"{scheme}://router.invalid", env=env)
        assert_fails_in_one_line(result, f"through the proxy {proxy}, which {scheme}_proxy names")
        assert cause in result.stderr and b"secret" not in result.stderr


def test_a_request_to_loopback_passes_by_the_proxy(refusing_proxy):
    env = dict.fromkeys(["http_proxy", "all_proxy"], f"http://{refusing_proxy}")
    result = tokenwire("status", "--url", f"127.0.0.1:{free_port()}", env=env)
    assert_fails_in_one_line(result, "Start one")


def test_only_other_machines_that_no_proxy_does_not_name_get_the_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", "direct.invalid")
    for host in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0", "[::]", "direct.invalid"):
        assert find_proxy(URL(f"http://{host}:8000")) is None
    assert find_proxy(URL("http://router.invalid:8000")).url == "http://proxy.invalid:3128"


def test_a_redirect_is_named_and_not_followed():
    seen = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with serving(Redirecting) as address:
        result = tokenwire("status", "--url", address, "--api-key", "secret")
    assert_fails_in_one_line(result, "redirects to /elsewhere")
    assert seen == [("/v1/workers", "Bearer secret")]


def test_an_untrusted_certificate_is_named_and_the_advice_works(tls_url, authority):
    assert_fails_in_one_line(tokenwire("status", "--url", tls_url), "is not trusted")
    result = tokenwire("voices", "--url", tls_url, env={"SSL_CERT_FILE": str(authority)})
    assert b"alloy" in result.stdout


def test_the_wrong_scheme_is_named(tls_url, refusing_proxy):
    plain = tls_url.replace("https", "http")
    assert_fails_in_one_line(tokenwire("status", "--url", plain), "use https://")
    result = tokenwire("status", "--url", f"https://{refusing_proxy}")
    assert_fails_in_one_line(result, "use http://")
