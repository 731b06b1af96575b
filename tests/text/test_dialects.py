"""What holds for every row of the table, tried on a template of our own for each."""

import random
import re
from dataclasses import replace

import pytest

from tests.support.families import WRITINGS, own_family
from tests.text.replies import Read, read, read_any_way, same_json, tool
from tokenwire_router.text.reply.dialects.table import DIALECTS
from tokenwire_router.text.reply.parser import ReplyParser

pytestmark = pytest.mark.parametrize("name", WRITINGS)

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SAVE = {
    "type": "object",
    "properties": {
        "code": STRING,
        "note": {"anyOf": [STRING, {"type": "null"}]},
        "count": INTEGER,
        "ratio": {"type": "number"},
        "force": {"type": "boolean"},
        "tags": {"type": "array", "items": STRING},
        "tree": {"$ref": "#/$defs/Tree"},
    },
    "$defs": {
        "Tree": {"properties": {"label": STRING, "kids": {"items": {"$ref": "#/$defs/Tree"}}}}
    },
}
TOOLS = [tool("files.save-as", SAVE), tool("get_time"), tool("ask", city=STRING, days=INTEGER)]
ASKING = ("ask", {"city": "Oslo", "days": 12})
AWKWARD = ['"', "'", "\\", "{", "}", "]", ")", "<", " ", "\n", "\t", "é", "🎉", "12", "\\n", "true"]
_TAG = r"</?[^<>]*>|\[[A-Z_]+\]"


def written(name, calls):
    writing = WRITINGS[name]
    calls = calls[:1] if writing.between is None else calls
    return writing.write(*calls), calls


def random_calls(name, chance):
    own_marks = re.findall(_TAG, WRITINGS[name].write(("other", {"other": "a"})))

    def text():
        # Bare text cannot hold two marks in a row: a closing one and the next would end it.
        parts = [chance.choice(chance.choice([AWKWARD, own_marks or AWKWARD])) for _ in range(4)]
        return "".join(f"a{part}b" if part in own_marks else part for part in parts)

    def tree(depth):
        return {"label": text(), "kids": [tree(depth - 1) for _ in range(depth)]}

    values = {
        "code": text,
        "note": lambda: chance.choice([None, text()]),
        "count": lambda: chance.choice([0, -7, 10**20]),
        "ratio": lambda: chance.choice([0.5, -1e-7, 3]),
        "force": lambda: chance.random() < 0.5,
        "tags": lambda: [text() for _ in range(chance.randrange(3))],
        "tree": lambda: tree(chance.randrange(3)),
    }
    keys = (chance.sample(list(values), chance.randrange(4)) for _ in range(chance.randint(1, 3)))
    return [("files.save-as", {key: values[key]() for key in some}) for some in keys]


def test_the_row_is_chosen_by_its_template(name):
    assert WRITINGS.keys() == DIALECTS.keys()
    assert own_family(name).tokenizer.profile.dialect_name == name


def test_random_calls_survive_writing_and_reading(name):
    spec, chance = own_family(name).reply_spec(TOOLS), random.Random(name)
    thought = "Hm.".join(WRITINGS[name].thought)
    for _ in range(12):
        text, calls = written(name, random_calls(name, chance))
        found = read_any_way(spec, thought + text)
        assert same_json(found, Read("Hm.", "", calls)), text


def test_an_answer_is_told_from_the_reasoning(name):
    writing = WRITINGS[name]
    text = "Hm.".join(writing.thought) + "It is <b>7</b> [1] {now}.".join(writing.answer)
    for tools in ([], TOOLS):
        found = read_any_way(own_family(name).reply_spec(tools), text)
        assert found == Read("Hm.", "It is <b>7</b> [1] {now}.")


def test_a_reply_cut_anywhere_has_only_calls_that_were_finished(name):
    whole = own_family(name).reply_spec(TOOLS)
    text, calls = written(name, [ASKING, ("get_time", {})])
    for end in range(len(text)):
        held = read(whole, [text[:end]], is_cut=True)
        streamed = read(replace(whole, streams_calls=True), [text[:end]], is_cut=True)
        assert held.calls == streamed.calls == calls[: len(held.calls)], text[:end]
        assert held.calls or held.content == text[:end]


def test_a_reply_that_lacks_any_mark_has_no_call_but_those_meant(name):
    whole = own_family(name).reply_spec(TOOLS)
    text, calls = written(name, [ASKING, ("ask", {"city": "Rome", "days": 3})])
    marks = re.finditer(rf"{_TAG}|[][{{}}()\"',:=]|arguments|parameters?", text)
    spans = [mark.span() for mark in marks if not re.search("city|days", mark[0])]
    for start, end in spans:
        damaged = text[:start] + text[end:]
        for spec in (whole, replace(whole, streams_calls=True)):
            found = read(spec, [damaged])
            offered = [call for call in found.calls if call[0] == "ask"]
            assert all(call in calls for call in offered), damaged
            assert len(found.calls) == len(calls) or found.content or found.cut_call, damaged


def test_scraps_of_calls_read_the_same_however_they_come(name):
    spec, chance = own_family(name).reply_spec(TOOLS), random.Random(name)
    call, _ = written(name, [ASKING, ("get_time", {})])
    for _ in range(15):
        scraps = [call[slice(*sorted(chance.sample(range(len(call)), 2)))] for _ in range(3)]
        parts = [call, *scraps, *AWKWARD[:6], *WRITINGS[name].thought]
        read_any_way(spec, "".join(chance.choices(parts, k=4)), is_cut=chance.random() < 0.5)


def test_the_name_and_a_long_value_are_sent_as_they_are_written(name):
    parser = ReplyParser(own_family(name).reply_spec(TOOLS, streams_calls=True))
    text, _ = written(name, [("ask", {"city": "A long name"})])
    section, *pieces = parser.feed(text[: text.index("long") + 4])
    assert (section.name, "".join(pieces)) == ("ask", '{"city": "A long')
    assert parser.feed(" name") == [" name"]


def test_without_parallel_calls_the_first_closes_the_reply(name):
    parser = ReplyParser(own_family(name).reply_spec(TOOLS, allows_parallel_calls=False))
    text, _ = written(name, [ASKING, ("ask", {"city": "Rome"})])
    parser.feed(text.partition("Rome")[0] + "...")
    assert parser.sections.has_calls and parser.sections.is_closed
