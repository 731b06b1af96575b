"""The HTTP clients. To add one, write a function of a `Visit`, and list it at the end of this file.

A client follows its visit's habit, asserts that its output is exact, and gives how it ended.
"""

import asyncio
import itertools
import time

from tests.fleet.chaos.faults import CALLS, DOCUMENTS, MODEL, REPLIES, TEXTS
from tests.fleet.chaos.live_clients import grpc_speech, realtime_speech, realtime_text
from tests.fleet.chaos.visit import EXACT, LEFT
from tests.support.audio import assert_same_waveform, from_pcm
from tests.support.clients import CHAT, chat_body, choices_of, deltas_of, parse_event
from tests.support.image_requests import chat_part, user
from tests.support.speech import SPEECH, audio_of, speech_body, waveform
from tests.support.vision import picture

_KNOWN_PICTURE = picture("red")


async def chat(visit):
    text = visit.dice.choice(TEXTS)
    return await _chat(visit, text, text, deltas_of)


async def chat_about_images(visit):
    text = visit.dice.choice(TEXTS)
    files = _KNOWN_PICTURE, _KNOWN_PICTURE + visit.dice.randbytes(20_000)
    return await _chat(visit, text, text, deltas_of, *files)


async def structured_output(visit):
    document = visit.dice.choice(DOCUMENTS)
    return await _chat(
        visit, document, document, deltas_of, response_format={"type": "json_object"}
    )


async def forced_call(visit):
    call, document = visit.dice.choice(list(zip(CALLS, DOCUMENTS, strict=True)))
    tools = [{"function": {"name": "note", "parameters": {"type": "object"}}}]
    fields = {"tools": tools, "tool_choice": "required", "tool_stream": True}
    return await _chat(visit, call, document, _arguments_of, **fields)


def _arguments_of(events):
    calls = (
        call for choice in choices_of(events) for call in choice["delta"].get("tool_calls", ())
    )
    return [call["function"]["arguments"] for call in calls]


async def _chat(visit, reply, expected, read_pieces, *images, **fields):
    """Has a worker play `reply`, of which the client is to get `expected`."""
    body = chat_body(stream=True, stream_options={"include_usage": True}, **fields)
    body["seed"] = REPLIES.index(reply)
    body["messages"] = [user(chat_part, *images, f"Chat {visit.dice.random()}")]
    if not (timed_events := await _receive_events(visit, CHAT, body)):
        return LEFT
    events = [event for event, *_ in timed_events]
    assert "".join(read_pieces(events)) == expected and events[-1] == "[DONE]", events[-1]
    assert events[-2]["usage"]["completion_tokens"] == len(MODEL.encode(reply))
    if visit.habit == "reads":
        visit.outcome.pauses_after_kills += _pauses_after_kills(timed_events)
    return EXACT


async def speech(visit):
    if not (timed_events := await _receive_events(visit, SPEECH, speech_body(stream_format="sse"))):
        return LEFT
    events = [event for event, *_ in timed_events]
    if "error" in events[-1]:
        return visit.check_lost_codec(events[-1]["error"]["code"])
    assert events[-1]["type"] == "speech.audio.done", events[-1]
    assert_same_waveform(from_pcm(audio_of(events)), waveform(160))
    return EXACT


async def _receive_events(visit, path, body):
    """Gives each event with its time and the fault then at work, or None if the client leaves."""
    while True:
        async with visit.session.post(path, json=body, read_bufsize=1 << 20) as response:
            if response.status == 200:
                return await read_events(visit, response)
            await visit.wait_to_retry((await response.json())["error"]["code"])


async def read_events(visit, response):
    timed_events = []
    async for line in response.content:
        if not line.strip():
            continue
        if len(timed_events) == visit.turning_point and visit.habit == "leaves":
            return None
        if len(timed_events) == visit.turning_point and visit.habit == "stalls":
            await _stall(visit, response)
        event = parse_event(line.decode().strip())
        timed_events.append((event, time.monotonic(), visit.fleet.fault))
        if event == ": failover":
            visit.note_failover()
        if isinstance(event, dict) and "error" in event:
            break  # the router may go on to break the connection
    return timed_events


async def _stall(visit, response):
    if transport := response.connection and response.connection.transport:  # else it has it all
        visit.outcome.counts["clients that stalled"] += 1
        transport.pause_reading()
        await asyncio.sleep(1)
        transport.resume_reading()


def _pauses_after_kills(timed_events):
    """The silences between the chunks on either side of a failover.

    The one after a call's name says nothing of the failover: the tokens up to its first key
    give no chunk, and take longer than the limit on a pause even when no worker dies.
    """
    chunks = [(event, at) for event, at, _ in timed_events if isinstance(event, dict)]
    pairs = itertools.pairwise(chunks)
    gaps = [(start, end) for (event, start), (_, end) in pairs if _arguments_of([event]) != ["{"]]
    moves = (at for event, at, fault in timed_events if (event, fault) == (": failover", "kill"))
    return [end - start for moved_at in moves for start, end in gaps if start < moved_at < end]


TEXT_CLIENTS = [chat, chat, chat_about_images, structured_output, forced_call, realtime_text]
SPEECH_CLIENTS = [speech, realtime_speech, grpc_speech]
