"""Every argument of a tool reaches the prompt, however its schema holds it."""

import json
import random
import re
import time
from collections import Counter

import pytest

from tests.support.families import ASK, each_published, published_family
from tests.support.lossy_templates import LOSING_TOOLS, lossy_family
from tests.text.replies import tool
from tests.text.token_replies import Model
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.text.prompt.jinja import TemplateRunner

PLACE = {
    "type": "object",
    "description": "Somewhere on earth",
    "properties": {"city": {"type": "string", "description": "In the local spelling"}},
}
REFERENCE, DEFINITIONS = {"$ref": "#/$defs/Place"}, {"$defs": {"Place": PLACE}}
TREE = {
    "type": "object",
    "properties": {"twigs": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}},
}
ARGUMENTS = [
    PLACE,
    REFERENCE,
    REFERENCE | {"description": "Where it goes"},
    {"anyOf": [REFERENCE, {"type": "null"}], "default": None},
    {"oneOf": [PLACE, {"type": "object", "properties": {"code": {"const": "postal"}}}]},
    {"allOf": [REFERENCE]},
    {"type": "array", "items": REFERENCE},
    {"type": "array", "prefixItems": [PLACE]},
    {"type": "object", "additionalProperties": PLACE},
    {"type": "object", "properties": {"type": PLACE, "description": {"enum": ["plain", "rich"]}}},
    {"enum": [4711, 4712], "default": 4711},
    {"type": "integer", "enum": [4711, 4712], "maximum": 4713},
    {"type": "string", "default": "Oslo", "pattern": "capital"},
]
SCHEMAS = [
    *({"type": "object", "properties": {"target": each}, **DEFINITIONS} for each in ARGUMENTS),
    {"type": "object", "properties": {"type": {"enum": ["fast"]}, "description": PLACE}},
    {"type": "object", "properties": {"trunk": {"$ref": "#/$defs/Tree"}}, "$defs": {"Tree": TREE}},
    REFERENCE | DEFINITIONS,
    {"anyOf": [PLACE, TREE], "$defs": {"Tree": TREE}},
]
SAID = ("description", "enum", "const", "default", "pattern", "maximum")


def words(text):
    return re.findall(r"[A-Za-z0-9]+", re.sub(r"\\+(u[0-9a-f]{4}|[nrt])", " ", text))


def told(schema, root, seen):
    """The names of the arguments in a schema, and what it says of them."""
    if isinstance(schema, list):
        for member in schema:
            yield from told(member, root, seen)
    elif isinstance(schema, dict):
        if (reference := schema.get("$ref")) and reference not in seen:
            seen.add(reference)
            target = root
            for step in reference.split("/")[1:]:
                target = target[step]
            yield from told(target, root, seen)
        yield from (properties := schema.get("properties", {}))
        yield from told(list(properties.values()), root, seen)
        for keyword, value in schema.items():
            if keyword in SAID:
                values = value if isinstance(value, list) else [value]
                yield from (each for each in values if type(each) in (str, int))
            elif keyword not in ("properties", "$defs", "definitions"):
                yield from told(value, root, seen)


def assert_schemas_arrive(family, schemas):
    usual = Counter(words(family.render(ASK, [tool("f")])))
    for schema in schemas:
        prompt = family.render(ASK, [tool("f", schema)])
        added = Counter(words(prompt)) - usual
        sent = {w for each in told(schema, schema, set()) for w in words(json.dumps(each))}
        assert not sent - set(added), (schema, prompt)


@pytest.mark.parametrize("loss", LOSING_TOOLS)
def test_every_kind_of_argument_arrives_on_a_template_that_loses(loss):
    assert_schemas_arrive(lossy_family(loss), SCHEMAS)


@each_published()
def test_every_argument_of_published_tools_arrives(name, reference_data):
    if not published_family(name).tokenizer.profile.quirks.takes_tools:
        pytest.skip("The template takes no tools")
    files = sorted((reference_data / "schemas").glob("*.json"))
    published = [entry["schema"] for path in files for entry in json.loads(path.read_text())]
    assert_schemas_arrive(published_family(name), SCHEMAS + published)


def test_a_schema_that_is_shown_whole_is_left_as_it_is():
    schema = {"type": "object", "properties": {"to": PLACE}, "$defs": {"Unused": TREE}}
    assert "schema" not in lossy_family("definitions").render(ASK, [tool("f", schema)])


def test_a_reference_is_inlined_and_only_what_stays_hidden_is_described():
    properties = {"to": REFERENCE, "n": {"type": "integer", "minimum": 1}}
    offered = [tool("f", {"type": "object", "properties": properties, **DEFINITIONS})]
    prompt = lossy_family("definitions").render(ASK, offered)
    assert f"to: {json.dumps(PLACE)}" in prompt and "schema" not in prompt
    assert '"n": {"minimum": 1}}} to: object n: integer' in lossy_family("all but types").render(
        ASK, offered
    )


async def test_no_tenant_is_spared_work_by_a_schema_that_another_has_sent(monkeypatch):
    model, runs, run = Model.of(lossy_family("definitions")), [], TemplateRunner.run
    model.version.model.features.append(pb.FEATURE_CACHE_SALT)
    monkeypatch.setattr(TemplateRunner, "run", lambda *given: runs.append(1) or run(*given))

    async def count_runs(**sender):
        runs.clear()
        await model.plan([tool("f", SCHEMAS[1])], **sender)
        return len(runs)

    first = await count_runs(tenant="alice")
    assert await count_runs(tenant="alice") < first
    assert await count_runs(tenant="bob") == first
    assert await count_runs(tenant="alice", cache_salt="red") == first


def test_references_that_multiply_are_described_and_not_inlined():
    def doubling(n):
        return {"properties": {name: {"$ref": f"#/$defs/D{n + 1}"} for name in "ab"}}

    definitions = {f"D{n}": doubling(n) for n in range(14)} | {"D14": PLACE}
    schema, started = doubling(0) | {"$defs": definitions}, time.process_time()
    prompt = lossy_family("definitions").render(ASK, [tool("f", schema)])
    assert "local spelling" in prompt and len(prompt) < 2 * len(json.dumps(schema))
    assert time.process_time() - started < 1


@pytest.mark.parametrize("loss", ["definitions", "all but types", "defaults, by failing"])
def test_a_malformed_schema_is_still_served(loss):
    chance = random.Random(loss)
    keywords = ["properties", "$ref", "$defs", "anyOf", "items", "type", "required", "enum", "a"]
    leaves = [None, True, 1.5, "", "object", "#", "#/$defs/a", {"type": "null"}]

    def draw(depth):
        return {key: value(depth) for key in chance.sample(keywords, chance.randrange(4))}

    def value(depth):
        if depth > 3 or chance.random() < 0.3:
            return chance.choice(leaves)
        return draw(depth + 1) if chance.random() < 0.7 else [value(depth + 1), value(depth + 1)]

    for _ in range(200):
        assert lossy_family(loss).render(ASK, [tool("f", draw(0))])
