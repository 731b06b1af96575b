"""The parts of a session that need no socket."""

import pytest

from tokenwire_router.api.realtime.items import FunctionCall, GivenItem, Message, to_builder
from tokenwire_router.api.realtime.timeline import Timeline
from tokenwire_router.api.structs import to_struct
from tokenwire_router.speech.events import SpokenSegment
from tokenwire_router.text.prompt.messages import template_messages


def item(**fields):
    return to_struct(fields, GivenItem).to_item()


def says(role, text):
    return item(role=role, content=[{"type": "text", "text": text}])


def calls(call_id):
    return item(type="function_call", call_id=call_id, name="f", arguments="{}")


def result(call_id, text):
    return item(type="function_call_output", call_id=call_id, output=text)


def outline(*items):
    return [
        (message["role"], message["content"], *(c["id"] for c in message.get("tool_calls", ())))
        for message in template_messages(to_builder("", items).build())
    ]


def test_a_late_result_follows_its_call():
    items = [says("user", "Go"), calls("a"), calls("b"), says("user", "Well?")]
    assert outline(*items, result("b", "2"), result("a", "1")) == [
        ("user", "Go"),
        ("assistant", "", "a", "b"),
        ("tool", "1"),
        ("tool", "2"),
        ("user", "Well?"),
    ]


def test_messages_can_go_to_a_thread_while_their_items_are_still_written():
    message, call = Message(), FunctionCall("a", "f")
    message.write("So far")
    builder = to_builder("", [says("user", "Go"), message, call])
    message.write(", and more")
    call.status = "completed"
    assert template_messages(builder.build())[1:] == [{"role": "assistant", "content": "So far"}]


def test_calls_in_a_row_are_turns_of_their_own_even_with_one_id():
    items = [says("user", "Go"), calls("a"), result("a", "1"), calls("a"), result("a", "2")]
    turn = ("assistant", "", "a")
    assert outline(*items) == [("user", "Go"), turn, ("tool", "1"), turn, ("tool", "2")]


def test_a_cut_call_and_a_result_whose_call_is_gone_stay_out_of_the_prompt():
    cut = calls("a")
    cut.status = "incomplete"
    assert outline(says("user", "Go"), cut, result("b", "1")) == [("user", "Go")]


@pytest.mark.parametrize(
    ("heard_s", "heard"),
    [
        (0.5, "One two"),
        (1.2, "One two ten six."),  # in the pause, and the code is not reached
        (2.0, "One two ten six.\n```code```\n你好"),
        (3.5, "One two ten six.\n```code```\n你好世界 And then there"),
        (99, "One two ten six.\n```code```\n你好世界 And then there was no"),
    ],
)
def test_what_was_heard(heard_s, heard):
    unfinished = " And then there was no more of it to be heard"
    timeline = Timeline(speed=1)
    for text, start_s in (("One two ten six.", 0), ("你好世界", 1.5)):
        timeline.begin(text, start_s)
        timeline.end(SpokenSegment(text, start_s, start_s + 1))
    timeline.begin(unfinished, 2.5)
    timeline.sent_s = 4
    transcript = f"One two ten six.\n```code```\n你好世界{unfinished}. Nor this."
    assert transcript[: timeline.count_heard(transcript, heard_s)] == heard
