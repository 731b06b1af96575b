"""`GET /v1/realtime`: what may be refused with a status, and then the upgrade."""

from aiohttp import web

from tokenwire_router.api.authentication import offered_subprotocols
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.realtime.event_socket import SUBPROTOCOL, EventSocket
from tokenwire_router.api.realtime.options import ANY_MODEL
from tokenwire_router.api.realtime.session import Session, check_model
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.limits import MAX_SESSIONS


async def open_session(request: web.Request) -> web.StreamResponse:
    router, model = request.app[ROUTER], request.query.get("model") or ANY_MODEL
    offered = offered_subprotocols(request.headers)
    if offered and SUBPROTOCOL not in offered:  # aiohttp would log them, and one may be a key
        raise bad_request(f"The subprotocols that are offered must include {SUBPROTOCOL!r}.")
    socket = EventSocket(request)
    if not socket.response.can_prepare(request):
        raise bad_request(
            "/v1/realtime takes WebSocket connections only. A proxy must pass on the Upgrade and "
            "Connection headers."
        )
    check_model(router.catalog, model)
    if router.num_sessions >= MAX_SESSIONS:
        message = f"The router is at its limit of {MAX_SESSIONS} sessions. Try again shortly."
        raise Failure(Kind.OVERLOADED, message, code="overloaded")

    router.num_sessions += 1
    try:
        async with socket:
            headers = {name.lower(): value for name, value in request.headers.items()}
            await Session(router, request[CONTEXT], socket, model, headers).run()
    finally:
        router.num_sessions -= 1
    return socket.response
