"""No call that breaks a strict schema is read as a call, and no schema makes that check slow."""

import time

import pytest

from tests.support.families import WRITINGS, own_family
from tests.text.replies import read, tool
from tokenwire_protos.validation import RequestError
from tokenwire_router.text.reply.dialects.json_schema.validator import StrictParameters


def accepts(schema, value):
    parameters = StrictParameters(schema)
    parameters.check_schema()
    return parameters.accepts(value)


@pytest.mark.parametrize("name", WRITINGS)
def test_a_call_that_breaks_a_strict_schema_is_content(name):
    family, write = own_family(name), WRITINGS[name].write
    loose = tool("pay", amount={"type": "integer"})
    strict = {"function": loose["function"] | {"strict": True}}
    good, bad = ("pay", {"amount": 10}), ("pay", {"amount": "ten"})

    assert read(family.reply_spec([strict]), [write(good)]).calls == [good]
    assert read(family.reply_spec([loose]), [write(bad)]).calls == [bad]
    refused = read(family.reply_spec([strict]), [write(bad)])
    assert not refused.calls and "ten" in refused.content


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"uniqueItems": True}, [{"a": 1}, {"a": True}], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"pattern": r"^(?!\.)\d+$"}, "12", "١٢"),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a\n"),
        ({"pattern": r"^(?<x>\p{L})\k<x>[^]$"}, "éé\n", "éa\n"),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-02-29t10:00:00.5+01:00", "tomorrow"),
        ({"format": "uri"}, "http://[::1]:80/a%20b?c#d", "a b"),
        ({"format": "ipv6"}, "::ffff:1.2.3.4", "1::2::3"),
        ({"format": "unheard of", "maxLength": 1}, "a", "ab"),
        ({"patternProperties": {"^a": {}}, "additionalProperties": False}, {"ab": 1}, {"b": 1}),
        ({"patternProperties": {"^a": {}}, "unevaluatedProperties": False}, {"ab": 1}, {"b": 1}),
        ({"patternProperties": {"a": {"const": 1}, "b": {}}}, {"ab": 1}, {"ab": 2}),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"type": "string", "nullable": True}, None, 1),
        ({"properties": {"a": {"required": True}}}, {"a": 1}, {}),
        ({"items": {"$ref": "#it"}, "$defs": {"a": {"$anchor": "it", "const": 1}}}, [1], [2]),
        ({"allOf": [{"prefixItems": [{}]}], "unevaluatedItems": False}, [1], [1, 2]),
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_each_draft_and_keyword_is_checked(schema, good, bad):
    assert accepts(schema, good) and not accepts(schema, bad)


def doubling(keyword):
    halves = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return {"$ref": "#/$defs/d0", "$defs": halves | {"d40": draft | {"type": "string"}}} | draft


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (doubling("anyOf"), 1),
        ({"pattern": "^(a|aa)+$"}, "a" * 100 + "!"),
        ({"patternProperties": {"^(a|aa)+$": {}}}, {"a" * 99 + "!": 1}),
        ({"allOf": [{"$ref": "#"}]}, 1),
    ],
    ids=["references", "pattern", "keys", "circle"],
)  # fmt: skip
def test_a_requests_checks_of_one_tool_share_a_limit_of_time(schema, value):
    parameters, start = StrictParameters(schema), time.thread_time()
    assert not any(parameters.accepts(value) for _ in range(100))
    assert time.thread_time() - start < 0.5


def test_a_long_list_of_unique_objects_is_within_the_limit():
    assert accepts({"uniqueItems": True}, [{"a": n} for n in range(3000)])


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"$ref": "other.json#/a"}, "refers to nothing"),
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "((a{999}){999}){999}"}, "too large"),
        ({"required": "é" * 100}, "must be a list of names"),
    ],
)
def test_a_schema_that_could_check_no_call_is_refused_with_its_place(schema, words):
    with pytest.raises(RequestError, match=f"at #/properties/a .*{words}"):
        StrictParameters({"properties": {"a": schema}}).check_schema()
