import json
from itertools import groupby

import pytest

from tests.support.chat_models import FLAT_TOOLS, TOOLS
from tests.support.clients import CHAT, call, engine_load
from tests.support.processes import wait_until
from tests.support.realtime import (
    CALLING,
    CALLS,
    FAILING_SEED,
    MODEL,
    RAMBLING,
    REMARK,
    REPLY,
    SENTENCES,
    SILENT,
    audio_in,
    deltas,
    message,
    of_type,
    talking,
)

TEXT = ["text"]
READ_ALOUD = "Read the user text aloud verbatim. Be calm."
BYTES_PER_SENTENCE = 50 * 960


def outcome(events):
    response = events[-1]["response"]
    return response["status"], response["status_details"]


def prompt_tokens(router, messages, **fields):
    body = {"model": "hermes", "messages": messages, "max_tokens": 1, **fields}
    return call(router, CHAT, body).json()["usage"]["prompt_tokens"]


def test_a_spoken_turn(talk):
    question = talk.add(message("Hello"))["item"]
    events = talk.respond(metadata={"turn": "1"})
    kinds = ("delta" if e["type"].endswith(".delta") else e["type"] for e in events)
    assert [kind for kind, _ in groupby(kinds)] == [
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "delta",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "response.output_item.done",
        "conversation.item.done",
        "response.done",
    ]
    assert "".join(deltas(events, "output_audio_transcript")) == REPLY  # with no reasoning
    assert len(audio_in(events)) == len(SENTENCES) * BYTES_PER_SENTENCE
    assert events[2]["previous_item_id"] == question["id"]

    created, done = events[0]["response"], events[-1]["response"]
    assert created["metadata"] == done["metadata"] == {"turn": "1"}
    [item] = done["output"]
    assert (done["status"], item["status"]) == ("completed", "completed")
    assert item["content"] == [{"type": "output_audio", "transcript": REPLY}]
    assert done["usage"]["output_token_details"]["audio_tokens"] == 50 * len(SENTENCES)
    assert talk.retrieve(item["id"]) == item


def test_a_reply_as_text_and_its_token_limit(talk):
    talk.update(output_modalities=TEXT)
    events = talk.respond()
    assert "".join(deltas(events, "output_text")) == REPLY and not audio_in(events)
    assert of_type(events, "response.output_text.done")[0]["text"] == REPLY

    events = talk.respond(seed=RAMBLING, max_output_tokens=3)
    assert outcome(events) == ("incomplete", {"type": "incomplete", "reason": "max_output_tokens"})
    assert events[-1]["response"]["output"][0]["status"] == "incomplete"
    assert talk.respond(seed=SILENT, output_modalities=["audio"])[-1]["response"]["output"] == []


def test_a_tool_loop_gives_the_model_the_prompt_that_chat_would(router, talk):
    talk.update(instructions="Be brief.", tools=FLAT_TOOLS)
    talk.add(message("Weather?"))
    events = talk.respond(seed=CALLING)
    said, *made = events[-1]["response"]["output"]
    assert said["content"][0]["transcript"] == REMARK
    assert [(item["name"], json.loads(item["arguments"])) for item in made] == CALLS
    assert len(audio_in(events)) == BYTES_PER_SENTENCE

    arguments = deltas(events, "function_call_arguments")
    assert len(arguments) > len(CALLS)
    assert "".join(arguments) == "".join(item["arguments"] for item in made)
    kinds = [event["type"] for event in events]
    first_call_done = kinds.index("response.function_call_arguments.done")
    assert "response.output_audio.delta" not in kinds[first_call_done:]

    for item in made:
        talk.add({"type": "function_call_output", "call_id": item["call_id"], "output": "7"})
    calls = [{"id": i["call_id"], "function": {**i}} for i in made]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": REMARK, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": item["call_id"], "content": "7"} for item in made),
    ]
    usage = talk.respond(output_modalities=TEXT)[-1]["response"]["usage"]
    assert usage["input_tokens"] == prompt_tokens(router, messages, tools=TOOLS)


def test_a_cut_call_is_never_complete(talk):
    cut_at = len(MODEL.encode(REMARK + MODEL.write_call(*CALLS[0]).partition("days")[0]))
    events = talk.respond(seed=CALLING, tools=FLAT_TOOLS, max_output_tokens=cut_at)
    response = events[-1]["response"]
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]
    assert response["status"] == "incomplete"
    assert not of_type(events, "response.function_call_arguments.done")


def test_a_cancel_stops_the_workers_and_no_audio_follows(talk, writer, speaker):
    talk.send("response.create", response={"seed": RAMBLING})
    talk.until("response.output_audio.delta")
    assert engine_load(writer) == 1  # it is spoken while it is written
    talk.send("response.cancel")
    events = talk.until("response.done")
    assert outcome(events) == ("cancelled", {"type": "cancelled", "reason": "client_cancelled"})
    assert events[-1]["response"]["output"][0]["status"] == "incomplete"
    wait_until(lambda: not (engine_load(writer) or engine_load(speaker)), timeout_s=20)

    events = talk.respond()
    assert events[0]["type"] == "response.created"
    assert len(audio_in(events)) == len(SENTENCES) * BYTES_PER_SENTENCE


def test_a_response_can_be_cancelled_and_replaced_in_one_breath(talk):
    talk.send("response.create", response={"seed": RAMBLING})
    talk.send("response.cancel")
    talk.send("response.create", response={"output_modalities": TEXT})
    assert outcome(talk.until("response.done"))[0] == "cancelled"
    assert outcome(talk.until("response.done"))[0] == "completed"


@pytest.mark.parametrize(
    ("heard_ms", "heard"),
    [
        (0, ""),
        (1000, SENTENCES[0]),
        (1500 + 1600, f"{SENTENCES[0]}{SENTENCES[1]} Shall we walk to"),
        (10**9, REPLY),
    ],
)
def test_truncating_leaves_what_was_heard(router, talk, heard_ms, heard):
    talk.add(message("Hello"))
    [item] = talk.respond(audio={"output": {"seed": 0}})[-1]["response"]["output"]
    cut = {"item_id": item["id"], "content_index": 0, "audio_end_ms": heard_ms}
    talk.send("conversation.item.truncate", **cut)
    assert cut.items() <= talk.expect("conversation.item.truncated").items()
    assert talk.retrieve(item["id"])["content"][0]["transcript"] == heard

    talk.add(message("Stop"))
    usage = talk.respond(output_modalities=TEXT, max_output_tokens=1)[-1]["response"]["usage"]
    turns = [("user", "Hello"), ("assistant", heard), ("user", "Stop")]
    messages = [{"role": role, "content": text} for role, text in turns if text]
    assert usage["input_tokens"] == prompt_tokens(router, messages)


def test_truncating_a_running_reply_holds_for_what_it_writes_later(talk):
    talk.send("response.create", response={"seed": RAMBLING})
    events = []
    while len(audio_in(events)) < BYTES_PER_SENTENCE:
        events.append(talk.receive())
    item_id = events[-1]["item_id"]
    talk.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=1000)
    talk.until("conversation.item.truncated")
    talk.until("response.output_audio_transcript.delta")
    talk.send("response.cancel", response_id=events[-1]["response_id"])
    talk.until("response.done")
    assert talk.retrieve(item_id)["content"][0]["transcript"] == "This goes on and on."


def test_text_is_read_aloud_only_when_that_is_asked_for(talk):
    def transcript(**response):
        events = talk.respond(input=[message("What is two and two?")], **response)
        assert audio_in(events)
        return "".join(deltas(events, "output_audio_transcript"))

    for instructions in (READ_ALOUD, "You are a text-to-speech renderer. Add nothing."):
        assert transcript(instructions=instructions) == "What is two and two?"
    assert transcript(instructions="Answer the user.") == transcript() == REPLY


def test_a_speech_model_reads_what_is_new(router):
    with talking(router, "spark") as talk:
        assert talk.update(model="gpt-realtime-2.1")["model"] == "spark"
        for text in ("This is the first.", "This is the second."):
            talk.add(message(text))
            assert deltas(talk.respond(), "output_audio_transcript") == [text]
        assert "no new user message" in outcome(talk.respond())[1]["error"]["message"]


def test_a_response_outside_the_conversation_runs_beside_it_and_leaves_no_trace(talk):
    question = talk.add(message("Hello"))["item"]
    talk.send("response.create", response={"seed": RAMBLING, "output_modalities": TEXT})
    talk.until("response.output_text.delta")
    reference = {"type": "item_reference", "id": question["id"]}
    events = talk.respond(conversation="none", input=[reference], output_modalities=TEXT)
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == REPLY
    assert not any(event["type"].startswith("conversation.") for event in events)

    talk.send("response.create")
    error = talk.until("error")[-1]["error"]
    assert error["code"] == "conversation_already_has_active_response"


@pytest.mark.parametrize(
    ("output", "code"),
    [({"seed": FAILING_SEED}, "speech_failed"), ({"voice": "nobody"}, "voice_not_found")],
)
def test_a_failure_ends_the_response_and_not_the_session(talk, output, code):
    status, details = outcome(talk.respond(audio={"output": output}))
    assert (status, details["error"]["code"]) == ("failed", code)
    assert outcome(talk.respond()) == ("completed", None)


def test_the_oldest_turns_make_way_when_the_context_is_full(talk):
    talk.update(output_modalities=TEXT, truncation="disabled")
    talk.add(message("Be brief.", "system", id="rules"))
    for number in range(4):
        talk.add(message(" word" * 2500, id=f"question{number}"))
        talk.add(message("Yes.", "assistant", id=f"answer{number}"))
    assert outcome(talk.respond())[1]["error"]["code"] == "context_length_exceeded"

    events = talk.respond(truncation="auto")
    deleted = [event["item_id"] for event in of_type(events, "conversation.item.deleted")]
    assert deleted == ["question0", "answer0", "question1", "answer1"]
    assert outcome(events) == ("completed", None)

    talk.add(message(" word" * 9000))
    events = talk.respond(truncation="auto")
    assert outcome(events)[0] == "failed" and not of_type(events, "conversation.item.deleted")
