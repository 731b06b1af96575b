"""`tokenwire serve`: a router, and a worker process of its own for each model."""

import asyncio
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from tokenwire_common.commands import StartupError
from tokenwire_common.hub import fetch_checkpoint
from tokenwire_common.logs import announce
from tokenwire_router.commands.server import RouterServer
from tokenwire_router.core.version import Task, Version
from tokenwire_router.fleet.discovery import Target
from tokenwire_router.runtime.settings import Settings

_EXIT_TIMEOUT_S = 10
_CODEC_GPU_SHARE = 0.1


class LocalWorker:
    """A worker that `tokenwire serve` runs as a child process."""

    def __init__(self, model: str, process: asyncio.subprocess.Process) -> None:
        self._model = model
        self._process = process
        self.target: Target | None = None  # where it listens, once it does
        self._relay = asyncio.create_task(self._read_output())

    @classmethod
    async def start(cls, model: str, flags: Sequence[str], token: str | None) -> Self:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TOKENWIRE_LINK_")}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "tokenwire_worker", "--model", model),
            *("--host", "127.0.0.1", "--port", "0", "--exit-with-stdin", *flags),
            env=environment | {"TOKENWIRE_LINK_TOKEN": token or ""},
            stdin=asyncio.subprocess.PIPE,  # closes when we end, however that happens
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,  # Ctrl-C comes to us alone, so that things end in order
        )
        return cls(model, process)

    def check_alive(self) -> None:
        if (status := self._process.returncode) is not None:
            raise StartupError(f"The worker for {self._model} ended with status {status}.")

    async def _read_output(self) -> None:
        """Reads the worker's address from its output, and copies the rest to standard error."""
        assert self._process.stdout
        while not self.target and (line := await self._process.stdout.readline()):
            if listening := re.search(rb"Listening on ([\d.]+:\d+)", line):  # as text or in JSON
                self.target = Target.parse(listening[1].decode())
            else:
                os.write(sys.stderr.fileno(), line)
        while data := await self._process.stdout.read(1 << 16):
            os.write(sys.stderr.fileno(), data)

    async def stop(self) -> None:
        """Asks the worker to exit by closing its standard input, and kills it if it does not."""
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_TIMEOUT_S)
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            await self._process.wait()


def share_of_gpu(models: Sequence[str], total: float, revision: str | None = None) -> float:
    """Gives each worker's share of GPU memory, after setting some aside for Spark-TTS codecs."""
    configs = ["config.json", "LLM/config.json"]
    folders = [fetch_checkpoint(model, configs, revision=revision) for model in models]
    num_codecs = sum((folder / "LLM").is_dir() for folder in folders)
    return max(total - num_codecs * _CODEC_GPU_SHARE, total / 2) / len(models)


async def run_locally(settings: Settings, models: Sequence[str], flags: Sequence[str]) -> None:
    """Runs a router and its workers until it is stopped, or a worker ends."""
    workers: list[LocalWorker] = []

    async def watch_until(condition: Callable[[], object], interval_s: float = 0.05) -> None:
        while not condition():
            for worker in workers:
                worker.check_alive()
            for connector in catalog.discovery.connectors.values():
                if connector.is_refused:
                    raise StartupError(f"A worker was {connector.problem}")
            await asyncio.sleep(interval_s)

    async def start_and_watch() -> None:
        catalog.expected += models
        # One at a time: vLLM sizes its cache by how the GPU's free memory changes as it loads.
        for model in models:
            workers.append(await LocalWorker.start(model, flags, settings.link.token))
            await watch_until(lambda: workers[-1].target)
        # All at once, so that the router is not ready until it has every model.
        for worker in workers:
            assert worker.target
            catalog.discovery.watch(worker.target)
        await watch_until(lambda: catalog.discovery.num_joined == len(workers))
        catalog.expected.clear()
        examples = "\n\n".join(_example(server.url, v, settings) for v in catalog.versions)
        announce(server.url, f"Try:\n\n{examples}\n\nCtrl-C stops it.")
        await watch_until(lambda: False, interval_s=1)

    try:
        async with RouterServer(settings) as server:
            catalog = server.router.catalog
            await server.run_until_stopped(start_and_watch())
    finally:
        await asyncio.gather(*(worker.stop() for worker in workers))


def _example(url: str, version: Version, settings: Settings) -> str:
    """Gives a curl command that tries a model."""
    model, task, profile = version.model, version.task, version.tokenizer.profile
    body: dict[str, object] = {"model": model.name}
    key = ' -H "Authorization: Bearer $KEY"' if settings.api_keys or settings.api_key_file else ""
    if task is Task.TRANSCRIBE:
        form = f"-F {shlex.quote(f'model={model.name}')} -F file=@recording.mp3"
        return f"  curl {url}{task.route}{key} {form}"
    if task is Task.SPEAK:
        command = f"curl {url}/v1/audio/speech -o hello.mp3"
        body |= {"input": "Hello there.", "voice": "alloy"}
    elif not profile.has_template or profile.marks.why_no_chat:
        command = f"curl -N {url}/v1/completions"
        body |= {"prompt": "Once upon a time", "max_tokens": 32, "stream": True}
    else:
        command = f"curl -N {url}/v1/chat/completions"
        body |= {"messages": [{"role": "user", "content": "Say hello."}], "stream": True}
    return f"  {command}{key} -d {shlex.quote(json.dumps(body))}"
