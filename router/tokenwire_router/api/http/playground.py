"""Serves the playground: static files that hold nothing secret, and so need no key."""

from functools import cache
from pathlib import Path

from aiohttp import web

_FOLDER = Path(__file__).parents[2] / "playground"
# Not left to `mimetypes`, which asks the host, and may be told that JavaScript is plain text.
_CONTENT_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "media-src blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # innerHTML and its kind then throw
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

FILES_BY_PATH = {
    "/" if file.name == "index.html" else f"/playground/{file.name}": file
    for file in _FOLDER.iterdir()
    if file.suffix in _CONTENT_TYPES
}

_read = cache(Path.read_bytes)


async def get_file(request: web.Request) -> web.Response:
    file = FILES_BY_PATH[request.path]
    content_type = _CONTENT_TYPES[file.suffix]
    return web.Response(
        body=_read(file), content_type=content_type, charset="utf-8", headers=_HEADERS
    )
