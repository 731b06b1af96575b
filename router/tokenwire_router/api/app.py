"""The HTTP application, and what happens around every request."""

import asyncio
from functools import partial

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from tokenwire_router.api.anthropic import errors as anthropic_errors
from tokenwire_router.api.http import access, playground
from tokenwire_router.api.http.body import defer_continue, json_response
from tokenwire_router.api.http.connections import check_connection
from tokenwire_router.api.http.errors import STATUS, error_json
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.routes import ROUTES
from tokenwire_router.api.serving import serving
from tokenwire_router.core.router import Router
from tokenwire_router.errors import Failure, Kind, quoted

_PROBES = tuple(route.path for route in ROUTES if not route.needs_key)
_OPEN_PATHS = (*_PROBES, *playground.FILES_BY_PATH)
# These are polled, so they are not logged or counted, and are answered while draining.
_POLLED_PATHS = ("/metrics", "/v1/workers", "/version")


def create_app(router: Router) -> web.Application:
    app = web.Application(middlewares=[_around_request])
    app[ROUTER] = router
    app.on_response_prepare.append(_add_headers)
    routes = [(route.method, route.path, route.handler) for route in ROUTES]
    routes += [("GET", path, playground.get_file) for path in playground.FILES_BY_PATH]
    app.add_routes(web.route(*route, expect_handler=defer_continue) for route in routes)
    return app


@web.middleware
async def _around_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Gives a request its context, and turns a failure before the headers into a status."""
    try:
        if request.method == "OPTIONS" and access.is_cors_origin(request):
            return access.answer_preflight(request)
        if request.path in _POLLED_PATHS:
            access.check_key(request)
        if request.path in _OPEN_PATHS or request.path in _POLLED_PATHS:
            return await _handle(request, handler)
        resource = request.match_info.route.resource
        route = resource.canonical if resource else "unknown"
        with serving(
            request.app[ROUTER],
            route,
            request.headers,
            peer=request.remote,
            path=request.path,
            on_start=partial(request.__setitem__, CONTEXT),
        ):
            check_connection(request)
            return await _handle(request, handler)
    except Failure as error:
        if request.writer.output_size:
            raise ConnectionAbortedError from None  # too late for a status
        return _error_response(request, error)


async def _handle(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.app[ROUTER].keys.keyring.is_open and request.path not in _PROBES:
        access.check_host(request)
        if request.path not in _OPEN_PATHS:
            access.check_origin(request)
    try:
        return await handler(request)
    except web.HTTPException as error:
        message = f"{error.reason}: {request.method} {quoted(request.path)}."
        kind = next((k for k in STATUS if STATUS[k] == error.status), Kind.INVALID)
        raise Failure(kind, message) from None
    except ConnectionError:
        if request.transport is None or request.transport.is_closing():
            raise asyncio.CancelledError from None  # one more way to learn that the client left
        raise


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    if context := request.get(CONTEXT):
        response.headers["X-Request-Id"] = context.id
        if _is_anthropic(request):
            response.headers["Request-Id"] = context.id
    access.add_cors_headers(request, response)
    if request.app[ROUTER].is_draining and not isinstance(response, web.WebSocketResponse):
        # The client's next request then opens a connection, which can reach another router.
        response.force_close()
        response.headers[hdrs.CONNECTION] = "close"


def _is_anthropic(request: web.Request) -> bool:
    return request.path.startswith("/v1/messages")


def _error_response(request: web.Request, error: Failure) -> web.Response:
    encode = anthropic_errors.error_json if _is_anthropic(request) else error_json
    response = json_response(encode(error), STATUS[error.kind])
    if error.kind is Kind.UNAUTHENTICATED:
        response.headers["WWW-Authenticate"] = "Bearer"
    if error.kind in (Kind.OVERLOADED, Kind.UNAVAILABLE):
        response.headers["Retry-After"] = "1"
    if isinstance(refusal := request.match_info.http_exception, web.HTTPMethodNotAllowed):
        response.headers["Allow"] = refusal.headers["Allow"]
    if hdrs.EXPECT in request.headers and not request.content.is_eof():
        response.force_close()  # the body may never come, and the next request is not it
    return response
