"""Whatever a client's own grammar lets a model write, the client gets a text that matches it."""

import random
import re
from types import SimpleNamespace

import pytest

from tests.support.conversations import conversation
from tests.support.families import WRITINGS, own_family
from tests.support.grammars import end_ids, new_matcher, read_tokens, sample
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.plan import make_plan
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.text.reply.sections import CONTENT

SHAPES = [
    ({"choice": ["a", "ab", 'one " quote', "é/\\"]}, r'a|ab|one " quote|é/\\'),
    ({"regex": r"^[0-9]{2}/x\n?$"}, r"[0-9]{2}/x\n?"),
    ({"grammar": 'start: "(" start ")" | "x" LF\n%import common.LF // }'}, r"\(*x\n\)*"),
    ({"grammar": '# a sum\nroot ::= digit ("+" digit)?\ndigit ::= [0-9]'}, r"\d(\+\d)?"),
]


@pytest.mark.parametrize("name", WRITINGS)
async def test_the_content_matches_in_every_family(name):
    family, chance = own_family(name), random.Random(0)
    tokenizer = family.tokenizer
    model = pb.Model(context_length=1 << 16, vocab_size=1 << 16, end_token_ids=end_ids(family))
    model.features.append(pb.FEATURE_GRAMMAR)
    version = SimpleNamespace(tokenizer=tokenizer, model=model, vocabulary_key=family)
    marks = [[n] for n in tokenizer.added_token_ids.values()]
    for shape, pattern in SHAPES:
        asked = conversation(variables=family.variables, structured_outputs=shape)
        plan = await make_plan(version, TextRequest(model="m", prompt=asked, num_bytes=0))
        matcher = new_matcher(family, plan.worker_requests[0].grammar.lark)
        closer = [tokenizer.encode(plan.spec.reasoning_closer)] * bool(plan.spec.reasoning_closer)
        replies = [sample(family, matcher, chance, marks + closer) for _ in range(4)]
        assert any(replies)
        for token_ids in filter(None, replies):
            texts, _ = read_tokens(family, plan.spec, token_ids)
            assert re.fullmatch(pattern, texts[CONTENT]), tokenizer.decode(token_ids)
