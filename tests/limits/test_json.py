import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import inspect

from tests.limits.support import completion
from tests.support.clients import CHAT, COMPLETIONS, RESPONSES, call, chat_body
from tests.support.conversations import conversation, parse
from tokenwire_router.api.anthropic.messages import MessagesRequest
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.openai.responses import ResponsesRequest
from tokenwire_router.api.realtime import client_events
from tokenwire_router.api.realtime.options import Options
from tokenwire_router.errors import Failure
from tokenwire_router.runtime.bounded_json import _count_values, decode_object

TRICKY_TEXT = st.text('\\",:[]{}aé😀\n')
JSON_VALUES = st.recursive(
    st.none() | st.integers() | TRICKY_TEXT,
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TRICKY_TEXT, inner, min_size=1),
    max_leaves=20,
)


def called_with(arguments):
    calls = [{"id": "a", "function": {"name": "f", "arguments": arguments}}]
    return {"role": "assistant", "tool_calls": calls}


@pytest.mark.parametrize(
    "make_fields",
    [
        lambda: {"ignored": [[]] * 400_000},
        lambda: {"ignored": [0] * 3_200_001},
        lambda: {"logit_bias": dict.fromkeys(range(400_001), 1)},
        lambda: {"messages": [called_with(json.dumps({"a": [[]] * 100_000}))] * 4},
    ],
    ids=["lists", "numbers", "keys", "inside the strings of arguments"],
)
def test_too_many_values_are_refused_by_name(router, make_fields):
    reply = call(router, CHAT, chat_body(**make_fields()))
    assert reply.status == 400 and "limit of 3200000 values" in reply.error["message"]


@pytest.mark.parametrize(("depth", "is_parsed"), [(128, True), (129, False), (600, False)])
def test_arguments_that_are_nested_past_the_limit_are_kept_as_text(depth, is_parsed):
    arguments = '{"a":' * depth + '"<|im_end|>"' + "}" * depth
    [turn] = conversation([called_with(arguments)]).turns
    assert turn.calls[0].arguments == (
        json.loads(arguments) if is_parsed else {"raw_arguments": arguments}
    )


def test_the_longest_list_of_token_ids_and_text_that_looks_like_json_pass(router):
    reply = call(router, COMPLETIONS, completion(prompt=[49151] * (2**21 - 1)))
    assert reply.json()["usage"]["prompt_tokens"] == 2**21 - 1
    assert call(router, COMPLETIONS, completion(user='["\\",{}],' * 500_000)).status == 200


@given(JSON_VALUES, st.booleans())
def test_values_are_counted_exactly_whatever_their_strings_hold(value, ensure_ascii):
    def count(value):
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list):
            return 8 + sum(map(count, value))
        return 8 if isinstance(value, str) else 1

    data = json.dumps(value, ensure_ascii=ensure_ascii).encode()
    assert _count_values(data) == count(value) - 1  # the outermost is not counted


@pytest.mark.parametrize("half", [r"\ud83d", r"\uDE00", r"\ud83d\u0041", r"\ud83d\n"])
@pytest.mark.parametrize("rest", ['"}', 'ab"}', '"}\n', '", "model": "replay"}'])
def test_half_a_surrogate_pair_is_named_wherever_it_stands(half, rest):
    with pytest.raises(Failure, match="invalid Unicode"):
        decode_object(f'{{"user": "{half}{rest}'.encode())


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, chat_body(response_format={"type": None})),
        (CHAT, chat_body(tool_choice="none", tools=[{"type": None, "function": {"name": "f"}}])),
        (RESPONSES, {"model": "replay", "input": "Hi", "text": {"format": None, "x": None}}),
    ],
)
def test_a_nested_null_counts_as_absent(router, path, body):
    assert call(router, path, body | {"max_tokens": 1}).status == 200


def test_nulls_in_schemas_arguments_and_variables_stay():
    free = {"type": None, "const": 2.0, "inner": {"default": None}}
    body = {
        "model": "m",
        "messages": [called_with(free)],
        "audio": {"voice": "v", "format": "wav", "speed": None, "sample_rate": 16000.0},
        "tools": [{"type": None, "function": {"name": "f", "parameters": free}}],
        "response_format": {"type": None, "json_schema": {"schema": free}},
        "chat_template_kwargs": free,
    }
    fields = parse(ChatRequest, **body)

    assert (fields.audio.speed, fields.audio.sample_rate) == (1, 16000)
    kept = [
        fields.messages[0].tool_calls[0].function.arguments,
        fields.tools[0].function.parameters,
        fields.response_format.json_schema.schema,
        fields.chat_template_kwargs,
    ]
    assert json.dumps(kept) == json.dumps([free] * 4)


def test_a_nested_null_that_is_needed_is_named(router):
    reply = call(router, CHAT, chat_body(messages=[{"role": None, "content": "Hi"}]))
    assert reply.status == 400 and reply.error["param"] == "messages[0].role"


def optional_fields_in_lists(kind, is_in_list=False, parents=()):
    """Each as its name and its type, at any depth."""
    if isinstance(kind, inspect.StructType) and kind.cls not in parents:
        for field in kind.fields:
            if is_in_list and not field.required:
                is_described = isinstance(field.type, inspect.Metadata)
                yield (
                    f"{kind.cls.__name__}.{field.name}",
                    field.type.type if is_described else field.type,
                )
            yield from optional_fields_in_lists(field.type, is_in_list, (*parents, kind.cls))
    elif isinstance(kind, inspect.ListType):
        yield from optional_fields_in_lists(kind.item_type, True, parents)
    elif isinstance(kind, inspect.UnionType):
        for member in kind.types:
            yield from optional_fields_in_lists(member, is_in_list, parents)


@pytest.mark.parametrize(
    "shape", [ChatRequest, ResponsesRequest, MessagesRequest, Options, client_events.ResponseFields]
)
def test_every_option_in_a_list_may_be_null(shape):
    fields = dict(optional_fields_in_lists(inspect.type_info(shape)))
    assert fields
    typed = {name: kind for name, kind in fields.items() if not isinstance(kind, inspect.AnyType)}
    assert [name for name, kind in typed.items() if not getattr(kind, "includes_none", 0)] == []


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("stream", "true"),
        ("enable_thinking", "false"),
        ("tool_stream", 1),
        ("thinking_token_budget", "128"),
        ("thinking_token_budget", -2),
        ("prompt_cache_key", 7),
        ("cache_salt", {"tenant": 7}),
        ("cache_salt", "x" * 1025),
    ],
)
def test_a_value_of_the_wrong_type_or_size_is_refused_by_name(field, value):
    with pytest.raises(Failure) as refusal:
        parse(ChatRequest, **chat_body(**{field: value}))
    assert refusal.value.param == field


def test_a_whole_surrogate_pair_is_not_blamed_for_other_damage():
    with pytest.raises(Failure, match="not valid JSON"):
        decode_object(rb'{"user": "\ud83d\ude00", }')


@pytest.mark.parametrize("ending", ["", "\\\\", '\\"', "\\n"])
@pytest.mark.parametrize("length", [(16 << 10) - 4, (16 << 10) - 3, 100_000])
def test_long_plain_strings_change_no_count_of_values(length, ending):
    def count(text):
        return _count_values(f'["{text}{ending}{text}", [1, 2], {{"a": "{text},"}}]'.encode())

    assert count("A" * length) == count("A")
