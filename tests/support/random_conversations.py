"""Random conversations, and each as the request of every protocol.

A conversation is a list of events in the order in which a client sends them: a `Said`, or a
`Result`, which may come late, out of order, twice or never.
"""

import itertools
import json
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.chat_models import TOOLS

_WORDS = ["fog", "Tromsø", "世界", "two\nlines", '"quoted"', "<|im_end|>", " ", "{}"]


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict


class Said(NamedTuple):
    role: str
    parts: list
    reasoning: str = ""
    calls: tuple = ()


class Result(NamedTuple):
    call_id: str
    text: str


@dataclass
class RandomConversation:
    instructions: str = ""
    events: list = field(default_factory=list)
    tools: list = field(default_factory=list)  # the functions
    tool_choice: str = "auto"  # a mode, or a tool's name
    effort: str | None = None

    @classmethod
    def draw(cls, chance, with_reasoning=False):
        numbers = itertools.count()

        def text():
            return f"{chance.choice(_WORDS)} w{next(numbers)}w {chance.choice(_WORDS)}"

        def parts(at_least=1):
            return [text() for _ in range(chance.randint(at_least, 2))]

        def call():
            tool = chance.choice(TOOLS)["function"]
            return Call(
                f"call_{next(numbers)}", tool["name"], chance.choice([{}, {"city": text()}])
            )

        events, unanswered = [Said("user", parts())], []
        for _ in range(chance.randrange(9)):
            kind = chance.choice(["user", "answer", "calls", "calls", "results", "system"])
            if kind in ("user", "system"):
                events.append(Said(kind, parts()))
            elif kind != "results":
                if getattr(events[-1], "role", "") == "assistant":
                    events.append(Said("user", parts()))  # items cannot show where a turn ends
                calls = tuple(call() for _ in range(chance.randint(1, 3) * (kind == "calls")))
                reasoning = text() if with_reasoning and chance.random() < 0.6 else ""
                events.append(Said("assistant", parts(0 if calls else 1), reasoning, calls))
                unanswered += calls
            if unanswered and (kind == "results" or chance.random() < 0.7):
                chance.shuffle(unanswered)
                count = chance.choice([len(unanswered), len(unanswered), 1])
                events += [Result(answered.id, text()) for answered in unanswered[:count]]
                del unanswered[: count - (chance.random() < 0.1)]
        if getattr(events[-1], "role", "") == "assistant":
            events.append(Said("user", parts()))  # or Messages would go on from it
        tools = [tool["function"] for tool in TOOLS if chance.random() < 0.7]
        choices = ["auto", "auto", "none", *(["required", tools[0]["name"]] if tools else [])]
        effort = chance.choice([None, None, "low", "high"])
        return cls(chance.choice(["", text()]), events, tools, chance.choice(choices), effort)

    @property
    def _is_named(self):
        return self.tool_choice not in ("auto", "none", "required")

    def as_chat(self):
        def message(event):
            if isinstance(event, Result):
                return {"role": "tool", "tool_call_id": event.call_id, "content": event.text}
            calls = [
                {"id": c.id, "function": {"name": c.name, "arguments": json.dumps(c.arguments)}}
                for c in event.calls
            ]
            content = _typed("text", event.parts)
            said = {"role": event.role, "content": content, "reasoning": event.reasoning}
            return said | {"tool_calls": calls}

        opening = [Said("system", [self.instructions])] if self.instructions else []
        named = {"type": "function", "function": {"name": self.tool_choice}}
        return {
            "messages": [message(event) for event in [*opening, *self.events]],
            "tools": [{"type": "function", "function": tool} for tool in self.tools],
            "tool_choice": named if self._is_named else self.tool_choice,
            "reasoning_effort": self.effort,
        }

    def as_messages(self):
        messages = []
        for previous, event in itertools.pairwise([None, *self.events]):
            if isinstance(event, Result):
                role = "user"
                blocks = [
                    {"type": "tool_result", "tool_use_id": event.call_id, "content": event.text}
                ]
            else:
                role = event.role
                thought = [{"type": "thinking", "thinking": event.reasoning}]
                uses = [
                    {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments}
                    for c in event.calls
                ]
                blocks = [
                    *(thought if event.reasoning else []),
                    *_typed("text", event.parts),
                    *uses,
                ]
            if isinstance(previous, Result) and role == "user":
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": blocks})
        mode = "tool" if self._is_named else {"required": "any"}.get(self.tool_choice)
        return {
            "system": self.instructions,
            "messages": messages,
            "tools": [{**tool, "input_schema": tool.get("parameters")} for tool in self.tools],
            "tool_choice": {"type": mode or self.tool_choice, "name": self.tool_choice},
            "output_config": {"effort": self.effort},
        }

    def as_responses(self):
        """Realtime's `response.create` takes the same fields, if there is no reasoning."""
        items = []
        for event in self.events:
            if isinstance(event, Result):
                output = {"call_id": event.call_id, "output": event.text}
                items.append({"type": "function_call_output", **output})
                continue
            if event.reasoning:
                thought = _typed("reasoning_text", [event.reasoning])
                items.append({"type": "reasoning", "summary": [], "content": thought})
            if event.parts:
                kind = "output_text" if event.role == "assistant" else "input_text"
                content = _typed(kind, event.parts)
                items.append({"type": "message", "role": event.role, "content": content})
            for call_id, name, arguments in event.calls:
                called = {"call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
                items.append({"type": "function_call", **called})
        named = {"type": "function", "name": self.tool_choice}
        return {
            "instructions": self.instructions,
            "input": items,
            "tools": [{"type": "function", **tool} for tool in self.tools],
            "tool_choice": named if self._is_named else self.tool_choice,
            "reasoning": {"effort": self.effort},
        }


def _typed(kind, texts):
    return [{"type": kind, "text": text} for text in texts]
