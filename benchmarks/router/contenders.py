"""Starts each router in front of a worker that replays the same tokens."""

import ctypes
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil

from tests.support.clients import CHAT, call, chat_body
from tests.support.processes import Cluster, free_port, wait_until

SMG_BIN = Path(__file__).parents[2] / ".venv-smg" / "bin"


@dataclass
class Contender:
    port: int
    pid: int

    def cpu_s(self) -> float:
        """User and system time of all its threads, far finer than the kernel's ticks."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)) == 0
        return time.clock_gettime(clock.value)

    def rss_bytes(self) -> int:
        return psutil.Process(self.pid).memory_info().rss


def start_tokenwire(cluster: Cluster, script: dict, *flags, model=None, checkout=None) -> Contender:
    """With a `checkout`, the router and the worker run the code in that folder."""
    packages = [path.parent for path in checkout.glob("*/tokenwire_*")] if checkout else []
    with patch.dict(os.environ, {"PYTHONPATH": ":".join(map(str, packages))} if checkout else {}):
        router = cluster.router([cluster.replay_worker(**script, model=model)], *flags)
    return Contender(urlsplit(router.address).port, router.process.pid)


def start_smg(
    cluster: Cluster, script: dict, threads: int, server: str, *flags, model
) -> Contender:
    script_path = cluster.folder / "script.json"
    script_path.write_text(json.dumps(script))
    worker_path = Path(__file__).with_name("smg_worker.py")
    worker = cluster.start([SMG_BIN / "python", "-P", worker_path, model, script_path, server])
    port = free_port()
    command = [SMG_BIN / "smg", "launch", "--host", "127.0.0.1", "--port", port]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    command += ["--worker-urls", f"grpc://{worker.address}", "--tokenizer-path", model]
    command += ["--policy", "round_robin", "--log-level", "warn"]
    command += ["--tokenizer-cache-enable-l0", "--tokenizer-cache-enable-l1"]
    command += ["--tool-call-parser", "qwen", *flags]
    smg = cluster.start(command, env={"TOKIO_WORKER_THREADS": str(threads)} if threads else {})

    def is_serving():
        assert smg.process.poll() is None, smg.log
        with suppress(ConnectionError):
            address = SimpleNamespace(address=f"http://127.0.0.1:{port}")
            headers = {"Content-Type": "application/json"}
            return call(address, CHAT, chat_body(stream=True), headers).status == 200

    wait_until(is_serving, 120, "SMG")
    return Contender(port, smg.process.pid)
