"""Plays a model's tokens through a choice, and gathers what its client would get."""

import json
from types import SimpleNamespace
from typing import NamedTuple

from tests.support.conversations import ASK, conversation
from tests.text.replies import is_json
from tests.text.test_token_loop import Reply
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.plan import make_plan
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.text.prompt.control_tokens import Escaper


class Got(NamedTuple):
    reasoning: str = ""
    content: str = ""
    calls: list = []
    reason: str = "stop"


class Model:
    """A tokenizer, whose replies the test writes. They end with `end`, unless they are cut."""

    def __init__(self, tokenizer, end, variables=None):
        self.tokenizer, self.variables = tokenizer, variables
        self.end_id = tokenizer.added_token_ids[end]
        self.spell = Escaper(tokenizer.added_token_ids).escape  # has ordinary tokens write a mark
        description = pb.Model(
            context_length=1 << 16, vocab_size=1 << 16, end_token_ids=[self.end_id]
        )
        self.version = SimpleNamespace(tokenizer=tokenizer, model=description)

    @classmethod
    def of(cls, family):
        return cls(family.tokenizer, family.config["eos_token"], family.variables)

    def encode(self, text):
        return self.tokenizer.encode(text.replace("\\ufdd0", "\ufdd0"))  # which repr() escapes

    async def plan(self, tools=(), messages=ASK, asking=None, **fields):
        prompt = conversation(messages, tools, self.variables, **asking or {})
        request = TextRequest(model="m", prompt=prompt, num_bytes=0, **fields)
        return await make_plan(self.version, request)

    async def write(self, text, tools=(), *, is_cut=False, **fields):
        """What the client gets of `text`. Streaming calls and hiding reasoning change no more."""
        token_ids = self.encode(text) + [self.end_id] * (not is_cut)
        got = await play(await self.plan(tools, **fields), token_ids, is_cut)
        hiding = await self.plan(tools, includes_reasoning=False, streams_calls=True, **fields)
        assert await play(hiding, token_ids, is_cut, step=3) == got._replace(reasoning="")
        return got


async def play(plan, token_ids, is_cut=False, step=1):
    return gather(*await play_sections(plan, token_ids, is_cut, step))


async def play_sections(plan, token_ids, is_cut=False, step=1):
    """Gives each section's kind, name and text, and why the reply ended."""
    reply = await Reply().run(plan, "whole")
    reply.play((token_ids[n : n + step], 0) for n in range(0, len(token_ids), step))
    sections, ending, _ = await reply.finish(
        pb.FINISH_REASON_LENGTH if is_cut else pb.FINISH_REASON_STOP
    )
    return [(*section, "".join(pieces)) for section, pieces, _ in sections], ending.reason


def gather(sections, reason):
    def text_of(wanted):
        return "".join(text for kind, _, text in sections if kind == wanted)

    calls = [(name, json.loads(text)) for _, name, text in sections if name and is_json(text)]
    return Got(text_of("reasoning"), text_of("content"), calls, reason)
