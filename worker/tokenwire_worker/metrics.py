"""Prometheus metrics. They are recorded for each request or engine step, never for each token."""

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram, Info

from tokenwire_common.commands import StartupError
from tokenwire_common.version import VERSION
from tokenwire_protos.transport import join_address
from tokenwire_protos.v1 import worker_pb2 as pb

Info("tokenwire_worker_build", "The worker's version.").info({"version": VERSION})
REQUESTS = Counter("tokenwire_worker_requests_total", "Requests that have ended.", ["outcome"])
HEALTHY = Gauge("tokenwire_worker_healthy", "1 unless draining or stuck.")
IMAGE_BYTES = Counter("tokenwire_worker_image_bytes_total", "Bytes of image files received.")
IMAGES_DECODED = Counter("tokenwire_worker_images_decoded_total", "Times an image was decoded.")
_TOKENS = Counter("tokenwire_worker_output_tokens_total", "Tokens generated.")
_RUNNING = Gauge("tokenwire_worker_running_requests", "Requests that the engine works on.")
_WAITING = Gauge("tokenwire_worker_waiting_requests", "Requests that wait for room in the engine.")
_CACHE = Gauge("tokenwire_worker_cache_usage", "The share of the attention cache in use.")
_STEP_TOKENS = Histogram(
    "tokenwire_worker_step_tokens",
    "Tokens generated in one engine step.",
    buckets=[0, *(2**n for n in range(11))],
)


def observe_step(num_tokens: int, load: pb.Load) -> None:
    _TOKENS.inc(num_tokens)
    _STEP_TOKENS.observe(num_tokens)
    _RUNNING.set(load.running)
    _WAITING.set(load.waiting)
    _CACHE.set(load.cache_usage)


def serve_metrics(host: str, port: int) -> str:
    """Serves the metrics over HTTP from a thread, and gives the address."""
    try:
        server, _ = prometheus_client.start_http_server(port, host)
    except OSError as error:
        message = f"Cannot listen on {join_address(host, port)}: {error.strerror}."
        raise StartupError(message) from error
    return join_address(host, server.server_port)
