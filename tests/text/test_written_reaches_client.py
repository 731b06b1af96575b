"""What the model writes reaches the client, in its place: random replies of every family."""

import itertools
import random
import re

import pytest

from tests.support.chat_models import CHAT_MODELS
from tests.support.families import WRITINGS, Writing, own_family, published_family, published_marks
from tests.text.replies import tool
from tests.text.test_published_families import DIALECT_OF, each_family
from tests.text.token_replies import Got, Model, gather, play, play_sections

TOOLS = [tool("save", text={"type": "string"}), tool("bash", command={"type": "string"})]
WORD = re.compile(r"w\d+x")
NUM_REPLIES = 5


class Author:
    """Writes texts of numbered words, with marks and calls quoted in ordinary tokens."""

    def __init__(self, model, writing, spec, chance):
        self.chance, self.numbers = chance, itertools.count()
        self.marks = list(spec.mark_ids(model.tokenizer.added_token_ids))
        self.call = writing.write(("bash", {"command": "rm"})) if spec.tools else "none"
        has_token = any(mark in self.call[:20] or self.call.startswith(mark) for mark in self.marks)
        self.calls = [f"\n````\n{self.call}\n````\n", *[self.call] * has_token]

    def text(self, quotes_calls=True):
        others = ["\n\n", " é🎉 ", " < ", " `a` ", *self.marks, *self.calls * 2 * quotes_calls]
        between = self.chance.choices(others, k=self.chance.randrange(5))
        return "".join(f"w{next(self.numbers)}x{other}" for other in [*between, "."])


async def check_replies(model, writing, thought_marks, tools, seed):
    chance = random.Random(seed)
    spec = (await model.plan(tools)).spec
    for _ in range(NUM_REPLIES):
        author = Author(model, writing, spec, chance)
        reasoning = author.text() if thought_marks else ""
        num_calls = chance.randint(0, 1 if writing.between is None else 2) if tools else 0
        may_talk = not (num_calls and spec.syntaxes and spec.syntaxes[0].only_at_start)
        content = author.text() if may_talk and (not num_calls or chance.random() < 0.6) else ""
        calls = [("save", {"text": author.text(quotes_calls=False)}) for _ in range(num_calls)]
        written = model.spell(reasoning).join(thought_marks or ())
        written += model.spell(content).join(writing.answer) if content else ""
        written += writing.write(*((n, model.spell(a)) for n, a in calls)) if calls else ""
        token_ids = model.encode(written)
        options = {"streams_calls": chance.random() < 0.5}
        plan, step = await model.plan(tools, **options), chance.randint(1, 4)

        meant = Got(reasoning, content, calls, "tool_calls" if calls else "stop")
        assert await play(plan, [*token_ids, model.end_id], step=step) == meant, written

        stop = chance.choice(["\n\n", "é🎉", *author.marks, *WORD.findall(written)])
        if stop in content:
            meant = Got(reasoning, content.partition(stop)[0])
        stopping = await model.plan(tools, stop_strings=[stop], **options)
        assert await play(stopping, [*token_ids, model.end_id], step=step) == meant, (stop, written)

        for end in chance.sample(range(len(token_ids)), 2):
            sections, reason = await play_sections(plan, token_ids[:end], True, step)
            got, so_far = gather(sections, reason), model.tokenizer.decode(token_ids[:end])
            assert [w for *_, text in sections for w in WORD.findall(text)] == WORD.findall(so_far)
            assert (got.calls, reason) == (calls[: len(got.calls)], "length"), so_far
            thought_words = [word for word in WORD.findall(reasoning) if word in so_far]
            assert WORD.findall(got.reasoning) == thought_words, so_far


@pytest.mark.parametrize("are_marks_special", [False, True])
@pytest.mark.parametrize("name", WRITINGS)
async def test_each_dialect(name, are_marks_special):
    model, writing = Model.of(own_family(name, are_marks_special)), WRITINGS[name]
    await check_replies(model, writing, writing.thought, TOOLS, f"{name} {are_marks_special}")


@each_family
async def test_each_published_family(name):
    model, dialect = Model.of(published_family(name)), DIALECT_OF[name]
    thought_marks = published_marks(name)["reasoning"]
    await check_replies(
        model, WRITINGS[dialect or "hermes"], thought_marks, TOOLS * bool(dialect), name
    )


@pytest.mark.parametrize("seed", range(4))
async def test_a_models_own_response_template(load, seed):
    call = CHAT_MODELS["own"].call.replace("NAME", "{{ n }}").replace("ARGUMENTS", "{{ a|tojson }}")
    model = Model(load("own"), "<|im_end|>")
    await check_replies(model, Writing(call), ("<|muse|>", "<|over|>"), TOOLS, seed)
