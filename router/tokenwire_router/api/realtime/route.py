"""`GET /v1/realtime`: what may be refused with a status, and then the upgrade."""

from aiohttp import web

from tokenwire_router.api.authentication import offered_subprotocols
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.realtime.event_socket import SUBPROTOCOL, EventSocket
from tokenwire_router.api.realtime.session import Session
from tokenwire_router.api.realtime.settings import SessionSettings
from tokenwire_router.errors import bad_request


async def open_session(request: web.Request) -> web.StreamResponse:
    router = request.app[ROUTER]
    offered = offered_subprotocols(request.headers)
    if offered and SUBPROTOCOL not in offered:  # aiohttp would log them, and one may be a key
        raise bad_request(f"The subprotocols that are offered must include {SUBPROTOCOL!r}.")
    socket = EventSocket(request)
    if not socket.response.can_prepare(request):
        raise bad_request(
            "/v1/realtime takes WebSocket connections only. A proxy must pass on the Upgrade and "
            "Connection headers."
        )
    settings = SessionSettings(router.catalog, request.query)
    with router.admit_session(request[CONTEXT].tenant):
        async with socket:
            headers = {name.lower(): value for name, value in request.headers.items()}
            await Session(router, request[CONTEXT], socket, settings, headers).run()
    return socket.response
