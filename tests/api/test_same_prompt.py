"""One conversation gives one prompt, whichever protocol brings it."""

import random

import pytest

from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, COUNT_TOKENS, MESSAGES, RESPONSES, call
from tests.support.digest_worker import digest, digest_worker
from tests.support.processes import Cluster
from tests.support.random_conversations import RandomConversation, Said
from tests.support.realtime import deltas, talking

MODELS = ["hermes", "mistral"]


@pytest.fixture(scope="module")
def router():
    with Cluster() as cluster:
        yield cluster.router([digest_worker(cluster, name, CHAT_MODELS[name]) for name in MODELS])


def post(router, path, model, body):
    reply = call(router, path, {"model": model, **body})
    assert reply.status == 200, reply.body
    return reply.json()


def digests_over_http(router, model, asked):
    chat = post(router, CHAT, model, asked.as_chat())
    response = post(router, RESPONSES, model, asked.as_responses())
    message = post(router, MESSAGES, model, asked.as_messages())
    tokens = post(router, "/tokenize", model, asked.as_chat())["tokens"]
    assert post(router, COUNT_TOKENS, model, asked.as_messages()) == {"input_tokens": len(tokens)}
    return {
        "chat": chat["choices"][0]["message"]["content"],
        "responses": response["output"][0]["content"][0]["text"],
        "messages": message["content"][0]["text"],
        "tokenize": digest(tokens),
    }


def digest_over_realtime(router, model, asked):
    settings = asked.as_responses()
    items = settings.pop("input")
    with talking(router, model) as talk:
        for item in items:
            talk.add(item)
        return "".join(deltas(talk.respond(output_modalities=["text"], **settings), "output_text"))


@pytest.mark.parametrize("model", MODELS)
def test_a_worker_gets_the_same_prompt_through_every_protocol(router, model):
    chance, seen = random.Random(model), set()
    for _ in range(60):
        asked = RandomConversation.draw(chance)
        digests = digests_over_http(router, model, asked)
        digests["realtime"] = digest_over_realtime(router, model, asked)
        assert len(set(digests.values())) == 1, (digests, asked)
        seen.add(digests["chat"])
    assert len(seen) > 50


@pytest.mark.parametrize("model", MODELS)
def test_so_it_does_with_earlier_reasoning_which_realtime_has_no_item_for(router, model):
    chance = random.Random(model)
    for _ in range(40):
        asked = RandomConversation.draw(chance, with_reasoning=True)
        digests = digests_over_http(router, model, asked)
        assert len(set(digests.values())) == 1, (digests, asked)


def test_a_long_prompt_reaches_the_worker_whole_and_with_its_options(router):
    """From about this length on, the IDs go from the router's cache straight to the wire."""
    asked = RandomConversation(events=[Said("user", ["Go."])])
    for turn in range(8):
        text = f"{turn} " + "international understanding " * 250
        asked.events += Said("assistant", [text]), Said("user", ["Go on."])
        (expected,) = set(digests_over_http(router, "hermes", asked).values())
    body = asked.as_chat() | {"n": 3, "max_tokens": 5}
    plain, detailed = (
        post(router, CHAT, "hermes", body | {"return_token_ids": asks}) for asks in (False, True)
    )
    assert [choice["message"]["content"] for choice in plain["choices"]] == [expected[:5]] * 3
    assert digest(detailed["prompt_token_ids"]) == expected
    assert plain["usage"]["prompt_tokens"] == detailed["usage"]["prompt_tokens"] > 4000

    asked.events.append(Said("user", ["a " * 5000]))
    refusal = call(router, CHAT, {"model": "hermes", "stream": True, **asked.as_chat()})
    assert (refusal.status, refusal.json()["error"]["code"]) == (400, "context_length_exceeded")
