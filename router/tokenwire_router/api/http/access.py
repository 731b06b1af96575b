"""Decides who may call the API: keys, and CORS for web pages."""

import ipaddress
from collections.abc import Iterator
from urllib.parse import urlsplit

from aiohttp import web

from tokenwire_router.api.http.keys import ROUTER
from tokenwire_router.errors import Failure, Kind, quoted

# A page cannot give its WebSocket any header, so OpenAI's SDKs offer the key as a subprotocol.
_KEY_SUBPROTOCOL = "openai-insecure-api-key."


def check_access(request: web.Request) -> None:
    """Refuses a request that lacks a valid key, or that a foreign page sent to a keyless router."""
    keyring = request.app[ROUTER].keyring
    if not any(map(keyring.accepts, _authorizations(request))):
        message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
        raise Failure(Kind.UNAUTHENTICATED, message, code="invalid_api_key")

    # Without CORS a page cannot read our replies, but its browser would still send its requests.
    if keyring.is_open and _is_from_another_page(request) and not is_cors_origin(request):
        origin = quoted(request.headers.get("Origin", "another site"))
        message = f"Pages from {origin} need an API key, or a place in --cors-origin."
        raise Failure(Kind.FORBIDDEN, message, code="origin_not_allowed")


def offered_subprotocols(request: web.Request) -> list[str]:
    offered = request.headers.get("Sec-WebSocket-Protocol")
    return [] if offered is None else [name.strip() for name in offered.split(",")]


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


def _authorizations(request: web.Request) -> Iterator[str]:
    """Yields each key that the request offers, in the form of an `Authorization` header."""
    yield request.headers.get("Authorization", "")
    yield f"Bearer {request.headers.get('X-Api-Key', '')}"  # Anthropic's way
    for name in offered_subprotocols(request):
        if name.startswith(_KEY_SUBPROTOCOL):
            yield f"Bearer {name.removeprefix(_KEY_SUBPROTOCOL)}"
            return  # one guess for each request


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
