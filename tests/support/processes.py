"""Starts real workers and routers on free loopback ports, and ends them."""

import json
import os
import queue
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START_TIMEOUT_S = 280


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    return Path(sys.executable).with_name(name)


def wait_until(condition, timeout_s=30, what="the condition"):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


@cache
def text_model_folder():
    """The text model's config and tokenizer. Starting from a folder asks nothing of the hub."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(TEXT_MODEL, allow_patterns=["*.json"]))


def long_context_model(cluster):
    """The same, but with room for two million tokens."""
    folder = cluster.folder / "long-context"
    shutil.copytree(text_model_folder(), folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2**21}))
    return folder


class Service:
    """A process that prints `Listening on ADDRESS` once it does."""

    def __init__(self, command, env=None):
        self._lines = []
        self._addresses = queue.Queue()
        self._address = None
        self.process = subprocess.Popen(
            [str(part) for part in command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=os.environ | (env or {}),
            start_new_session=True,
        )
        threading.Thread(target=self._read_output, daemon=True).start()

    def _read_output(self):
        with self.process.stdout as output:
            for line in output:
                self._lines.append(line)
                if match := re.match(r'(?:{.*"message": ")?Listening on ([^\s"]+)', line):
                    self._addresses.put(match[1])
        self._addresses.put("")

    @property
    def log(self):
        return "".join(self._lines)

    @property
    def address(self):
        """`host:port` of a worker, or the base URL of a router. Waits until it listens."""
        if self._address is None:
            self._address = self._addresses.get(timeout=START_TIMEOUT_S)
        assert self._address, f"the process ended before it listened:\n{self.log}"
        return self._address

    def find_in_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), what=f"{pattern} in the log")

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        """Ends the process and its children, which share the process group that it leads."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Router(Service):
    def status(self, path):
        try:
            with urllib.request.urlopen(self.address + path, timeout=10) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    @property
    def num_workers(self):
        """How many have joined so far."""
        return self.address and len(re.findall(r"Worker \S+ serves", self.log))

    def wait_ready(self):
        wait_until(lambda: self.status("/ready") == 200, START_TIMEOUT_S, "a ready router")
        return self


class Cluster(ExitStack):
    """Owns the processes and files of one test or fixture."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def start(self, command, kind=Service, env=None):
        service = kind(command, env)
        self.callback(service.kill)
        return service

    def worker(self, model, *flags, port=0, python=sys.executable, env=None, launcher=None):
        """`launcher` is a script that starts the worker in its own way."""
        start = [launcher] if launcher else ["-m", "tokenwire_worker"]
        command = [python, *start, "--model", model, "--port", port, *flags]
        return self.start(command, env=env)

    def replay_worker(
        self, sequences, *flags, model=None, name="replay", port=0, launcher=None, **timing
    ):
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as script:
            json.dump({"sequences": sequences, **timing}, script)
        replay = ["--engine", "replay", "--replay", script.name, "--served-name", name]
        return self.worker(
            model or text_model_folder(), *replay, *flags, port=port, launcher=launcher
        )

    def router(self, workers, *flags, ready=True, env=None):
        """`workers` holds services or addresses. Voices are kept in this cluster's folder."""
        command = [program("tokenwire-router"), "--port", 0, *flags]
        for worker in workers:
            command += ["--worker", getattr(worker, "address", worker)]
        env = {"TOKENWIRE_VOICES_DIR": str(self.folder / "voices")} | (env or {})
        router = self.start(command, Router, env)
        if ready:
            wait_until(lambda: router.num_workers == len(workers), START_TIMEOUT_S, "the workers")
        return router
