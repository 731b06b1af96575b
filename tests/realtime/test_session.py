import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.chat_models import FLAT_TOOLS
from tests.support.realtime import REPLY, deltas, message, of_type

PCMU = {"type": "audio/pcmu"}


def test_updates_merge_field_by_field(talk):
    detection = talk.session["audio"]["input"]["turn_detection"] | {"threshold": 0.7}
    listening = {"turn_detection": {"threshold": 0.7}, "transcription": {"model": "any"}}
    talk.update(instructions="Be brief.", tracing=None, of_the_future=1)
    talk.update(audio={"input": listening, "output": {"format": PCMU}}, tools=FLAT_TOOLS)
    session = talk.update(
        instructions=None, audio={"input": {"transcription": None}, "output": {"voice": "ash"}}
    )
    audio = {
        "input": talk.session["audio"]["input"] | {"turn_detection": detection},
        "output": {"format": PCMU, "voice": "ash", "speed": 1},
    }
    changes = {"instructions": "Be brief.", "tools": FLAT_TOOLS, "audio": audio}
    assert session == talk.session | changes


def test_items_keep_their_ids_and_go_where_they_are_put(talk):
    assert talk.add(message("b", id="b"))["previous_item_id"] is None
    assert talk.add(message("d", id="d"))["previous_item_id"] == "b"
    assert talk.add(message("a", id="a"), previous_item_id="root")["previous_item_id"] is None
    assert talk.add(message("c", id="c"), previous_item_id="b")["previous_item_id"] == "b"
    assert message("c", id="c").items() <= talk.retrieve("c").items()

    talk.send("conversation.item.delete", item_id="d")
    assert talk.expect("conversation.item.deleted")["item_id"] == "d"
    assert talk.add(message("e"))["previous_item_id"] == "c"


def test_audio_is_refused_once_if_no_model_listens(talk):
    for _ in range(3):
        talk.send("input_audio_buffer.append", audio="AAAA")
    talk.send("input_audio_buffer.clear")
    error = talk.expect("error")["error"]
    assert error["code"] == "unsupported_audio_input"
    assert "no transcription model" in error["message"]
    talk.expect("input_audio_buffer.cleared")


def update(**session):
    return {"type": "session.update", "session": session}


def create(item, **fields):
    return {"type": "conversation.item.create", "item": item, **fields}


def respond(**response):
    return {"type": "response.create", "response": response}


def truncate(**fields):
    return {"type": "conversation.item.truncate", "item_id": "hello", "audio_end_ms": 0} | fields


BAD_EVENTS = [
    ({}, "type must be one of"),
    ({"type": "output_audio_buffer.clear"}, "'output_audio_buffer.clear'"),
    ({"type": "session.update"}, "`session`"),
    (update(instructions="Kept?", audio=[]), "audio must be an object"),
    (update(audio={"output": {"format": {"type": "audio/pcm", "rate": 16_000}}}), "always 24000"),
    (update(audio={"output": {"format": {"type": "audio/opus"}}}), "audio.output.format.type"),
    (update(audio={"output": {"speed": 9}}), "audio.output.speed"),
    (update(output_audio_format="g711_ulaw"), "Use audio.output.format"),
    (update(output_modalities=[]), "output_modalities"),
    (update(max_output_tokens=0), "max_output_tokens"),
    (update(tools=[{"type": "mcp", "server_label": "x"}]), "'mcp'"),
    (update(tools=[{"type": "function"}]), "does not name its function"),
    (update(prompt={"id": "pmpt_1"}), "A stored prompt"),
    (update(model="nothing"), "does not exist"),
    (create(message("Again", id="hello")), "already has an item 'hello'"),
    (create(message("Hi"), previous_item_id="nothing"), "no item 'nothing'"),
    (create({"type": "message", "role": "user"}), "needs content"),
    (create(message("") | {"content": [{"type": "input_text"}]}), "needs text"),
    (create(message("") | {"content": [{"type": "input_smell"}]}), "'input_smell'"),
    (
        create(message("") | {"content": [{"type": "input_audio", "audio": ""}]}),
        "no transcription model",
    ),
    (create({"type": "function_call_output", "call_id": "c", "output": ""}), "call_id 'c'"),
    ({"type": "conversation.item.retrieve", "item_id": "nothing"}, "no item 'nothing'"),
    ({"type": "conversation.item.delete", "item_id": "nothing"}, "no item 'nothing'"),
    (truncate(), "Only an assistant's spoken message"),
    (truncate(audio_end_ms=-1), "audio_end_ms"),
    (respond(input=[{"type": "item_reference", "id": "nothing"}]), "no item 'nothing'"),
    (respond(conversation="other"), "conversation"),
    ({"type": "response.cancel"}, "Cancellation failed"),
]
NOT_EVENTS = ["{", "[]", b"\xff\x00", '{"type": "\\ud800"}', '{"a":' * 200 + "1" + "}" * 200]


def test_a_bad_event_gets_an_error_and_changes_nothing(talk):
    talk.add(message("Hello", id="hello"))
    for event, cause in BAD_EVENTS:
        talk.socket.send(json.dumps(event | {"event_id": "mine"}))
        error = talk.expect("error")["error"]
        assert cause in error["message"], event
        assert (error["type"], error["event_id"]) == ("invalid_request_error", "mine")
    for data in NOT_EVENTS:
        talk.socket.send(data)
        assert talk.expect("error")["error"]["type"] == "invalid_request_error"

    assert talk.update() == talk.session
    events = talk.respond(output_modalities=["text"])
    assert of_type(events, "conversation.item.added")[0]["previous_item_id"] == "hello"
    assert "".join(deltas(events, "output_text")) == REPLY


_ODD_VALUES = st.sampled_from([None, True, -1, 2**70, 0.5, "", "é", [], [None], [{}], {}])


@st.composite
def damaged(draw, value):
    """The value, with one part of it replaced."""
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 9))):
        return draw(_ODD_VALUES)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = draw(damaged(value[key]))
    return copy


_OPTIONS = {
    "model": "hermes",
    "tools": FLAT_TOOLS,
    "tool_choice": {"type": "function", "name": "get_time"},
    "reasoning": {"effort": "low"},
    "seed": 0,
    "max_output_tokens": 1,
    "audio": {"output": {"format": PCMU, "voice": {"id": "ash"}, "seed": 0}},
}
_GOOD_EVENTS = [
    update(**_OPTIONS),
    respond(**_OPTIONS | {"tool_choice": "auto"}, input=[message("Hi")], metadata={"a": "b"}),
    create(message("Hi", id="hello"), previous_item_id="root"),
    create({"type": "function_call", "call_id": "c", "name": "get_time", "arguments": "{}"}),
    truncate(content_index=0),
]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(_GOOD_EVENTS).flatmap(damaged))
def test_no_event_makes_the_router_fail(talk, event):
    talk.socket.send(json.dumps(event))
    talk.send("input_audio_buffer.clear")
    while "input_audio_buffer.cleared" not in (answer := talk.socket.recv(60)):
        assert "server_error" not in answer


def test_the_oldest_items_make_way_unless_the_client_forbids_it(talk):
    long = "x" * 800_000
    talk.add(message("Be brief.", "system"))
    for name in "abc":
        talk.add(message(long, id=name))
    assert talk.expect("conversation.item.deleted")["item_id"] == "a"

    talk.update(truncation="disabled")
    talk.send("conversation.item.create", item=message(long))
    assert talk.expect("error")["error"]["code"] == "conversation_too_large"
    assert talk.retrieve("b")["content"][0]["text"] == long


def test_settings_are_bounded_in_all(talk):
    talk.update(instructions="x" * 600_000)
    talk.send("session.update", session={"tools": [{"name": "f", "description": "x" * 600_000}]})
    assert talk.expect("error")["error"]["code"] == "request_too_large"
