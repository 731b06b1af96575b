"""Replay workers that reason and call tools, and one reading of their replies on any route."""

import json
from dataclasses import dataclass, field

from tests.support.chat_models import CHAT_MODELS, FLAT_TOOLS, TOOLS, WEATHER
from tests.support.clients import CHAT, HELLO, MESSAGES, RESPONSES, call, choices_of
from tests.support.replies import END_OF_TURN

THOUGHT = "The user wants the weather."
REMARK = "I will look."
FORECAST = "It is 7 °C in Tromsø."
CALLS = [("get_weather", {"city": "Tromsø", "days": 2}), ("get_time", {})]

ANTHROPIC_TOOLS = [
    {
        "name": "get_weather",
        "description": WEATHER["description"],
        "input_schema": WEATHER["parameters"],
    },
    {"name": "get_time"},
]

# The seed that picks each reply.
CALLING, ANSWERING, MALFORMED, SILENT = range(4)

_THOUGHTS = {"hermes": f"<think>\n{THOUGHT}\n</think>\n\n", "own": f"<|muse|>{THOUGHT}<|over|>"}


def malformed_call(name):
    return CHAT_MODELS[name].write_call(*CALLS[0]).replace("2}", "}").strip()


def agent_worker(cluster, name, served_name=None, **timing):
    model, thought = CHAT_MODELS[name], _THOUGHTS.get(name, "")
    calls = "".join(model.write_call(*call) for call in CALLS)
    replies = [f"{thought}{REMARK}\n{calls}", thought + FORECAST, malformed_call(name), ""]
    sequences = [[*model.encode(reply), END_OF_TURN] for reply in replies]
    folder = model.write(cluster.folder / (served_name or name))
    return cluster.replay_worker(sequences, model=folder, name=served_name or name, **timing)


def agent_body(path, **fields):
    if path == RESPONSES:
        return {"model": "hermes", "input": "Hello", "tools": FLAT_TOOLS} | fields
    if path.startswith(MESSAGES):
        return {"model": "hermes", "messages": HELLO, "tools": ANTHROPIC_TOOLS} | fields
    usage = {"stream_options": {"include_usage": True}}
    return {"model": "hermes", "messages": HELLO, "tools": TOOLS} | usage | fields


@dataclass
class Answer:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)
    is_cut_short: bool = False
    usage: dict = field(default=None, compare=False)


def ask(router, path, stream, **fields):
    reply = call(router, path, agent_body(path, stream=stream, **fields))
    assert reply.status == 200, reply.body
    return read_answer(path, stream, reply)


def read_answer(path, stream, reply):
    if path == MESSAGES:
        return _read_message(accumulate_message(reply.events) if stream else reply.json())
    if path == CHAT:
        return _read_chat(_accumulate_chat(reply.events) if stream else reply.json())
    return _read_response(_accumulate_response(reply.events) if stream else reply.json())


def _accumulate_chat(events):
    assert events[-1] == "[DONE]", events[-1]
    message = {"content": "", "reasoning_content": "", "tool_calls": []}
    for choice in choices_of(events):
        for key in ("content", "reasoning_content"):
            message[key] += choice["delta"].get(key, "")
        for delta in choice["delta"].get("tool_calls", []):
            if "id" in delta:
                message["tool_calls"].append(delta)
            else:
                function = message["tool_calls"][delta["index"]]["function"]
                function["arguments"] += delta["function"]["arguments"]
    return {"choices": [choice | {"message": message}], "usage": events[-2]["usage"]}


def _read_chat(reply):
    (choice,) = reply["choices"]
    message, reason = choice["message"], choice["finish_reason"]
    calls = message.get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls)
    assert reason in ("length", "tool_calls" if calls else "stop")
    return Answer(
        message.get("reasoning_content", ""),
        message["content"] or "",
        [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls],
        reason == "length",
        reply["usage"],
    )


def _text_of(item):
    parts = item.get("content") or item.get("summary", [])
    return item.get("arguments") or "".join(part["text"] for part in parts)


def _accumulate_response(events):
    """The last event holds the whole response. The others must add up to the same."""
    events = [event for event in events if isinstance(event, dict)]
    response = events[-1]["response"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert (events[0]["type"], events[-1]["type"]) == (
        "response.created",
        f"response.{response['status']}",
    )
    for index, item in enumerate(response["output"]):
        added, *middle, done = [event for event in events if event.get("output_index") == index]
        assert (added["item"]["id"], _text_of(added["item"]), done["item"]) == (
            item["id"],
            "",
            item,
        )
        for kind in {event["type"] for event in middle if "delta" in event} or {""}:
            deltas = (event["delta"] for event in middle if event["type"] == kind)
            assert "".join(deltas) == _text_of(item)
    return response


def _read_response(response):
    assert response["status"] in ("completed", "incomplete"), response["error"]
    answer = Answer(is_cut_short=response["status"] == "incomplete", usage=response["usage"])
    for item in response["output"]:
        if item["type"] == "function_call":
            answer.calls.append((item["name"], json.loads(item["arguments"])))
        elif item["type"] == "reasoning":
            answer.reasoning += _text_of(item)
        else:
            answer.content += _text_of(item)
    return answer


def accumulate_message(events):
    """The message that the events add up to. A block that was never stopped is no part of it."""
    start, *middle, ending, stop = [event for event in events if event["type"] != "ping"]
    assert [event["type"] for event in (events[0], ending, stop)] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    content, block, arguments = [], None, ""
    for event in middle:
        assert event["index"] == len(content)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block, arguments = event["content_block"], ""
        elif event["type"] == "content_block_stop":
            content.append(block | ({"input": json.loads(arguments)} if "input" in block else {}))
            block = None
        elif event["delta"]["type"] == "input_json_delta":
            arguments += event["delta"]["partial_json"]
        else:
            field = event["delta"]["type"].removesuffix("_delta")
            block[field] += event["delta"][field]
    assert not block or (block["type"], ending["delta"]["stop_reason"]) == (
        "tool_use",
        "max_tokens",
    )
    return start["message"] | ending["delta"] | {"content": content, "usage": ending["usage"]}


def _read_message(message):
    answer = Answer(is_cut_short=message["stop_reason"] == "max_tokens", usage=message["usage"])
    for block in message["content"]:
        answer.reasoning += block.get("thinking", "")
        answer.content += block.get("text", "")
        if block["type"] == "tool_use":
            answer.calls.append((block["name"], block["input"]))
    assert answer.is_cut_short or (message["stop_reason"] == "tool_use") == bool(answer.calls)
    return answer
