import gzip
import json

import pytest

from tests.support.chat_models import TOOLS
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    call,
    chat_body,
    deltas_of,
    get,
    open_request,
    read_events,
)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


# The fields that spoil a good request, and the status, parameter and words of the refusal.
BAD_FIELDS = [
    ({"model": "nothing"}, 404, "model", "'nothing' does not exist"),
    ({"model": None}, 400, "model", "missing"),
    ({"messages": "Hello"}, 400, "messages", "Expected `array`, got `str`"),
    ({"messages": []}, 400, "messages", "length >= 1"),
    ({"messages": [{"role": "king", "content": ""}]}, 400, "messages[0].role", "'king'"),
    (user(7), 400, "messages[0].content", "got `int`"),
    (user("half a pair: \ud83d"), 400, None, "invalid Unicode"),
    (user([{"type": "image_url", "image_url": {}}]), 400, "messages", "'image_url'"),
    (user("word " * 9000), 400, "messages", "maximum context length is 8192"),
    (user("word " * 3_000_000), 400, "messages", "maximum context length is 8192"),
    (user("x" * (32 << 20)), 413, None, "32 MiB"),
    ({"temperature": "hot"}, 400, "temperature", "got `str`"),
    ({"temperature": -1}, 400, "temperature", "from 0 to 2"),
    ({"temperature": 2.5}, 400, "temperature", "from 0 to 2"),
    ({"top_p": 1.5}, 400, "top_p", "at most 1"),
    ({"max_tokens": 0}, 400, "max_tokens", "at least 1"),
    ({"max_tokens": 2**40}, 400, "max_tokens", "<= 4294967295"),
    ({"n": 129}, 400, "n", "<= 128"),
    ({"stop": ["x"] * 33}, 400, "stop", "32"),
    ({"stop": "x" * 1025}, 400, "stop", "1024"),
    ({"stop_token_ids": [1] * 129}, 400, "stop_token_ids", "128"),
    ({"logprobs": True, "top_logprobs": 21}, 400, "top_logprobs", "20"),
    ({"max_completion_tokens": 0}, 400, "max_completion_tokens", ">= 1"),
    ({"stop_token_ids": [49152]}, 400, "stop_token_ids", "outside the vocabulary"),
    ({"logit_bias": dict.fromkeys(range(1025), 1)}, 400, "logit_bias", "1024"),
    ({"logit_bias": {"49152": 1}}, 400, "logit_bias", "outside the vocabulary"),
    ({"logit_bias": {"cat": 1}}, 400, "logit_bias", "'cat'"),
    ({"metadata": nested(128)}, 400, None, "128 levels"),
    ({"messages": user("")["messages"] * 16_385}, 400, "messages", "<= 16384"),
    ({"tools": TOOLS * 513}, 400, "tools", "<= 1024"),
    ({"tools": TOOLS}, 400, "tools", "template does not support tools"),
    ({"tools": [{"type": "custom"}]}, 400, "tools", "'custom'"),
    ({"tools": [{"function": {"name": 'a"b'}}]}, 400, "tools[0].function.name", "regex"),
    ({"tool_choice": "required"}, 400, "tool_choice", "no tools"),
    ({"tools": TOOLS, "tool_choice": {"function": {"name": "f"}}}, 400, "tool_choice", "'f'"),
    ({"functions": [{"name": "f"}]}, 400, "functions", "not supported"),
    ({"response_format": {"type": "json_schema"}}, 400, "response_format", "needs a schema"),
    ({"response_format": {"type": "json_object"}}, 400, "response_format", "cannot enforce"),
    ({"logprobs": True}, 400, "logprobs", "gives no logprobs"),
    ({"top_logprobs": 2}, 400, "top_logprobs", "needs logprobs"),
    ({"guided_regex": "a+"}, 400, "guided_regex", "not supported"),
    ({"chat_template": "{{ 1 }}"}, 400, "chat_template", "not supported"),
    ({"input": "Hi", "previous_response_id": "r"}, 400, "previous_response_id", "not found"),
    ({"input": "Hi", "tool_choice": {"type": "web_search"}}, 400, "tool_choice", "'web_search'"),
    ({"input": "Hi", "max_output_tokens": 0}, 400, "max_output_tokens", "at least 1"),
    ({"input": "Hi", "text": {"format": {"type": "json_schema"}}}, 400, "text.format", "schema"),
    ({"input": [{"type": "item_reference", "id": "x"}]}, 404, "input", "'x' not found"),
    ({"input": user([{"type": "input_image"}])["messages"]}, 400, "input", "'input_image'"),
    ({"input": "word " * 9000}, 400, "input", "maximum context length is 8192"),
    ({"prompt": "a", "echo": True, "logprobs": 1}, 400, "logprobs", "gives no logprobs"),
    ({"prompt": "a", "suffix": "b"}, 400, "suffix", "not supported"),
    ({"prompt": ""}, 400, "prompt", "empty"),
    ({"prompt": []}, 400, "prompt", "empty"),
    ({"prompt": [1, 49152]}, 400, "prompt", "49152, which is outside the vocabulary"),
    ({"prompt": [1, -1]}, 400, "prompt[1]", ">= 0"),
    ({"prompt": [1, "two"]}, 400, "prompt", "mixes"),
    ({"prompt": [1] * 8192}, 400, "prompt", "maximum context length is 8192"),
    ({"prompt": ["a", "b"], "n": 65}, 400, "prompt", "128"),
]


@pytest.fixture(scope="module", autouse=True)
def bystander(router):
    """A stream that is open while the bad requests come, and must not notice them."""
    body = chat_body(stream=True, seed=1, max_tokens=2000)
    with open_request(router, CHAT, body) as connection:
        response = connection.getresponse()
        yield
        events = list(read_events(response))
    assert "".join(deltas_of(events)) == " word" * 2000 and events[-1] == "[DONE]"


@pytest.mark.parametrize(("fields", "status", "param", "words"), BAD_FIELDS)
def test_a_bad_field_is_named_the_same_streamed_or_not(router, fields, status, param, words):
    path = COMPLETIONS if "prompt" in fields else RESPONSES if "input" in fields else CHAT
    whole, streamed = (call(router, path, chat_body(stream=s) | fields) for s in (False, True))

    assert (whole.status, whole.error["param"]) == (status, param)
    assert words in whole.error["message"]
    assert set(whole.error) == {"message", "type", "param", "code"}
    assert (whole.error["code"] == "context_length_exceeded") == ("context length" in words)
    assert (streamed.status, streamed.body) == (whole.status, whole.body)


@pytest.mark.parametrize(
    ("data", "encoding", "status", "words"),
    [
        (b"", "identity", 400, "not valid JSON"),
        (b'{"model": "replay",', "identity", 400, "not valid JSON"),
        (b"[1]", "identity", 400, "JSON object"),
        (b'{"model": "caf\xe9"}', "identity", 400, "invalid Unicode"),
        (b"[" * 100_000, "identity", 400, "128 levels"),
        (gzip.compress(b" " * (100 << 20), 1), "gzip", 413, "32 MiB"),
        (b"this is not gzip", "gzip", 400, "gzip"),
    ],
    ids=["empty", "cut short", "array", "latin-1", "deep", "inflates", "not gzip"],
)
def test_a_bad_body_is_named(router, data, encoding, status, words):
    reply = call(router, CHAT, data, {"Content-Encoding": encoding})
    assert reply.status == status and words in reply.error["message"]


def test_a_request_at_the_limits_is_served(router):
    body = chat_body(
        n=128,
        max_tokens=1,
        stop=["x" * 1024] * 32,
        stop_token_ids=[49151] * 128,
        logit_bias=dict.fromkeys(range(1024), 1),
        metadata=nested(127),
    )
    assert len(call(router, CHAT, body).json()["choices"]) == 128


def test_unknown_routes_and_methods_get_the_same_error_shape(router):
    assert "/v1/nothing" in get(router, "/v1/nothing").error["message"]
    reply = get(router, CHAT)
    assert (reply.status, reply.error["type"]) == (405, "invalid_request_error")
