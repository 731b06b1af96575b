import os
import subprocess

import pytest

from tests.support.clients import get
from tests.support.processes import program

ROUTER = "tokenwire-router --worker 127.0.0.1:1 --port 0"
WORKER = "tokenwire-worker --model ./no/such/model --port 0"
WIDE = "--host 127.1"  # not loopback by its spelling, yet it binds to nothing else


@pytest.mark.parametrize(
    ("command", "env", "words"),
    [
        (ROUTER, {"TOKENWIRE_API_KEY": ""}, "TOKENWIRE_API_KEY is set, but empty"),
        (f"{ROUTER} --no-auth", {"TOKENWIRE_API_KEY": " ,\n"}, "TOKENWIRE_API_KEY is set"),
        ("tokenwire serve --model none", {"TOKENWIRE_API_KEY_FILE": ""}, "_KEY_FILE is set"),
        (f"{ROUTER} --api-key=", {}, "not empty"),
        (ROUTER, {"TOKENWIRE_LINK_TOKEN": ""}, "TOKENWIRE_LINK_TOKEN is set"),
        (WORKER, {"TOKENWIRE_LINK_TOKEN": ""}, "TOKENWIRE_LINK_TOKEN is set"),
        (f"{ROUTER} {WIDE} --link-token secret", {}, "--api-key-file, or pass --no-auth"),
        (f"tokenwire serve --model none {WIDE}", {}, "--api-key-file, or pass --no-auth"),
        (f"{WORKER} {WIDE}", {}, "--link-ca, or pass --no-auth"),
        (f"{WORKER} {WIDE} --no-auth", {}, "is not a folder"),  # so it passed the check
        (f"{WORKER} {WIDE} --link-token secret", {}, "is not a folder"),
    ],
)
def test_a_server_that_would_be_open_does_not_start(command, env, words):
    name, *flags = command.split()
    env = os.environ | {"HF_HUB_OFFLINE": "1"} | env
    result = subprocess.run(
        [program(name), *flags], env=env, capture_output=True, text=True, timeout=60
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and words in line


@pytest.fixture(scope="module")
def keyless(module_cluster):
    flags = [*WIDE.split(), "--no-auth", "--cors-origin", "https://App.example:8443"]
    return module_cluster.router([module_cluster.replay_worker([[1]])], *flags)


@pytest.mark.slow
@pytest.mark.parametrize(
    "host",
    [
        *(
            "127.0.0.1:8000",
            "192.0.2.7",
            "[::1]:8000",
            "[::ffff:192.0.2.7]",
            "LOCALHOST.",
            "router",
        ),
        *("a.localhost", "mac.local:80", "host.docker.internal", "router.team.svc", "app.example"),
        "router.team.svc.cluster.local.",
    ],
)
def test_a_keyless_router_answers_to_private_names(keyless, host):
    assert get(keyless, "/v1/models", {"Host": host}).status == 200


@pytest.mark.slow
@pytest.mark.parametrize(
    "host", ["page.invalid", "page.invalid.:80", "a.local.invalid", "127.0.0.1.invalid", "a.xlocal"]
)
def test_a_keyless_router_answers_only_probes_under_a_public_name(keyless, host):
    for path in ("/v1/audio/voices/me", "/v1/realtime", "/metrics", "/"):
        reply = get(keyless, path, {"Host": host})
        assert (reply.status, reply.error["code"]) == (403, "host_not_allowed")
    assert get(keyless, "/health", {"Host": host}).status == 200
    assert get(keyless, "/ready", {"Host": host}).status == 200


@pytest.mark.slow
def test_keys_hold_with_no_auth_and_under_any_name(cluster):
    router = cluster.router(["127.0.0.1:1"], "--api-key", "sk-1", "--no-auth", ready=False)
    assert get(router, "/v1/models").status == 401
    assert get(router, "/v1/models", {"Host": "api.invalid", "X-Api-Key": "sk-1"}).status == 200
