"""Starts workers on the engine under test: transformers, or vLLM under `make test-vllm`."""

import os
import sys

VLLM_PYTHON = os.environ.get("TOKENWIRE_TEST_VLLM_PYTHON")
ENGINE = "vllm" if VLLM_PYTHON else "transformers"

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    # With more, a process spins on the few cores that it shares with the test and its reference.
    "OMP_NUM_THREADS": "1",
}
# Both engines run in float32, as the reference does, and take long prompts in small chunks.
VLLM_ARGUMENTS = ["--dtype", "float32", "--enforce-eager", "--max-num-batched-tokens", "256"]


def start_worker(cluster, model, *flags, port=0, vllm_flags=()):
    flags = ["--engine", ENGINE, "--cache-gib", 1, *flags]
    flags += ["--", *VLLM_ARGUMENTS, *vllm_flags] if VLLM_PYTHON else ["--device", "cpu"]
    return cluster.worker(
        model, *flags, port=port, python=VLLM_PYTHON or sys.executable, env=ENVIRONMENT
    )
