"""Asks a router about images, on each of its routes."""

import base64
import json
import secrets
from contextlib import contextmanager
from dataclasses import replace

from websockets.sync.client import connect

from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, MESSAGES, RESPONSES, call
from tests.support.realtime import Talk, deltas, realtime_url
from tests.support.replies import END_OF_TURN
from tests.support.vision import picture, seeing_replay_worker

ANSWER = "A red disc."
_PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text or '<image>' }}{% endfor %}{% endif %}"
)
_HERMES = CHAT_MODELS["hermes"]
SEEING_MODEL = replace(
    _HERMES,
    template=_HERMES.template.replace("{{ m.content }}", _PARTS),
    special_marks=("<image>",),
)


def encoded(file):
    return base64.b64encode(file).decode()


def data_url(file):
    return f"data:image/png;base64,{encoded(file)}"


def chat_part(part):
    """A part of a chat's message, from a text, a file or the part itself."""
    if isinstance(part, bytes):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "text", "text": part} if isinstance(part, str) else part


def item_part(part):
    if isinstance(part, bytes):
        return {"type": "input_image", "image_url": data_url(part)}
    return {"type": "input_text", "text": part} if isinstance(part, str) else part


def block(part):
    if isinstance(part, bytes):
        source = {"type": "base64", "media_type": "image/png", "data": encoded(part)}
        return {"type": "image", "source": source}
    return chat_part(part)


def user(to_part, *parts):
    return {"role": "user", "content": [to_part(part) for part in parts]}


def screenshots(files):
    """The messages of an agent that has taken each of these screenshots."""
    messages = [user(chat_part, "Look around.")]
    for n, file in enumerate(files):
        look = {"id": f"call_{n}", "function": {"name": "look", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": look["id"], "content": [chat_part(file)]}
        messages += {"role": "assistant", "tool_calls": [look]}, result
    return messages


def _json(router, path, **body):
    reply = call(router, path, body | {"temperature": 0})
    assert reply.status == 200, reply.body
    return reply.json()


def ask_chat(router, model, parts, max_tokens=16):
    messages = [user(chat_part, *parts)]
    reply = _json(router, CHAT, model=model, messages=messages, max_tokens=max_tokens)
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


def ask_responses(router, model, parts, max_tokens=16):
    items = [user(item_part, *parts)]
    reply = _json(router, RESPONSES, model=model, input=items, max_output_tokens=max_tokens)
    return reply["output"][0]["content"][0]["text"], reply["usage"]["input_tokens"]


def ask_messages(router, model, parts, max_tokens=16):
    messages = [user(block, *parts)]
    reply = _json(router, MESSAGES, model=model, messages=messages, max_tokens=max_tokens)
    usage = reply["usage"]
    return reply["content"][0]["text"], usage["input_tokens"] + usage["cache_read_input_tokens"]


@contextmanager
def text_session(router, model):
    with connect(realtime_url(router, model), proxy=None) as socket:
        talk = Talk(socket)
        talk.update(output_modalities=["text"])
        yield talk


def ask_realtime(router, model, parts, max_tokens=16):
    """It samples as the model recommends, since Realtime has no temperature."""
    with text_session(router, model) as talk:
        talk.add({"type": "message"} | user(item_part, *parts))
        events = talk.respond(max_output_tokens=max_tokens)
    response = events[-1]["response"]
    assert response["status"] != "failed", json.dumps(response)
    return "".join(deltas(events, "output_text")), response["usage"]["input_tokens"]


# Each gives the reply's text, and how many tokens its prompt had.
ROUTES = [ask_chat, ask_responses, ask_messages, ask_realtime]


def new_picture(size=(64, 64)):
    """A file that no worker has seen. A replay worker counts a token for each 32 by 32 pixels."""
    return picture("red", size) + secrets.token_bytes(8)


def seeing_worker(cluster, *flags, answer=ANSWER, **script):
    """A replay worker that sees, whose template takes tools."""
    folder = cluster.folder / "seeing"
    if not folder.exists():
        SEEING_MODEL.write(folder)
    reply = [*SEEING_MODEL.encode(answer), END_OF_TURN]
    script = {"model": folder, "image_token_id": SEEING_MODEL.encode("<image>")[0]} | script
    return seeing_replay_worker(cluster, [reply], *flags, **script)
