"""`GET` and `DELETE /v1/responses/{id}`."""

from functools import partial

import msgspec
from aiohttp import web

from tokenwire_router.api.http.body import json_response
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.large_json import send_json
from tokenwire_router.api.openai.response_history import RESPONSE_ID, WHY_GONE
from tokenwire_router.errors import Failure, Kind, quoted, unsupported


async def get_response(request: web.Request) -> web.StreamResponse:
    """Returns a stored response."""
    if request.query.get("stream", "false").lower() != "false":
        raise unsupported("stream", "Streaming a stored response")
    router, context, id_ = request.app[ROUTER], request[CONTEXT], _response_id(request)
    reserve = partial(router.budget.add, context)
    head, output = await router.responses.read(context.tenant, [id_], ("head", "output"), reserve)
    if not head:
        raise _not_found(id_)
    fields = msgspec.json.decode(head, type=dict[str, msgspec.Raw])
    return await send_json(request, fields | {"output": msgspec.Raw(output)})


async def delete_response(request: web.Request) -> web.Response:
    """Deletes a stored response."""
    id_ = _response_id(request)
    if not await request.app[ROUTER].responses.delete(request[CONTEXT].tenant, id_):
        raise _not_found(id_)
    return json_response({"id": id_, "object": "response", "deleted": True})


def _response_id(request: web.Request) -> str:
    if not RESPONSE_ID.fullmatch(id_ := request.match_info["id"]):
        raise _not_found(id_)
    return id_


def _not_found(id_: str) -> Failure:
    return Failure(Kind.NOT_FOUND, f"Response with id {quoted(id_)} not found. {WHY_GONE}")
