"""What handlers find on the application and on a request."""

from aiohttp import web

from tokenwire_router.context import RequestContext
from tokenwire_router.core.router import Router

ROUTER = web.AppKey("router", Router)
CONTEXT = web.RequestKey("context", RequestContext)
