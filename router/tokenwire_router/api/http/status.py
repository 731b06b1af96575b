"""What the router serves, and whether it can."""

from aiohttp import web

from tokenwire_router.api.http.access import check_key
from tokenwire_router.api.http.body import json_response
from tokenwire_router.api.http.keys import ROUTER
from tokenwire_router.core.version import Task, Version
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.report import count_queued, describe_worker
from tokenwire_router.runtime.metrics import render
from tokenwire_router.typedefs import Json


async def health(request: web.Request) -> web.Response:
    return json_response({"status": "alive"})


async def ready(request: web.Request) -> web.Response:
    router = request.app[ROUTER]
    if not router.is_ready:
        cause = "The router is shutting down." if router.is_draining else "No worker is ready."
        raise Failure(Kind.UNAVAILABLE, cause)
    return json_response({"status": "ready"})


async def metrics(request: web.Request) -> web.Response:
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(body=render(check_key(request)), headers=headers)


async def list_workers(request: web.Request) -> web.Response:
    catalog = request.app[ROUTER].catalog
    dialects = {
        link: {"dialect": version.tokenizer.profile.dialect_name}
        for version in catalog.versions
        for link in version.pool.links
    }
    workers = [
        describe_worker(connector) | (dialects.get(connector.link, {}) if connector.link else {})
        for connector in catalog.discovery.connectors.values()
    ]
    queued = count_queued(version.pool for version in catalog.versions)
    fleet = {"data": workers, "loading": catalog.loading, "queued": queued}
    return json_response({"object": "list"} | fleet)


async def list_models(request: web.Request) -> web.Response:
    catalog = request.app[ROUTER].catalog
    names = catalog.names(with_aliases=True)
    models = [_describe(name, catalog.find(name, needs_images=True)) for name in names]
    return json_response({"object": "list", "data": models})


async def list_speech_models(request: web.Request) -> web.Response:
    """Lists the models that speak, also under `models`, where chat UIs look for them."""
    catalog = request.app[ROUTER].catalog
    named = ((name, catalog.find(name)) for name in catalog.names(with_aliases=True))
    models = [_describe(name, version) for name, version in named if version.task is Task.SPEAK]
    return json_response({"object": "list", "data": models, "models": models})


async def get_model(request: web.Request) -> web.Response:
    catalog, name = request.app[ROUTER].catalog, request.match_info["name"]
    task = catalog.stands_for(name)
    is_served = any(version.task is task for version in catalog.versions)
    version = catalog.find(name, task if is_served else None, needs_images=True)
    return json_response(_describe(name, version))


def _describe(name: str, version: Version) -> Json:
    inputs = ["audio"] if version.task is Task.TRANSCRIBE else ["text"]
    return {
        "id": name,
        "object": "model",
        "created": version.created_at,
        "owned_by": "tokenwire",
        "parent": version.model.base_model or None,
        "max_model_len": version.model.context_length,
        "input_modalities": [*inputs, "image"] if version.sees else inputs,
    }
