"""Reads a reply in every way that a request can ask for, and checks that the ways agree."""

import json
import random
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from tokenwire_router.text.reply.parser import ReplyParser
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section


def tool(name, parameters=None, **properties):
    schema = parameters or {"type": "object", "properties": properties}
    function = {"name": name, "description": name, "parameters": schema}
    return {"type": "function", "function": function}


class Read(NamedTuple):
    reasoning: str = ""
    content: str = ""
    calls: list = []
    cut_call: tuple | None = None  # its name, and as much of its arguments as was sent


def read(spec, pieces, **ending):
    parser = ReplyParser(spec)
    events = []
    for piece in pieces:
        if parser.is_plain(piece):
            parser.count([piece], 1)
            events.append(piece)
        else:
            events += parser.feed(piece)
    events += parser.finish(**ending)
    section, texts = CONTENT, {REASONING: "", CONTENT: ""}
    for event in events:
        if isinstance(event, Section):
            section = event
        else:
            assert event
            texts[section] = texts.get(section, "") + event
    reasoning, content = texts.pop(REASONING), texts.pop(CONTENT)
    calls = [(call.name, text) for call, text in texts.items()]
    cut_call = calls.pop() if parser.sections.has_cut_call else None
    assert not cut_call or (section.kind == "call" and not is_json(cut_call[1]))
    return Read(reasoning, content, [(name, json.loads(text)) for name, text in calls], cut_call)


def read_any_way(spec, text, **ending):
    """The grouping changes nothing, and streaming changes nothing unless it cuts a call."""
    chance = random.Random(text)
    cuts = sorted(chance.choices(range(len(text) + 1), k=len(text) // 5))
    groupings = [list(text), [text[a:b] for a, b in pairwise([0, *cuts, len(text)])]]
    streaming = replace(spec, streams_calls=True)
    whole, streamed = read(spec, [text], **ending), read(streaming, [text], **ending)
    for pieces in groupings:
        assert read(spec, pieces, **ending) == whole, text
        assert read(streaming, pieces, **ending) == streamed, text
    if streamed.cut_call:
        assert streamed.calls == whole.calls[: len(streamed.calls)], text
    else:
        assert same_json(streamed, whole), text
    return whole


def same_json(first, second):
    """To Python, true equals 1."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def is_json(text):
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
