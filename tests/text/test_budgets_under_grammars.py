"""Wherever a budget ends, the tokens that a worker is to resume are what the grammar allows."""

import asyncio
import dataclasses
import json
from types import SimpleNamespace

import pytest
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer, pre_tokenizers

from tests.support.chat_models import WEATHER
from tests.support.conversations import conversation
from tests.support.families import WRITINGS, each_published, own_family, published_family
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.core.choice import Choice
from tokenwire_router.core.plan import make_plan
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.writer import ReplyWriter
from tokenwire_router.errors import Failure
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.text.tokenizer import ModelTokenizer

THOUGHT = "Hm, 1 < 2 in Tromsø.\n"
FORMAT = {"response_format": {"type": "json_object"}}
STRICT_TOOL = {"tools": [{"function": WEATHER | {"strict": True}}]}
RESUMING = [pb.FEATURE_GRAMMAR, pb.FEATURE_RESUMED_GRAMMAR]


class Silent(ReplyWriter):
    def begin_section(self, section): ...
    def write(self, texts, now): ...
    def end_section(self, is_whole): ...
    def finish(self, finish): ...


class Pool:
    """Notes what a worker would be asked to resume."""

    takes_work = resumes_grammars = True
    resumed_ids = None

    def place(self, generation):
        self.generation = generation

    def resubmit(self, generation):
        self.resumed_ids = list(generation.token_ids)

    def withdraw(self, generation):
        pass


async def plan_constrained(tokenizer, budget, variables, features=RESUMING, fields=FORMAT):
    asked = conversation(variables=variables, thinking_token_budget=budget, **fields)
    model = pb.Model(context_length=1 << 16, vocab_size=1 << 16, features=features)
    model.end_token_ids.append(
        tokenizer.added_token_ids[json.loads(tokenizer.files["tokenizer_config.json"])["eos_token"]]
    )
    version = SimpleNamespace(tokenizer=tokenizer, model=model, vocabulary_key=tokenizer)
    return await make_plan(version, TextRequest(model="m", prompt=asked, num_bytes=0))


async def play(plan, token_ids):
    pool = Pool()
    permit = Permit(pool, RequestContext("", ""), "m")
    running = asyncio.create_task(Choice(plan, permit, 0, Silent(), None).run())
    await asyncio.sleep(0)
    pool.generation.on_tokens(token_ids, 0)
    pool.generation.stop()
    await running
    return pool.resumed_ids


async def check_every_budget(family, fields=FORMAT):
    """The model thinks and closes its thought. Returns how many budgets cut that short."""
    tokenizer = family.tokenizer
    plan = await plan_constrained(tokenizer, 1, family.variables, fields=fields)
    if not (plan.closer_ids and plan.worker_requests[0].grammar.lark):
        return 0
    [end] = plan.version.model.end_token_ids
    guidance = LLTokenizer(tokenizer.files["tokenizer.json"].decode(), eos_token=end)
    matcher = LLMatcher(guidance, plan.worker_requests[0].grammar.lark, log_level=0)
    opener = plan.spec.turn_marks.opener if plan.spec.reasoning == "possible" else ""
    lead = len(tokenizer.encode("\x02"))
    token_ids = tokenizer.encode(f"\x02{opener}{THOUGHT}")[lead:] + plan.closer_ids
    assert matcher.validate_tokens(token_ids) == len(token_ids)

    num_cut = 0
    for plan.thinking_budget in range(len(token_ids) + 1):
        if resumed_ids := await play(plan, token_ids):
            assert matcher.validate_tokens(resumed_ids) == len(resumed_ids), plan.thinking_budget
            assert tokenizer.decode(resumed_ids).endswith(plan.spec.reasoning_closer)
            num_cut += 1
    return num_cut


@pytest.mark.parametrize("name", ["hermes", "seed", "glm-4.5", "gpt-oss", "gemma4", "command-r"])
@pytest.mark.parametrize("fields", [FORMAT, STRICT_TOOL], ids=["format", "strict tool"])
async def test_with_templates_of_our_own(name, fields):
    assert await check_every_budget(own_family(name, True), fields) > 10


@pytest.mark.parametrize("marks", [(), ("</",)], ids=["no token", "partly a token"])
async def test_with_a_closer_of_several_tokens(marks):
    family = own_family("hermes")
    family = dataclasses.replace(family, marks=dict.fromkeys(["<|im_start|>", *marks], True))
    assert await check_every_budget(family) > 10


async def test_with_a_tokenizer_that_puts_a_space_before_each_text():
    files = dict(own_family("gpt-oss", True).files)
    spacing = Tokenizer.from_str(files["tokenizer.json"].decode())
    spacing.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer = ModelTokenizer(files | {"tokenizer.json": spacing.to_str().encode()})
    plan = await plan_constrained(tokenizer, 1, {})
    assert tokenizer.decode(plan.closer_ids) == WRITINGS["gpt-oss"].thought[1]


@pytest.mark.slow
@each_published()
async def test_with_published_templates(name):
    family = published_family(name)
    marks = family.tokenizer.profile.marks
    tools = STRICT_TOOL if marks.dialect else {}
    assert await check_every_budget(family, FORMAT | tools) > 10 or not marks.turn_marks
    if tools:
        await check_every_budget(family, tools)


async def test_nothing_is_inserted_after_the_token_that_ends_the_reply():
    tokenizer = own_family("hermes").tokenizer
    plan = await plan_constrained(tokenizer, 1, {}, fields=STRICT_TOOL)
    [end] = plan.end_token_ids
    token_ids = [*tokenizer.encode(f"<think>{THOUGHT}"), end]
    for plan.thinking_budget in range(len(token_ids) + 1):
        assert end not in (await play(plan, token_ids) or ()), plan.thinking_budget


async def test_where_workers_cannot_resume_grammars_the_budget_is_refused_by_name():
    tokenizer = own_family("hermes").tokenizer
    with pytest.raises(Failure) as refusal:
        await plan_constrained(tokenizer, 5, {}, [pb.FEATURE_GRAMMAR])
    assert refusal.value.param == "thinking_token_budget"
    await plan_constrained(tokenizer, -1, {}, [pb.FEATURE_GRAMMAR])


async def test_a_budget_of_nothing_turns_thinking_off_and_so_needs_no_resuming(load):
    plan = await plan_constrained(load("hermes"), 0, {}, [pb.FEATURE_GRAMMAR])
    assert plan.spec.reasoning == "off" and not plan.closer_ids
