"""Each field and type of the SDKs' requests is read, refused by name, or listed as harmless."""

import re
from typing import Literal

import pytest
from typing_extensions import TypedDict

from tests.api.census import listed
from tests.api.census.walk import IGNORED, NOTED, READ, REFUSED, Census


@pytest.fixture(scope="module")
def edges():
    from tests.api.census.edges import EDGES  # the SDKs take seconds to import

    return EDGES


def to_regex(word):
    """A word that begins with a letter matches whole names only."""
    start = r"(?:^|\.)" if word[0].isalpha() else ""
    return re.compile(start + re.escape(word).replace(r"\*", ".*") + "$")


def last_field(path):
    return re.sub(r"\[.*?]", "", path).rpartition(".")[2]


@pytest.mark.parametrize("edge", listed.REFUSED)
def test_every_place_is_read_or_listed(edges, edge):
    ask, setting, shapes = edges[edge]
    fates = {pair for shape in shapes for pair in Census(ask, setting).walk(shape)}
    words = {
        REFUSED: listed.REFUSED[edge].split(),
        NOTED: listed.NOTED.get(edge, "").split(),
        IGNORED: " ".join(listed.HARMLESS.get(edge, {}).values()).split(),
    }
    unlisted, outdated = {pair for pair in fates if pair[1] != READ}, []
    known = listed.HARMLESS_INSIDE.get(edge, "").split()
    assert len(fates) > len(unlisted)
    for fate, its_words in words.items():
        paths = [path for path, found in fates if found == fate]
        for word in its_words:
            found = {(path, fate) for path in filter(to_regex(word).search, paths)}
            if fate == IGNORED and word.endswith("*"):
                found = {pair for pair in found if last_field(pair[0]) in known}
            unlisted -= found
            outdated += [] if found else [word]
    assert not unlisted, f"Read these, refuse them, or list them: {sorted(unlisted)}"
    assert not outdated


def test_a_new_field_or_type_is_found_even_where_its_name_is_known(edges):
    class Block(TypedDict, total=False):
        type: Literal["text", "hologram"]
        text: str
        title: str

    class Message(TypedDict, total=False):
        role: Literal["user"]
        content: list[Block]

    class Request(TypedDict, total=False):
        messages: list[Message]
        top_k: int
        mood: str

    ask, setting, _ = edges["messages"]
    body = setting[""] | {"model": "m"}
    setting = setting | {"": body, "messages[user]": {"content": []}}
    assert {
        ("top_k", READ),
        ("mood", IGNORED),
        ("messages[user].content[text].text", READ),
        ("messages[user].content[text].title", IGNORED),
        ("messages[user].content[hologram]", REFUSED),
    } <= set(Census(ask, setting).walk(Request))
