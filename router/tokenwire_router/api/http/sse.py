"""Server-sent events. There are no `id:` or `retry:` lines, which crash SDKs."""

from typing import Any

import msgspec

CONTENT_TYPE = "text/event-stream; charset=utf-8"
COMMENT = b": keep-alive\n\n"
DONE = b"data: [DONE]\n\n"
PLACEHOLDER = "\0"
BLANK = b"\0"  # no JSON holds this byte

encode_json = msgspec.json.Encoder().encode


def event(value: Any) -> bytes:
    return b"data: %b\n\n" % encode_json(value)


def named_event(name: str, /, **fields: Any) -> bytes:
    """An event with its name twice: some clients read it from its line, some from the JSON."""
    return b"event: %b\n%b" % (name.encode(), event({"type": name, **fields}))


def event_template(data: bytes) -> bytes:
    """An event with a `BLANK` for each `PLACEHOLDER` in it, so that a token needs no JSON object.

    Fill it with `template.replace(BLANK, encode_json(text))`.
    """
    return data.replace(encode_json(PLACEHOLDER), BLANK)
