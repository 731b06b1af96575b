"""The fleet as it is now, for `GET /v1/workers` and for Prometheus."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connector import Connector
from tokenwire_router.fleet.discovery import Discovery
from tokenwire_router.fleet.link_state import State
from tokenwire_router.fleet.pool import Pool
from tokenwire_router.typedefs import Json

_STATE_NAMES = {State.READY: "ready", State.STALLED: "stalled"}
_KIND_NAMES = {pb.MODEL_KIND_TEXT: "text", pb.MODEL_KIND_WHISPER: "transcription"}


def describe_worker(connector: Connector) -> Json:
    """Gives one worker's entry in `GET /v1/workers`."""
    if (link := connector.link) is None:
        known = {"last_model": connector.model.name} if connector.model else {}
        return {"address": connector.address, "state": "down", "problem": connector.problem} | known
    return {
        "address": link.address,
        "state": _STATE_NAMES.get(link.state, "draining"),
        "model": link.model.name,
        "adapters": [{"name": each.name, "digest": each.digest} for each in link.model.adapters],
        "kind": _KIND_NAMES.get(link.model.kind, "speech"),
        "engine": link.model.engine,
        "version": connector.version or None,
        "revision": link.model.revision or None,
        "capacity": link.model.capacity,
        "requests": connector.num_requests,
        "running": link.status.load.running,
        "waiting": link.status.load.waiting,
        "cache_usage": round(link.status.load.cache_usage, 4),
    }


def count_queued(pools: Iterable[Pool]) -> dict[str, int]:
    """How many generations wait at the router for each model, over all its versions."""
    queued: defaultdict[str, int] = defaultdict(int)
    for pool in pools:
        queued[pool.model.name] += pool.num_queued
    return queued


class FleetCollector(Collector):
    """Gives Prometheus the gauges of pools and workers, read at each scrape."""

    def __init__(self, pools: Callable[[], Iterable[Pool]], discovery: Discovery) -> None:
        self._pools = pools
        self._discovery = discovery

    def collect(self) -> Iterator[GaugeMetricFamily]:
        queued = _gauge("queued_requests", "Requests that wait for a worker with room.", "model")
        ready = _gauge("ready_workers", "Workers that take new requests.", "model")
        pools = list(self._pools())
        for name in dict.fromkeys(pool.model.name for pool in pools):
            # An adapter's requests count for its base, as they do once they are at a worker.
            waiting = (p.num_queued for p in pools if (p.base or p).model.name == name)
            queued.add_metric([name], sum(waiting))
            ready.add_metric([name], sum(len(p.ready_links) for p in pools if p.model.name == name))

        state = _gauge("fleet_state", "1 for the state that a worker is in.", "worker", "state")
        requests = _gauge("fleet_requests", "Requests of ours at a worker.", "worker", "model")
        cache = _gauge("fleet_cache_usage", "The share of a worker's cache in use.", "worker")
        for address, connector in self._discovery.connectors.items():
            worker = describe_worker(connector)
            state.add_metric([address, worker["state"]], 1)
            requests.add_metric([address, worker.get("model", "")], worker.get("requests", 0))
            cache.add_metric([address], worker.get("cache_usage", 0))
        yield from (queued, ready, state, requests, cache)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tokenwire_{name}", description, labels=labels)
