import math

import pytest

from tests.support.text import byte_level_tokenizer, encode
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.text.reply.detokenizer import Vocabulary
from tokenwire_router.text.reply.logprobs import describe_token


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary(byte_level_tokenizer())


def test_the_bytes_of_a_split_character_join_up(vocabulary):
    entries = [describe_token(vocabulary, n, pb.TokenLogprobs()) for n in encode("🎉")]
    assert len(entries) > 1 and bytes(n for e in entries for n in e.bytes) == "🎉".encode()


def test_special_tokens_are_spelt_and_every_value_is_one_that_json_has(vocabulary):
    scores = pb.TokenLogprobs(top_ids=[2, 10**6], top_logprobs=[-math.inf, math.nan])
    candidates = describe_token(vocabulary, 2, scores).top_logprobs
    assert [(c.token, c.logprob) for c in candidates] == [("<|im_end|>", -9999), ("", -9999)]
