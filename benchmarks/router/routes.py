"""The three text routes: how each is asked, and where its events have the reply."""

import json
from collections import defaultdict
from typing import ClassVar

from tests.support.clients import CHAT, MESSAGES, RESPONSES, choices_of


class Chat:
    name, path = "chat", CHAT
    thinking: ClassVar = {}  # the fields that ask for reasoning, where it is not the default

    def body(self, messages, tools=(), **fields):
        """A request. On every route, `messages` and `tools` are given in chat's form."""
        return {"messages": messages, **({"tools": tools} if tools else {}), **fields}

    def read(self, events):
        """The deltas of the content, the reasoning and a call's arguments, by those names."""
        deltas = defaultdict(list)
        for kind, text in self.deltas([event for event in events if isinstance(event, dict)]):
            if text:
                deltas[kind].append(text)
        return deltas

    def deltas(self, events):
        for delta in (choice["delta"] for choice in choices_of(events)):
            yield "content", delta.get("content")
            yield "reasoning", delta.get("reasoning_content")
            for call in delta.get("tool_calls") or ():
                yield "arguments", call["function"].get("arguments")


class Responses(Chat):
    name, path = "Responses", RESPONSES

    def body(self, messages, tools=(), **fields):
        flat_tools = [{"type": "function", **tool["function"]} for tool in tools]
        items = [item for message in messages for item in self._items(message)]
        return {
            "input": items,
            "store": False,
            **({"tools": flat_tools} if tools else {}),
            **fields,
        }

    def deltas(self, events):
        kinds = {
            "response.output_text.delta": "content",
            "response.reasoning_text.delta": "reasoning",
        }
        return ((kinds[e["type"]], e["delta"]) for e in events if e["type"] in kinds)

    def _items(self, message):
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            yield {"type": "function_call_output", **result}
        else:
            yield {"role": message["role"], "content": message["content"]}
        for call in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


class Messages(Chat):
    name, path = "Messages", MESSAGES
    thinking: ClassVar = {"thinking": {"type": "enabled", "budget_tokens": 2048}}

    def body(self, messages, tools=(), **fields):
        functions = [tool["function"] for tool in tools]
        named = [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            for f in functions
        ]
        body = {"messages": list(map(self._turn, messages)), "max_tokens": 4096}
        return {**body, **({"tools": named} if tools else {}), **fields}

    def deltas(self, events):
        for delta in (e["delta"] for e in events if e["type"] == "content_block_delta"):
            yield "content", delta.get("text")
            yield "reasoning", delta.get("thinking")

    def _turn(self, message):
        if message["role"] == "tool":
            result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
            return {"role": "user", "content": [{"type": "tool_result", **result}]}
        blocks = [{"type": "text", "text": message["content"]}]
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        return {"role": message["role"], "content": blocks}


ROUTES = {route.name.lower(): route for route in (Chat(), Responses(), Messages())}
