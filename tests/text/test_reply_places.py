"""Quoted calls, stop strings, and answers or calls that a model leaves in its reasoning."""

import gc
from dataclasses import replace
from functools import cache

import pytest

from tests.support.chat_models import CHAT_MODELS
from tests.support.families import END_TOKEN, WRITINGS, Family, own_family
from tests.text.replies import tool
from tests.text.test_token_loop import Reply
from tests.text.token_replies import Got, Model, play
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.plan import make_plan
from tokenwire_router.core.requests import RawPrompts
from tokenwire_router.text.reply.dialects.pending_call import PendingCall

TOOLS = [tool("f", a={"type": "string"})]
CALL = ("f", {"a": "1"})
CALLED = {"calls": [CALL], "reason": "tool_calls"}
OWN_TEMPLATE = Family(
    CHAT_MODELS["own"].template,
    {"<|im_start|>": True},  # and no token for its marks
    {"eos_token": END_TOKEN, **CHAT_MODELS["own"].tokenizer_config},
)


@cache
def model_of(name="hermes", has_tokens=True, opens_thought=False):
    family = own_family(name)
    if not has_tokens:
        family = replace(family, marks={"<|im_start|>": True})
    if opens_thought:
        opening = "assistant: " + WRITINGS[name].thought[0]
        family = replace(family, template=family.template.replace("assistant: ", opening))
    return Model.of(family)


@pytest.fixture(params=["hermes", "qwen-xml", "nemotron-v2", "response template"])
def tokenless(request):
    """A model whose marks have no tokens, and what writes its calls."""
    if request.param in WRITINGS:
        return model_of(request.param, False), WRITINGS[request.param].write
    return Model.of(OWN_TEMPLATE), lambda call: CHAT_MODELS["own"].write_call(*call)


@pytest.mark.parametrize(
    "text",
    [
        "```\nCALL\n```",
        "It has:\n\n  ~~~xml\n  CALL\n  CALL\n  ~~~\nThat is all.",
        "````md\n```\n```\nCALL\n````",
        "```py\n    ```\nCALL\n```\n",
        "It has: ```\nCALL```",
        "```a``` is code.\n```\nCALL\n```",
    ],
)
async def test_a_call_with_no_token_is_content_in_a_fence_that_closes(tokenless, text):
    model, write = tokenless
    text = text.replace("CALL", write(CALL))
    assert await model.write(text, TOOLS) == Got(content=text)
    assert await model.write(f"{text}\n{write(CALL)}", TOOLS) == Got("", text.rstrip(), **CALLED)


@pytest.mark.parametrize("before", ["```\ncode\n```", "Use ``` for code.", "```sh\nnever closed"])
async def test_a_call_counts_if_no_fence_closes_after_it(tokenless, before):
    model, write = tokenless
    calls = [CALL, ("f", {"a": "\n```\n"})]
    text = "\n".join([before, *map(write, calls)])
    assert await model.write(text, TOOLS) == Got("", before, calls, "tool_calls")


async def test_a_call_in_a_fence_that_was_cut_is_content(tokenless):
    model, write = tokenless
    text = f"```\n{write(CALL)}\nand"
    assert await model.write(text, TOOLS, is_cut=True) == Got("", text, [], "length")


@pytest.mark.parametrize("prefill", ["It has:\n```xml\n", "```\na\n```\nAnd: ```", "```\na\n"])
async def test_a_fence_may_open_in_the_clients_prefill(tokenless, prefill):
    model, write = tokenless
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": prefill}]
    asked = {"messages": turns, "asking": {"continue_final_message": True}}
    text = f"\n{write(CALL)}\n```"
    assert await model.write(text, TOOLS, **asked) == Got(content=text)
    got = await model.write(f"\n```\n{write(CALL)}\n```\nb\n```", TOOLS, **asked)
    assert got.calls == [CALL]


async def test_a_prefills_fence_may_touch_the_header():
    family = replace(own_family("nemotron-v2"), marks={"<|im_start|>": True, "<|say|>": True})
    model = Model.of(replace(family, template=family.template.replace("}}: ", "}}<|say|>")))
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "```xml"}]
    text = f"\n{WRITINGS['nemotron-v2'].write(CALL)}\n```"
    got = await model.write(text, TOOLS, messages=turns, asking={"continue_final_message": True})
    assert got == Got(content=text)


async def test_only_a_few_quoted_calls_that_never_end_are_read_to_the_end(monkeypatch):
    model, tries = model_of("qwen-xml", False), []
    monkeypatch.setattr(PendingCall, "claim_key", lambda _, key: tries.append(key))
    text = "```\n<tool_call>\n<function=f>\n<parameter=a>\n```\n" * 50
    assert await play(await model.plan(TOOLS), model.encode(text)) == Got(content=text)
    assert 0 < len(tries) < 10


async def test_kimi_k3_may_write_its_arguments_as_json():
    call = (
        '<|open|>tools<|sep|><|open|>call tool="f" index="1"<|sep|><|open|>json type="object"'
        '<|sep|>{"a": "1"}<|close|>json<|sep|><|close|>call<|sep|><|close|>tools<|sep|>'
    )
    assert await model_of("kimi-k3").write(call, TOOLS) == Got(**CALLED)


@pytest.mark.parametrize("key", ['R&D "x"', "R&amp;D &quot;x&quot;"])
async def test_an_escaped_key_is_the_one_that_the_tool_has(key):
    text = WRITINGS["kimi-k3"].write(("f", {"R&amp;D &quot;x&quot;": 1}))
    got = await model_of("kimi-k3").write(text, [tool("f", **{key: {"type": "integer"}})])
    assert got.calls == [("f", {key: 1})]


async def test_a_mention_of_the_mark_hides_no_fence():
    text = f"Use <TOOLCALL> so:\n```\n{WRITINGS['nemotron-v2'].write(CALL)}\n```"
    assert await model_of("nemotron-v2").write(text, TOOLS) == Got(content=text)


async def test_a_marks_token_is_the_mark_even_in_a_fence():
    text = f"```\n{WRITINGS['hermes'].write(CALL)}\n```"
    assert (await model_of().write(text, TOOLS)).calls == [CALL]


async def test_a_spelt_wrapper_quotes_only_the_call_in_it():
    model, call = model_of("qwen-xml"), WRITINGS["qwen-xml"].write(CALL)
    for quoted in (f"It has {call} too.", "Calls go in <tool_call> tags."):
        text = model.spell(quoted) + call.removeprefix("<tool_call>")
        assert await model.write(text, TOOLS) == Got("", quoted, **CALLED)


async def test_a_value_may_spell_the_end_of_its_call():
    model, value = model_of("glm-4.7"), "x</arg_value></tool_call>y"
    text = WRITINGS["glm-4.7"].write(("f", {"a": model.spell(value)}))
    assert (await model.write(text, TOOLS)).calls == [("f", {"a": value})]


async def test_a_stop_string_matches_in_content_alone():
    call = ("f", {"a": "1\n\n2"})
    model, written = model_of("qwen-xml"), WRITINGS["qwen-xml"].write(call)
    thought, stop = "<think>\nA.\n\nB.\n</think>\n\n", {"stop_strings": ["\n\n"]}
    assert await model.write(f"{thought}C.\n\nD.{written}", TOOLS, **stop) == Got("A.\n\nB.", "C.")
    got = await model.write(f"{thought}C.\n\n{written}", TOOLS, **stop)
    assert got == Got("A.\n\nB.", "C.", [call], "tool_calls")


@pytest.mark.parametrize(("tools", "num_tokens"), [([], 3), (TOOLS, 18)])
async def test_a_stop_string_ends_whitespace_that_runs_on(tools, num_tokens):
    model = model_of()
    reply = await Reply().run(await model.plan(tools, stop_strings=["\t\t"]), "whole")
    reply.play([(model.encode("A") + model.encode("\t") * 99, 0)])
    *_, usage = await reply.finish()
    assert usage.completion_tokens == num_tokens


@pytest.mark.parametrize("stops", [[], ["B"]])
async def test_reading_a_reply_leaves_no_reference_cycle(stops):
    model, call = model_of("qwen-xml"), WRITINGS["qwen-xml"].write(CALL)
    plan = await model.plan(TOOLS, stop_strings=stops)

    def read():
        reader = plan.new_reader()
        for token_id in model.encode(f"<think>{call}</think>A B {call}"):
            if not reader.sections.is_closed:
                reader.feed(token_id)
        reader.finish(False, "", owes_answer=True)

    read()  # which compiles the patterns
    gc.collect(0)
    read()
    assert gc.collect(0) == 0


async def test_a_stop_string_does_not_hide_that_the_limit_cut_a_call():
    model, text = model_of(), '<tool_call>{"name": "f", "arguments": {"a": "END and'
    plan = await model.plan(TOOLS, stop_strings=["END"])
    assert (await play(plan, model.encode(text), is_cut=True)).reason == "length"


@pytest.mark.parametrize("stop", ["\n\n", "b\n\nc", "b"])
@pytest.mark.parametrize("kind", ["completion", "chat", "unclosed reasoning"])
async def test_a_stop_string_counts_only_if_it_ends_after_min_tokens(kind, stop):
    model, text = model_of(opens_thought=kind == "unclosed reasoning"), "a b\n\nc b\n\nc d"
    token_ids = model.encode(text)
    for min_tokens in range(len(token_ids) + 1):
        plan = await model.plan(stop_strings=[stop], min_tokens=min_tokens)
        if kind == "completion":
            plan = await make_plan(model.version, replace(plan.request, prompt=RawPrompts(["Hi"])))
        num_early = len(model.tokenizer.decode(token_ids[:min_tokens]))
        at = text.find(stop, max(0, num_early + 1 - len(stop)))
        got = await play(plan, [*token_ids, model.end_id])
        assert got.content == (text if at < 0 else text[:at]), min_tokens


async def test_min_tokens_that_end_in_the_reasoning_exempt_no_content():
    model = model_of(opens_thought=True)
    got = await model.write("Hm, well.</think>A, B", stop_strings=[","], min_tokens=5)
    assert got == Got("Hm, well.", "A")


async def test_content_that_a_stop_string_holds_has_logprobs_after_hidden_reasoning():
    model, named = model_of(), []
    plan = await model.plan(includes_reasoning=False, stop_strings=["Yes!"])
    plan.request = replace(plan.request, top_logprobs=0)
    reply = await Reply().run(plan, "calls")
    reply.writer.add_logprob = lambda logprob: named.append(logprob.token)
    token_ids = model.encode("<think>Hm.</think>Yes, so.")
    reply.generation.logprobs += [pb.TokenLogprobs()] * len(token_ids)
    reply.play([(token_ids, 0)])
    await reply.finish()
    assert "".join(named) == "Yes, so."


class TestReasoningThatIsNeverClosed:
    @pytest.mark.parametrize("tools", [[], TOOLS])
    @pytest.mark.parametrize("name", ["hermes", "seed", "command-r"])
    async def test_it_is_also_the_content(self, name, tools):
        model = model_of(name, opens_thought=True)
        assert await model.write("\nIt is 7 <", tools) == Got("It is 7 <", "It is 7 <")

    async def test_so_too_under_a_response_template(self, load):
        model = Model(load("own"), "<|im_end|>", {"open_tag": True})
        assert await model.write("It is 7.") == Got("It is 7.", "It is 7.")
        assert await model.write("It is 7.<|over|>") == Got("It is 7.")

    async def test_not_if_it_was_closed_or_cut_or_ends_in_a_call(self):
        model = model_of(opens_thought=True)
        assert await model.write("Hm.</think>") == Got("Hm.")
        assert await model.write("Hm.", is_cut=True) == Got("Hm.", reason="length")
        text = "Hm." + WRITINGS["hermes"].write(CALL)
        assert await model.write(text, TOOLS) == Got("Hm.", **CALLED)

    async def test_a_call_of_a_tool_that_was_not_offered_stays_in_it(self):
        text = "Hm." + WRITINGS["hermes"].write(("g", {}))
        assert await model_of().write("<think>" + text, TOOLS) == Got(text)
        assert await model_of(opens_thought=True).write(text, TOOLS) == Got(text, text)

    async def test_not_if_the_model_or_the_client_opened_it(self):
        assert await model_of().write("<think>Hm.") == Got("Hm.")
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "<think>"}]
        asking = {"continue_final_message": True}
        assert await model_of().write("Hm.", messages=turns, asking=asking) == Got("Hm.")

    async def test_not_at_a_clients_stop_token_or_where_the_answer_is_json(self):
        model = model_of(opens_thought=True)
        token_ids = model.encode("Hm.!")
        assert await play(await model.plan(stop_token_ids=token_ids[-1:]), token_ids) == Got("Hm.")
        plan = await model.plan()
        plan.worker_requests[0].grammar.lark = "start: /.*/"  # as for strict tools under auto
        assert await play(plan, [*token_ids, model.end_id]) == Got("Hm.!", "Hm.!")
        plan.spec = replace(plan.spec, is_constrained=True)
        assert await play(plan, [*token_ids, model.end_id]) == Got("Hm.!")


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "glm-4.7", "deepseek-v3.2", "command-r"])
async def test_a_call_that_ends_the_reasoning_counts_if_nothing_follows(name):
    model, writing = model_of(name), WRITINGS[name]
    draft, other = "Hm. " + writing.write(CALL), "Hm. " + writing.write(("g", {}))

    async def got(thought, rest="", **ending):
        return await model.write(thought.join(writing.thought) + rest, TOOLS, **ending)

    assert await got(draft + "\n", "\n\n" + "".join(writing.answer)) == Got("Hm.", **CALLED)
    assert await got(draft, is_cut=True) == Got(draft, reason="length")
    assert await got(draft + " No.") == Got(draft + " No.")
    assert await got(other) == Got(other)
    assert await got(model.spell(draft)) == Got(draft)
    assert await got(draft, "Yes.".join(writing.answer)) == Got(draft, "Yes.")
    assert await got(draft, writing.write(CALL)) == Got(draft, **CALLED)


async def test_a_response_templates_call_may_end_the_reasoning_too():
    fields = CHAT_MODELS["own"].tokenizer_config["response_template"]["fields"]
    fields = fields | {"thinking": {"open": "<|muse|>", "close": "<|done|>"}}
    config = {"response_template": {"start_anchor": "assistant\n", "fields": fields}}
    model = Model.of(replace(OWN_TEMPLATE, config=OWN_TEMPLATE.config | config))
    draft = "Hm. " + CHAT_MODELS["own"].write_call(*CALL)
    assert await model.write(f"<|muse|>{draft}<|done|>", TOOLS) == Got("Hm.", **CALLED)
    assert await model.write(f"<|muse|>{draft}<|done|>Yes.", TOOLS) == Got(draft, "Yes.")
