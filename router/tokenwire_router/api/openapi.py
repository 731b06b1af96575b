"""Describes the routes as an OpenAPI document, with the schemas of the structs that parse them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp.typedefs import Handler

from tokenwire_common.version import VERSION
from tokenwire_router.typedefs import Json

JSON = "application/json"

_PATH_PARAMETER = re.compile(r"\{(\w+)(?::[^}]+)?\}")
_DESCRIPTION = (
    "Requests and replies have the shapes of OpenAI's API, or of Anthropic's under /v1/messages. "
    "An option that is null counts as absent, and a field that is not listed is ignored."
)


@dataclass(frozen=True)
class Form:
    """A body that is `multipart/form-data`: the struct of its fields, and the name of its file."""

    fields: Any
    file: str


@dataclass(frozen=True)
class Route:
    """One method on one path. `replies` are the media types that it may answer with."""

    method: str
    path: str
    handler: Handler
    summary: str
    body: Any = None  # the struct of a JSON body
    form: Form | None = None
    replies: Sequence[str] = (JSON,)
    status: int = 200
    needs_key: bool = True


def describe_routes(routes: Sequence[Route]) -> Json:
    """Makes the document. Its server is wherever it is fetched from."""
    shapes = [shape for r in routes for shape in (r.body, r.form and r.form.fields) if shape]
    references, schemas = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(shapes, references, strict=True))
    paths: Json = {}
    for route in routes:
        path = _PATH_PARAMETER.sub(r"{\1}", route.path)
        paths.setdefault(path, {})[route.method.lower()] = _describe_operation(route, schema_of)
    key_schemes = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "x-api-key"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "tokenwire", "version": VERSION, "description": _DESCRIPTION},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": key_schemes},
        "security": [{name: []} for name in key_schemes],
    }


def _describe_operation(route: Route, schema_of: dict[Any, Json]) -> Json:
    success = {"description": "Success.", "content": {kind: {} for kind in route.replies}}
    failure = {"description": "An error that names its cause.", "content": {JSON: {}}}
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": route.summary,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in _PATH_PARAMETER.findall(route.path)
        ],
        "responses": {str(route.status): success, "default": failure},
    }
    bodies = {JSON: {"schema": schema_of[route.body]}} if route.body else {}
    if form := route.form:
        file = {"properties": {form.file: {"type": "string", "format": "binary"}}}
        schema = {"allOf": [schema_of[form.fields], file | {"required": [form.file]}]}
        bodies["multipart/form-data"] = {"schema": schema}
    if bodies:
        operation["requestBody"] = {"required": True, "content": bodies}
    if not route.needs_key:
        operation["security"] = []
    return operation
