"""The shortcuts that a worker takes with a long prompt give what the plain way gives."""

import hashlib
import random
from array import array

import pytest

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.rules import prefill_ids
from tokenwire_worker.engines.transformers.block_pool import BLOCK_SIZE, extend_block_hashes


@pytest.mark.parametrize("highest", [0, 2**12 - 1, 2**12, 151_935])
def test_the_ids_to_prefill(highest):
    prompt = [*random.Random(0).choices(range(highest + 1), k=5000), highest]
    token_ids = prefill_ids(pb.GenerateRequest(prompt_ids=prompt, resumed_ids=[7, 8]))
    assert token_ids == [*prompt, 7, 8]
    assert {type(token_id) for token_id in token_ids} == {int}


def test_block_hashes_of_prompts_that_grow_and_change():
    chance, token_ids = random.Random(0), []
    for _ in range(60):
        token_ids += chance.choices(range(50_000), k=chance.randrange(1, 200))
        token_ids[chance.randrange(len(token_ids))] += chance.random() < 0.3
        salt = chance.choice([b"", b"a", b"b"])
        images = chance.choice([{}, {}, {3: b"red"}, {3: b"blue"}, {70: b"red"}])

        expected = [salt]
        for index in range(len(token_ids) // BLOCK_SIZE):
            block = array("I", token_ids[index * BLOCK_SIZE :][:BLOCK_SIZE]).tobytes()
            expected.append(hashlib.sha256(expected[-1] + block + images.get(index, b"")).digest())
        hashes = []
        for length in chance.choice([0, chance.randrange(len(token_ids))]), len(token_ids):
            extend_block_hashes(hashes, token_ids[:length], salt, images)
        assert hashes == expected[1:]
