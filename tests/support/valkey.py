"""A real Valkey on loopback, with a password, which writes nothing to disk."""

import shutil
from urllib.parse import quote

import pytest

from tests.support.processes import free_port

PASSWORD = "open/sesame@7"


def start_valkey(cluster, *flags, port=None):
    if not shutil.which("valkey-server"):
        pytest.skip("valkey-server is not installed")
    port = port or free_port()
    flags = ["--bind", "127.0.0.1", "--port", port, "--requirepass", PASSWORD, *flags]
    valkey = cluster.start(["valkey-server", "--save", "", "--dir", cluster.folder, *flags])
    valkey.find_in_log("Ready to accept connections")
    valkey.port, valkey.url = port, f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"
    return valkey
