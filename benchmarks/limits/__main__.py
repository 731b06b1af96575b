"""A text router's memory, and the stalls of a neighbouring stream, under loads at its limits.

A stall is the router's CPU time inside one gap of that stream. Linux only. A full run starts a new
router for each load, and fails if one exceeds a bound.
"""

import argparse
import multiprocessing
import re
import resource
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.limits.edges import EDGE_LOADS, WORST_EDGE_LOADS
from benchmarks.limits.images import IMAGE_LOADS, start_seeing_worker
from benchmarks.limits.loads import LOADS, WORST_CASES, fast_logprobs
from benchmarks.limits.microphones import MICROPHONE_LOADS
from benchmarks.limits.recordings import RECORDING_LOADS
from tests.limits.floods import agent_turn
from tests.limits.support import completion, start_short_worker, start_worker
from tests.support.clients import COMPLETIONS, call, open_request
from tests.support.microphone import listening_worker
from tests.support.processes import Cluster, Router, program
from tests.support.recordings import start_replayed_whisper

MAX_PEAK_MIB = 700
MAX_KEPT_MIB = 100
MAX_STALL_S = 0.2
SETTLING_S = 4
MAX_FILES = 4096


def start_router(cluster, workers, max_files):
    limit = f'ulimit -n {max_files} && exec "$@"'
    command = ["sh", "-c", limit, "sh", program("tokenwire-router"), "--grpc-port", 0]
    addresses = [f"--worker={worker.address}" for worker in workers]
    router = cluster.start([*command, "--port", 0, "--flush-interval", 0.001, *addresses], Router)
    assert call(router.wait_ready(), COMPLETIONS, completion()).status == 200
    return router


def memory_mib(router, field):
    status = Path(f"/proc/{router.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def watch(router, longest_stall_s, is_running):
    process = psutil.Process(router.process.pid)
    body = completion(model="short", stream=True, max_tokens=8000)
    while True:
        with open_request(router, COMPLETIONS, body) as connection:
            response, cpu_s = connection.getresponse(), sum(process.cpu_times()[:2])
            is_running.set()
            while response.read1():
                before_s, cpu_s = cpu_s, sum(process.cpu_times()[:2])
                longest_stall_s.value = max(longest_stall_s.value, cpu_s - before_s)


@contextmanager
def neighbour(router):
    """It is read by a process of its own, so that making the load does not lengthen its gaps."""
    forking = multiprocessing.get_context("fork")
    longest_stall_s, is_running = forking.RawValue("d"), forking.Event()
    reader = forking.Process(target=watch, args=(router, longest_stall_s, is_running))
    reader.start()
    try:
        assert is_running.wait(60)
        yield longest_stall_s
        assert reader.is_alive(), "the neighbouring stream failed"
    finally:
        reader.kill()
        reader.join()


def measure(router, load, scale):
    """Prints a row, and says whether it is within the bounds."""
    before = memory_mib(router, "VmRSS")
    with neighbour(router) as stall_s:
        statuses = load(router, scale)
        time.sleep(SETTLING_S if scale >= 1 else 0)
    peak, after = memory_mib(router, "VmHWM"), memory_mib(router, "VmRSS")
    assert agent_turn(router) == 200
    outcomes = ", ".join(f"{count} × {status}" for status, count in statuses.items())
    figures = f"{before:.0f} | {peak:.0f} | {after:.0f} | {stall_s.value:.2f}"
    print(f"| {load.__doc__} | {outcomes} | {figures} |", flush=True)
    is_smooth = stall_s.value <= MAX_STALL_S or load in WORST_CASES + WORST_EDGE_LOADS
    return peak < MAX_PEAK_MIB and after < before + MAX_KEPT_MIB and is_smooth


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--quick", action="store_true", help="smaller loads, and no bounds")
    flags.add_argument(
        "--tenfold", action="store_true", help="the loads on each edge, at ten times their count"
    )
    on_edges = EDGE_LOADS + WORST_EDGE_LOADS
    of_audio = RECORDING_LOADS + MICROPHONE_LOADS
    all_loads = LOADS + WORST_CASES + on_edges + of_audio + IMAGE_LOADS
    by_name = {load.__name__: load for load in all_loads}
    flags.add_argument("--load", action="append", choices=by_name, help="only this one; repeats")
    asked = flags.parse_args()
    loads = [by_name[name] for name in asked.load or by_name]
    if asked.tenfold:
        loads = [load for load in loads if load in on_edges]
    scale = 0.1 if asked.quick else 10 if asked.tenfold else 1
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, MAX_FILES), hard))

    print("| Load | Replies | MiB before | Peak | After | Longest stall, s |\n" + "|---" * 6 + "|")
    beyond = []
    with Cluster() as cluster:
        short = start_short_worker(cluster)
        workers = [start_worker(cluster, step_s=0.005, tokens_per_step=10), short]
        shared = asked.quick and start_router(cluster, workers, 1024)
        for load in loads:
            with Cluster() as own:
                if load is fast_logprobs:
                    fast = start_worker(own, step_s=0.002, tokens_per_step=50)
                    router = start_router(own, [fast, short], 1024)
                elif load in IMAGE_LOADS:
                    router = start_router(own, [*workers, start_seeing_worker(own)], 1024)
                elif load in of_audio:
                    start = start_replayed_whisper if load in RECORDING_LOADS else listening_worker
                    whisper = start(own, step_s=0.005)
                    router = start_router(own, [*workers, whisper], 1024)
                else:
                    max_files = MAX_FILES if load in on_edges else 1024
                    router = shared or start_router(own, workers, max_files)
                if not measure(router, load, scale):
                    beyond.append(load.__name__)
    if beyond and not asked.quick:
        sys.exit(f"Beyond the bounds: {', '.join(beyond)}")


if __name__ == "__main__":
    main()
