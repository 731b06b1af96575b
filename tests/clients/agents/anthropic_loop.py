"""A streamed call and then a whole answer. Runs in the clients' own environment."""

import json
import os
import sys

import anthropic

SCENE = json.loads(os.environ["SCENE"])
SCHEMA = {"type": "object", "properties": {"topic": {"type": "string"}}}
TOOL = {"name": "look_up", "description": "Reads the notes.", "input_schema": SCHEMA}

client = anthropic.Anthropic(
    base_url=SCENE["url"], api_key="the-key", max_retries=0, timeout=SCENE["idleLimit"]
)
messages = [{"role": "user", "content": sys.argv[1]}]
fields = {
    "model": SCENE["model"],
    "system": "Use the notes.",
    "tools": [TOOL | {"eager_input_streaming": True}],
    "thinking": {"type": "adaptive"},
}

with client.messages.stream(messages=messages, max_tokens=500, **fields) as stream:
    num_pieces = sum(event.type == "input_json" for event in stream)
    reply = stream.get_final_message()
thinking, call = reply.content
assert (thinking.thinking, reply.stop_reason) == (SCENE["thought"], "tool_use"), reply
assert (call.name, call.input) == ("look_up", {"topic": SCENE["topic"]}), reply
assert num_pieces > 2, "the arguments came in one piece"

client = client.with_options(timeout=60)
assert client.messages.count_tokens(messages=messages, **fields).input_tokens == (
    reply.usage.input_tokens
)

result = {"type": "tool_result", "tool_use_id": call.id, "content": SCENE["result"]}
history = [*messages, reply.to_param(), {"role": "user", "content": [result]}]
reply = client.messages.create(messages=history, max_tokens=500, **fields)
assert (reply.content[-1].text, reply.stop_reason) == (SCENE["answer"], "end_turn"), reply

try:
    client.messages.create(messages=messages, max_tokens=1, **fields | {"model": "absent"})
except anthropic.NotFoundError as error:
    assert error.body["error"]["type"] == "not_found_error"
else:
    raise AssertionError("a model that is not served answered")
