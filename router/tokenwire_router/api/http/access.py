"""Decides who may call the API: keys, and CORS for web pages."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web

from tokenwire_router.api.authentication import find_key, wrong_key
from tokenwire_router.api.http.keys import ROUTER
from tokenwire_router.errors import Failure, Kind, quoted

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".svc")


def check_key(request: web.Request) -> str:
    """Gives a request's tenant, or refuses it, on the routes that `serving` does not wrap."""
    if not (key := find_key(request.app[ROUTER].keys.keyring, request.headers)):
        raise wrong_key()
    return key.owner


def check_origin(request: web.Request) -> None:
    """Refuses a request that a foreign page sent to a keyless router.

    Without CORS a page cannot read our replies, but its browser would still send its requests.
    """
    if _is_from_another_page(request) and not is_cors_origin(request):
        origin = quoted(request.headers.get("Origin", "another site"))
        message = f"Pages from {origin} need an API key, or a place in --cors-origin."
        raise Failure(Kind.FORBIDDEN, message, code="origin_not_allowed")


def check_host(request: web.Request) -> None:
    """Refuses a request that reached a keyless router by a public name.

    A site can point its own name at the router, and its pages could then read every reply.
    """
    host = request.headers.get("Host", "localhost")
    if not _is_trusted_host(host, request.app[ROUTER].settings.cors_origin):
        message = (
            f"This router has no API key, so it does not answer to the name {quoted(host)}. "
            "Give it a key, or list that origin in --cors-origin."
        )
        raise Failure(Kind.FORBIDDEN, message, code="host_not_allowed")


def is_cors_origin(request: web.Request) -> bool:
    """Whether `--cors-origin` allows the request's origin."""
    listed = request.app[ROUTER].settings.cors_origin
    origin = request.headers.get("Origin", "")
    is_plain = bool(origin) and origin.isascii() and origin.isprintable()
    return is_plain and ("*" in listed or origin.lower() in listed)


def answer_preflight(request: web.Request) -> web.Response:
    asked_for = request.headers.get("Access-Control-Request-Headers", "")
    allowed = {
        "Access-Control-Allow-Methods": "GET, POST, DELETE",
        "Access-Control-Allow-Headers": asked_for if asked_for.isprintable() else "",
        "Access-Control-Max-Age": "600",
    }
    return web.Response(status=204, headers=allowed)


def add_cors_headers(request: web.Request, response: web.StreamResponse) -> None:
    if is_cors_origin(request):
        response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
        response.headers["Access-Control-Expose-Headers"] = "X-Request-Id, Request-Id, Retry-After"
        response.headers.add("Vary", "Origin")


@lru_cache(maxsize=16)
def _is_trusted_host(host: str, origins: tuple[str, ...]) -> bool:
    try:
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        is_listed = "*" in origins or any(name == urlsplit(origin).hostname for origin in origins)
        if "." in name and not (is_listed or name.endswith(_PRIVATE_DOMAINS)):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _is_from_another_page(request: web.Request) -> bool:
    """Whether a browser sent the request for a page that is not the router's own."""
    if "Origin" not in request.headers:  # as for an image or a link
        return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    try:
        origin = urlsplit(request.headers["Origin"])
        # Any other name proves nothing: anyone can point theirs at 127.0.0.1.
        if origin.hostname != "localhost":
            ipaddress.ip_address(origin.hostname or "")
    except ValueError:
        return True
    return origin.netloc != request.host
