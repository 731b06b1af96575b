"""`make bench-screenshots`: what one more turn costs, of an agent's history of 20 screenshots.

The router's CPU time is compared with that of parsing the same JSON with msgspec and decoding its
base64 with the standard library. All the bytes that the worker is sent are counted on their way,
and compared with those of the one new image. A full run fails if either ratio exceeds its bound.
"""

import argparse
import asyncio
import base64
import json
import random
import sys
import time

import msgspec
from PIL import Image

from benchmarks.router.contenders import Contender
from tests.support.chat_models import TOOLS
from tests.support.clients import CHAT, call, chat_body, deltas_of
from tests.support.image_requests import ANSWER, screenshots, seeing_worker
from tests.support.processes import Cluster
from tests.support.vision import save

NUM_SCREENSHOTS = 20
PAUSE_S = 1.1  # between turns, in which an agent acts and the router may free its memory
MAX_CPU_RATIO = 2.0
MAX_BYTES_RATIO = 1.5


def screenshot(seed):
    """A PNG of 350 kB. Noise makes it that large with few tokens, so that 20 fit the context."""
    return save(Image.frombytes("RGB", (341, 341), random.Random(seed).randbytes(3 * 341 * 341)))


class CountingProxy:
    """Passes connections on to a worker, and counts the bytes that go to it."""

    def __init__(self, address):
        self.num_bytes = 0
        self._worker = address.rsplit(":", 1)

    async def serve(self, reader, writer):
        from_worker, to_worker = await asyncio.open_connection(*self._worker)
        await asyncio.gather(
            self._copy(reader, to_worker, is_counted=True),
            self._copy(from_worker, writer, is_counted=False),
            return_exceptions=True,
        )

    async def _copy(self, reader, writer, is_counted):
        try:
            while data := await reader.read(1 << 20):
                self.num_bytes += len(data) * is_counted
                writer.write(data)
        finally:
            writer.close()


def time_decoding(body):
    started_at = time.thread_time()
    for message in msgspec.json.decode(body)["messages"]:
        if message["role"] == "tool":
            base64.b64decode(message["content"][0]["image_url"]["url"].partition(",")[2])
    return time.thread_time() - started_at


def take_turns(cluster, address, proxy, num_turns, pause_s):
    """Gives the ratios of CPU time and of bytes. Each turn has one screenshot that is new."""
    router = cluster.router([address])
    process = Contender(0, router.process.pid)
    known = [screenshot(seed) for seed in range(NUM_SCREENSHOTS - 1)]

    def take_turn(new):
        history = chat_body(messages=screenshots([*known, new]), tools=TOOLS, stream=True)
        body = json.dumps(history).encode()
        assert "".join(deltas_of(call(router, CHAT, body).events)) == ANSWER
        decoding_s = time_decoding(body)
        time.sleep(pause_s)
        return decoding_s

    take_turn(known[0])
    new = [screenshot(NUM_SCREENSHOTS + turn) for turn in range(num_turns)]
    cpu_s, num_bytes = process.cpu_s(), proxy.num_bytes
    decoding_s = sum(map(take_turn, new))
    cpu_s, num_bytes = process.cpu_s() - cpu_s, proxy.num_bytes - num_bytes
    cpu_ratio, bytes_ratio = cpu_s / decoding_s, num_bytes / sum(map(len, new))
    ours, theirs = (1000 * seconds / num_turns for seconds in (cpu_s, decoding_s))
    print(f"Router CPU {ours:.1f} ms a turn, decoding alone {theirs:.1f} ms, ratio {cpu_ratio:.2f}")
    print(f"{num_bytes // num_turns:,} bytes a turn to the worker, ratio {bytes_ratio:.2f}")
    return cpu_ratio, bytes_ratio


async def compare(num_turns, pause_s):
    with Cluster() as cluster:
        proxy = CountingProxy(seeing_worker(cluster, step_s=0.001).address)
        server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        ratios = await asyncio.to_thread(take_turns, cluster, address, proxy, num_turns, pause_s)
    server.close()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    return ratios


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--quick", action="store_true", help="a few turns, and no bounds")
    is_quick = flags.parse_args().quick
    cpu_ratio, bytes_ratio = asyncio.run(compare(5, 0) if is_quick else compare(30, PAUSE_S))
    if not is_quick and (cpu_ratio > MAX_CPU_RATIO or bytes_ratio > MAX_BYTES_RATIO):
        sys.exit(f"Beyond the bounds of {MAX_CPU_RATIO} and {MAX_BYTES_RATIO}")


if __name__ == "__main__":
    main()
