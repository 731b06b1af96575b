"""A token that takes a shortcut has just the effect that it has the long way."""

import asyncio
import random
import re
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.support.chat_models import CHAT_MODELS, TOOLS
from tests.support.clients import HELLO
from tests.support.text import SAMPLE
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.api.anthropic.events import MessageRendering
from tokenwire_router.api.http.sinks import StreamSink, WholeSink
from tokenwire_router.api.openai.chunks import ChatRendering, CompletionRendering
from tokenwire_router.api.openai.fields import GenerationFields
from tokenwire_router.context import RequestContext
from tokenwire_router.core.choice import Choice
from tokenwire_router.core.plan import make_plan
from tokenwire_router.core.requests import Chat, TextRequest
from tokenwire_router.fleet.failover import Record
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.text.conversation import Conversation
from tokenwire_router.text.reply import token_tables
from tokenwire_router.text.reply.sections import CONTENT
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_worker.checkpoint import Checkpoint

REPLY = SimpleNamespace(
    num_choices=1, model_name="m", prompt_tokens=1, request=SimpleNamespace(top_logprobs=None)
)
FIELDS = GenerationFields(model="m")
TIMERS_THAT_NEVER_RING = SimpleNamespace(add=lambda *_: None)
RENDERINGS = {
    "chat": lambda: ChatRendering(REPLY, FIELDS),
    "completion": lambda: CompletionRendering(REPLY, FIELDS),
    "message": lambda: MessageRendering(REPLY),
}


@pytest.fixture(scope="module", params=["hermes", "llama3", "mistral", "qwen-xml"])
def model(request, tmp_path_factory):
    chat_model = CHAT_MODELS[request.param]
    folder = chat_model.write(tmp_path_factory.mktemp(request.param))
    tokenizer = ModelTokenizer(Checkpoint(str(folder)).tokenizer_files)
    description = pb.Model(context_length=8192, vocab_size=1 << 16, end_token_ids=[2])
    return chat_model, SimpleNamespace(tokenizer=tokenizer, model=description)


class Client:
    """Stands where a `ClientStream` would."""

    def __init__(self):
        self.writes = []
        self.checked_at = []

    def write(self, data, now):
        if data:
            self.writes.append(re.sub(rb'[0-9a-f]{24}|"created":\d+', b"", data))

    def check_unread(self):
        self.checked_at.append(len(self.writes))

    def report_move(self):
        pass


class Reply:
    """One choice, whose worker is the test."""

    async def start(self, version, route="chat", batch_size=1, tools=(), **fields):
        chat = Chat(Conversation(list(HELLO), list(tools), {}))
        request = TextRequest(model="m", prompt=chat, num_bytes=0, **fields)
        plan = await make_plan(version, request, "")
        self.client = Client()
        if route == "whole":
            self.sink = WholeSink(RENDERINGS["chat"](), lambda _: None)
        else:
            settings = SimpleNamespace(batch_size=batch_size, flush_interval=0.016)
            events = RENDERINGS[route]().events_of_choice(0)
            self.sink = StreamSink(settings, TIMERS_THAT_NEVER_RING, self.client, events)
        choice = Choice(plan, Permit(self, RequestContext("", ""), "m"), 0, self.sink, Record())
        self.is_running = True
        self._task = asyncio.create_task(choice.run())
        await asyncio.sleep(0)
        return self

    def place(self, generation, is_resumed=False):
        self.generation = generation

    def withdraw(self, generation):
        self.is_running = False

    def play(self, steps, takes_shortcuts=True):
        for token_ids, now in steps:
            if not takes_shortcuts:
                self.generation.shortcut = None
            if self.is_running:
                self.generation.on_tokens(token_ids, now)

    async def finish(self):
        self.generation.stop()
        usage = await self._task
        if isinstance(self.sink, StreamSink):
            self.sink.close()
            return self.client.writes, usage
        sections = [(s.kind, s.name, pieces) for s, pieces in self.sink.output.sections]
        return sections, self.sink.output.finish, usage


def random_steps(chance, chat_model):
    call = chat_model.write_call("get_weather", {"city": "the END"})
    marks = [*chat_model.plain_marks, *chat_model.special_marks]
    words = [*SAMPLE.split(" "), " good", " the", "\n", " ", "<", "[", "{", '"']
    parts = chance.choices([*words * 6, *marks, call, call[:20]], k=chance.randrange(80))
    token_ids = [n for part in parts for n in chat_model.encode(chance.choice(["", " "]) + part)]
    steps, now = [], 0
    while token_ids:
        count = chance.choice([1] * 9 + [3])
        now += chance.choice([0.001, 0.02, 0.02])
        steps.append((token_ids[:count], now))
        token_ids = token_ids[count:]
    return steps


def one_by_one(token_ids):
    return [([token_id], index) for index, token_id in enumerate(token_ids)]


async def test_a_reply_is_the_same_with_shortcuts_and_without(model):
    chat_model, version = model
    chance, num_shortcuts = random.Random(0), 0
    for _ in range(400):
        steps = random_steps(chance, chat_model)
        options = {
            "route": chance.choice([*RENDERINGS, "whole"]),
            "batch_size": chance.choice([1, 4]),
            "tools": chance.choice([(), TOOLS]),
            "stop_strings": chance.choice([(), (), ["END HERE"], [" the good", "\n\n"]]),
            "stop_token_ids": chance.choice([(), chat_model.encode(" the")[-1:]]),
            "includes_reasoning": chance.random() < 0.5,
            "streams_calls": chance.random() < 0.5,
        }
        if options["route"] == "completion":
            options["tools"] = ()
        short, long = [await Reply().start(version, **options) for _ in range(2)]
        short.play(steps)
        long.play(steps, takes_shortcuts=False)
        assert await short.finish() == await long.finish(), (options, steps)
        num_shortcuts += short.generation.num_shortcuts
        assert long.generation.num_shortcuts == 0
    assert num_shortcuts > 5000


@pytest.mark.parametrize("route", ["whole", *RENDERINGS])
async def test_a_reply_starts_over_only_if_the_client_has_none_of_it(model, route):
    chat_model, version = model
    # Token 1 is special, and leaves the stages idle before anything has been sent.
    steps = one_by_one([1, *chat_model.encode(" good" * 9)])
    first, second = [await Reply().start(version, route) for _ in range(2)]
    first.play(steps)
    expected = await first.finish()

    second.play(steps)
    assert second.generation.num_shortcuts
    second.generation.request.grammar.lark = "start: /.*/"  # which no other worker can resume
    second.generation.move("The worker was lost.")
    if route == "whole":
        second.play(steps)
        assert await second.finish() == expected
    else:
        with pytest.raises(Exception, match="cannot go on at another worker"):
            await second.finish()


async def test_a_step_is_read_no_further_than_a_stop_string(model):
    chat_model, version = model
    reply = await Reply().start(version, "whole", stop_strings=[" morning"])
    token_ids = chat_model.encode("good morning")
    reply.play([(token_ids + chat_model.encode(" good" * 3), 0)])
    *_, usage = await reply.finish()
    assert reply.sink.output.text(CONTENT) == "good"
    assert usage.completion_tokens == len(token_ids)


@pytest.mark.parametrize("batch_size", [1, 4])
async def test_a_client_that_lags_is_still_noticed(model, batch_size):
    chat_model, version = model
    reply = await Reply().start(version, batch_size=batch_size)
    reply.play(one_by_one(chat_model.encode(" good" * 1000)))
    await reply.finish()
    checked_at = [*reply.client.checked_at, len(reply.client.writes)]
    assert reply.generation.num_shortcuts > 900
    assert max(b - a for a, b in pairwise(checked_at)) <= 257


async def test_a_client_that_lags_is_noticed_though_only_the_timer_writes(model):
    chat_model, version = model
    reply = await Reply().start(version, batch_size=4)
    reply.play(one_by_one(chat_model.encode(" good" * 3)))
    num_checks = len(reply.client.checked_at)
    reply.sink.feed([" more"], 0)  # too early to be written
    assert len(reply.client.checked_at) == num_checks + 1
    await reply.finish()


def test_the_known_texts_are_bounded(monkeypatch):
    monkeypatch.setattr(token_tables, "_MAX_KNOWN_TEXTS", 4)
    texts = token_tables.KnownTexts()
    for token_id in range(10):
        texts.learn(token_id, "a")
        assert token_id in texts and len(texts) <= 4
