"""What a router tells about itself: its routes and its version."""

import re
from importlib.metadata import version

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from tests.api.test_fuzz import POSTS
from tests.support.clients import get
from tokenwire_router.api.app import create_app
from tokenwire_router.api.http.playground import FILES_BY_PATH


@pytest.fixture(scope="module")
def document(router):
    return get(router, "/openapi.json").json()


def test_the_document_is_valid_openapi(document):
    validate(document)


def test_the_document_has_every_route_but_the_playgrounds_files(document):
    served = {
        (route.method.lower(), route.resource.canonical)
        for route in create_app(None).router.routes()
        if route.method != "HEAD" and route.resource.canonical not in FILES_BY_PATH
    }
    described = {(method, path) for path, item in document["paths"].items() for method in item}
    assert described == served


def test_every_post_describes_its_body(document):
    posts = [item["post"] for item in document["paths"].values() if "post" in item]
    assert posts and all(post["requestBody"]["content"] for post in posts)


def test_a_routes_schema_takes_a_good_body_and_not_one_with_a_wrong_type(document):
    for path, (_, body) in POSTS.items():
        content = document["paths"][path]["post"]["requestBody"]["content"]
        schema = content["application/json"]["schema"] | {"components": document["components"]}
        validator = Draft202012Validator(schema)
        validator.validate(body)
        assert not validator.is_valid(body | {"model": 5}), path


def test_a_field_that_is_refused_says_so(document):
    field = document["components"]["schemas"]["ChatRequest"]["properties"]["functions"]
    assert "refused" in field["description"]


def test_the_version_is_a_route_a_metric_and_in_the_fleet_view(router):
    installed = version("tokenwire")
    assert get(router, "/version").json() == {"version": installed}
    metrics = get(router, "/metrics").body.decode()
    assert re.search(rf'^tokenwire_build_info{{version="{installed}"}} 1', metrics, re.M)
    assert {worker["version"] for worker in get(router, "/v1/workers").json()["data"]} == {
        installed
    }
