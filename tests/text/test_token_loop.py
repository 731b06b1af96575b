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
from tokenwire_router.conversation import Thinking
from tokenwire_router.core.choice import Choice
from tokenwire_router.core.plan import make_plan
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.writer import ReplyWriter
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.runtime.batcher import Batcher
from tokenwire_router.text.reply import token_reader
from tokenwire_router.text.reply.sections import CONTENT, REASONING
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

    takes_work = True

    async def start(self, version, route="chat", batch_size=1, tools=(), prompt=None, **fields):
        prompt = prompt or conversation(tools=tools)
        request = TextRequest(model="m", prompt=prompt, num_bytes=0, **fields)
        return await self.run(await make_plan(version, request), route, batch_size)

    async def run(self, plan, route, batch_size=1):
        self.plan, self.client = plan, Client()
        if route in STREAMED:
            self.writer = STREAMED[route]()
            self.writer.stream = self.client
        else:
            self.writer = Collector(lambda _: None, None, 1) if route == "whole" else Recorder()
        batcher = Batcher(self, batch_size, 0.016) if batch_size > 1 else None
        permit = Permit(self, RequestContext("", ""), "m")
        self.choice = Choice(self.plan, permit, 0, self.writer, batcher)
        self.is_running, self.num_fast, self.num_fast_in_reasoning = True, 0, 0
        self._task = asyncio.create_task(self.choice.run())
        await asyncio.sleep(0)
        return self

    def add(self, alarm, due_at):
        self.alarm = alarm

    def place(self, generation, is_resumed=False):
        self.generation = generation

    def resubmit(self, generation):
        self.was_resubmitted = True

    def withdraw(self, generation):
        self.is_running = False

    def play(self, steps):
        for token_ids, now in steps:
            if self.is_running:
                is_fast = token_ids[0] in self.choice._known_texts
                self.num_fast += is_fast
                self.num_fast_in_reasoning += is_fast and self.choice._section is REASONING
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
            patch.setattr(Choice, "_find_known_texts", lambda _: {})
            slow.play(steps)
        assert await fast.finish() == await slow.finish(), (options, steps)
        num_fast += fast.num_fast
        assert slow.num_fast == 0
    assert num_fast > 5000


@pytest.mark.parametrize("model", ["hermes", "qwen-xml"], indirect=True)
async def test_reasoning_is_the_same_with_the_fast_path_and_without(model, monkeypatch):
    chat_model, version = model
    chance, num_fast, num_closed = random.Random(2), 0, 0
    for _ in range(300):
        options = random_options(chance, chat_model)
        is_opened, budget = chance.random() < 0.5, chance.choice([None, None, 5, 30, 1000])
        prompt = conversation(tools=options.pop("tools"))
        prompt.template_variables, prompt.thinking = (
            {"open_tag": is_opened},
            Thinking(budget=budget),
        )
        opening = [] if is_opened else chat_model.encode("<think>")
        steps = [*one_by_one(opening), *random_steps(chance, chat_model), ([2], 9)]
        route = chance.choice(["chat", "message", "response", "whole"])
        fast, slow = [await Reply().start(version, route, prompt=prompt, **options) for _ in "ab"]
        fast.play(steps)
        with monkeypatch.context() as patch:
            patch.setattr(Choice, "_find_known_texts", lambda _: {})
            slow.play(steps)
        assert await fast.finish() == await slow.finish(), (options, prompt, steps)
        num_fast += fast.num_fast_in_reasoning
        num_closed += hasattr(fast, "was_resubmitted")
    assert num_fast > 1000 and num_closed > 20


async def test_batching_changes_no_text(model):
    chat_model, version = model
    chance = random.Random(3)
    for _ in range(100):
        steps, options = random_steps(chance, chat_model), random_options(chance, chat_model)
        texts = []
        for batch_size in 1, chance.randint(2, 8):
            reply = await Reply().start(version, "whole", **options | {"batch_size": batch_size})
            reply.play(steps)
            sections, *ending = await reply.finish()
            texts.append([(kind, "".join(pieces)) for kind, pieces, _ in sections] + ending)
        assert texts[0] == texts[1], (options, steps)


async def test_text_is_held_only_within_the_interval_and_below_the_size(model):
    chat_model, version = model
    reply = await Reply().start(version, "completion", batch_size=3)
    word = chat_model.encode("good good")[-1:]

    def sizes_of_events(count, now):
        reply.client.writes.clear()
        reply.play([(word * count, now)]) if count else reply.alarm.callback(now)
        return [
            event.count(b"good")
            for data in reply.client.writes
            for event in data.splitlines()
            if event
        ]

    assert sizes_of_events(1, 10) == [1]
    assert sizes_of_events(1, 10.001) == []
    assert sizes_of_events(3, 10.005) == [3]
    assert sizes_of_events(1, 10.015) == []
    assert sizes_of_events(0, 10.016) == [2]
    assert sizes_of_events(4, 10.04) == [3, 1]
    assert sizes_of_events(1, 10.041) == []
    await reply.finish()
    assert b"good" in reply.client.writes[0]


@pytest.mark.parametrize(
    ("fixed_s", "num_streams", "interval_s"),
    [(None, 1, 0.016), (None, 80, 0.016), (None, 150, 0.03), (None, 999, 0.05), (0, 999, 0)],
)
def test_the_interval_rises_with_the_streams_unless_it_is_given(fixed_s, num_streams, interval_s):
    batcher = Batcher(None, 32, fixed_s)
    at_rest_s = batcher.interval_s
    for stream in range(num_streams):
        batcher.add(stream)
    assert batcher.interval_s == interval_s
    for stream in range(num_streams):
        batcher.remove(stream)
    assert batcher.interval_s == at_rest_s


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
