"""A choice's token loop, with a worker and a client that the test plays."""

import asyncio
import random
import re
from types import SimpleNamespace

import pytest

from tests.support.chat_models import CHAT_MODELS, TOOLS
from tests.support.conversations import conversation
from tests.support.text import SAMPLE
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.api.anthropic.reply import MessageWriter
from tokenwire_router.api.http.whole import Collector
from tokenwire_router.api.openai.chat_reply import ChatWriter
from tokenwire_router.api.openai.completions import CompletionWriter
from tokenwire_router.api.openai.response_reply import Response, ResponseWriter
from tokenwire_router.api.openai.response_tools import Toolbox
from tokenwire_router.context import RequestContext
from tokenwire_router.core.choice import Choice
from tokenwire_router.core.plan import make_plan
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.writer import ReplyWriter
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.text.reply import token_reader
from tokenwire_router.text.reply.batcher import Batcher
from tokenwire_router.text.reply.sections import CONTENT
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_worker.checkpoint import Checkpoint

STREAMED = {
    "chat": lambda: ChatWriter({}, 0, False),
    "completion": lambda: CompletionWriter({}, 0, False),
    "message": lambda: MessageWriter({}, SimpleNamespace(prompt_tokens=1)),
    "response": lambda: ResponseWriter(Response("m", {}, Toolbox([]), False)),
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
        self.is_far_behind = False

    def write(self, data, now, may_fail=False):
        self.writes.append(re.sub(rb'[0-9a-f]{24}|"created_at":\d+', b"", data))
        if may_fail and self.is_far_behind:
            raise Failure(Kind.TOO_SLOW, "Too slow.")

    def report_failover(self):
        pass


class Recorder(ReplyWriter):
    """Notes the calls that it gets, with a letter for each."""

    def __init__(self):
        self.calls = ""

    def start(self, prompt_tokens):
        self.calls += "S"

    def begin_section(self, section):
        self.calls += "("

    def write(self, texts, now):
        self.calls += "w" if texts and all(texts) else "?"

    def end_section(self, is_whole):
        self.calls += ")" if is_whole else "]"

    def finish(self, finish):
        self.calls += "L" if finish.reason == "length" else "F"


class Reply:
    """One choice. It stands for its pool and its timers too."""

    resumes_grammars = False

    async def start(self, version, route="chat", batch_size=1, tools=(), **fields):
        request = TextRequest(model="m", prompt=conversation(tools=tools), num_bytes=0, **fields)
        return await self.run(await make_plan(version, request), route, batch_size)

    async def run(self, plan, route, batch_size=1):
        self.plan, self.client = plan, Client()
        if route in STREAMED:
            self.writer = STREAMED[route]()
            self.writer.stream = self.client
        else:
            self.writer = Collector(lambda _: None, None, 1) if route == "whole" else Recorder()
        batcher = Batcher(batch_size, 0.016) if batch_size > 1 else None
        permit = Permit(self, RequestContext("", ""), "m")
        self.choice = Choice(self.plan, permit, 0, self.writer, batcher, self)
        self.is_running, self.num_fast = True, 0
        self._task = asyncio.create_task(self.choice.run())
        await asyncio.sleep(0)
        return self

    def add(self, alarm, due_at):
        self.alarm = alarm

    def place(self, generation, is_resumed=False):
        self.generation = generation

    def withdraw(self, generation):
        self.is_running = False

    def play(self, steps):
        for token_ids, now in steps:
            if self.is_running:
                self.num_fast += token_ids[0] in self.choice._known_texts
                self.generation.on_tokens(token_ids, now)

    async def finish(self, reason=pb.FINISH_REASON_STOP):
        self.generation.end(reason)
        usage = await self._task
        if isinstance(self.writer, Collector):
            sections = [(s.section[:2], s.pieces, s.is_whole) for s in self.writer.sections]
            return sections, self.writer.ending, usage
        if not isinstance(self.writer, Recorder):
            self.client.write(self.writer.closing_events(usage), 0)
        return self.client.writes, usage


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


def random_options(chance, chat_model):
    return {
        "batch_size": chance.choice([1, 4]),
        "tools": chance.choice([(), TOOLS]),
        "stop_strings": chance.choice([(), (), ["END HERE"], [" the good", "\n\n"]]),
        "stop_token_ids": chance.choice([(), chat_model.encode(" the")[-1:]]),
        "includes_reasoning": chance.random() < 0.5,
        "streams_calls": chance.random() < 0.5,
    }


async def test_a_reply_is_the_same_with_the_fast_path_and_without(model, monkeypatch):
    chat_model, version = model
    chance, num_fast = random.Random(0), 0
    for _ in range(400):
        steps, options = random_steps(chance, chat_model), random_options(chance, chat_model)
        route = chance.choice([*STREAMED, "whole"])
        if route == "completion":
            options["tools"] = ()
        fast, slow = [await Reply().start(version, route, **options) for _ in range(2)]
        fast.play(steps)
        with monkeypatch.context() as patch:
            patch.setattr(token_reader.TextDecoder, "is_idle", False)
            slow.play(steps)
        assert await fast.finish() == await slow.finish(), (options, steps)
        num_fast += fast.num_fast
        assert slow.num_fast == 0
    assert num_fast > 5000


async def test_a_writer_is_called_in_the_order_that_its_protocol_states(model):
    chat_model, version = model
    chance, endings = random.Random(1), set()
    for _ in range(200):
        reply = await Reply().start(version, "recorded", **random_options(chance, chat_model))
        reply.play(random_steps(chance, chat_model))
        await reply.finish(chance.choice([pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH]))
        assert re.fullmatch(r"S(\(w+\))*\(w*(\)[FL]|]L)", reply.writer.calls)
        endings.add(reply.writer.calls[-2:])
    assert {")F", "]L"} <= endings


@pytest.mark.parametrize("route", ["whole", *STREAMED])
async def test_a_reply_starts_over_only_if_the_client_has_none_of_it(model, route):
    chat_model, version = model
    # Token 1 is special, and leaves the stages idle before anything has been sent.
    steps = one_by_one([1, *chat_model.encode(" good" * 9)])
    first, second = [await Reply().start(version, route) for _ in range(2)]
    first.play(steps)
    expected = await first.finish()

    second.play(steps)
    assert second.num_fast
    second.generation.request.grammar.lark = "start: /.*/"  # which no other worker can resume
    second.generation.fail_over("The worker was lost.")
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
    assert reply.writer.text(CONTENT) == "good"
    assert usage.completion_tokens == len(token_ids)


@pytest.mark.parametrize("route", STREAMED)
@pytest.mark.parametrize("batch_size", [1, 4])
async def test_a_client_that_lags_is_noticed_on_the_fast_path(model, route, batch_size):
    chat_model, version = model
    reply = await Reply().start(version, route, batch_size)
    steps = one_by_one(chat_model.encode(" good" * 10))
    reply.play(steps[:-1])
    reply.client.is_far_behind = True
    reply.play(steps[-1:])
    assert reply.num_fast and not reply.is_running
    with pytest.raises(Failure, match="Too slow"):
        await reply.finish()


async def test_a_client_that_lags_is_noticed_though_only_the_timer_writes(model):
    chat_model, version = model
    reply = await Reply().start(version, batch_size=4)
    reply.play([([token_id], 0) for token_id in chat_model.encode(" good" * 3)])
    reply.client.is_far_behind = True
    reply.alarm.callback(1)
    with pytest.raises(Failure, match="Too slow"):
        await reply.finish()


async def test_held_text_is_sent_before_a_failure(model):
    chat_model, version = model
    reply = await Reply().start(version, batch_size=32)
    reply.play([([token_id], 0) for token_id in chat_model.encode(" good" * 3)])
    with pytest.raises(Failure, match="Lost"):
        await reply.finish(Failure(Kind.UNAVAILABLE, "Lost."))
    assert b"".join(reply.client.writes).count(b"good") == 3


async def test_the_known_texts_are_bounded(model, monkeypatch):
    chat_model, version = model
    monkeypatch.setattr(token_reader, "_MAX_KNOWN_TEXTS", 4)
    reply = await Reply().start(version, stop_strings=["\0, which no other test stops at"])
    sizes = set()
    for step in one_by_one(chat_model.encode(SAMPLE)):
        reply.play([step])
        sizes.add(len(reply.choice._known_texts))
    await reply.finish()
    assert max(sizes) == 4
