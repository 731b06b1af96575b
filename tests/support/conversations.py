"""Conversations and reply specs, made as a chat request makes them."""

import json

from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.structs import to_struct
from tokenwire_router.runtime.bounded_json import decode_object

ASK = [{"role": "user", "content": "Hi"}]


def parse(shape, **fields):
    """The body of a request, as its route reads it."""
    return to_struct(decode_object(json.dumps({"model": "m", **fields}).encode())[0], shape)


def conversation(messages=ASK, tools=(), variables=None, **fields):
    chat = parse(
        ChatRequest, messages=messages, tools=tools, chat_template_kwargs=variables, **fields
    )
    return chat.to_request(0).prompt


def reply_spec(tokenizer, asked, prompt=None, *, is_constrained=False, streams_calls=False):
    """How the reply to the conversation `asked` is read. `prompt` replaces its rendering."""
    prompt = tokenizer.render_chat(asked) if prompt is None else prompt
    asked.schema = {} if is_constrained else None
    return tokenizer.reply_spec(asked, prompt, streams_calls=streams_calls)
