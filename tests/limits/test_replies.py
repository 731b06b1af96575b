import json

import msgspec
import pytest

from tests.limits.support import completion, held_bytes
from tests.support.clients import CHAT, COMPLETIONS, call, chat_body, choices_of, deltas_of
from tests.support.processes import wait_until
from tokenwire_router.api.http.whole import Collector
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.logprobs import TokenLogprob


def joined(fields):
    """What a client makes of a stream's logprobs."""
    fields = list(filter(None, fields))
    return {key: fields[0][key] and [x for f in fields for x in f[key]] for key in fields[0]}


@pytest.mark.parametrize(
    ("path", "body"),
    [(CHAT, chat_body(logprobs=True, top_logprobs=20)), (COMPLETIONS, completion(logprobs=20))],
    ids=["chat", "completions"],
)
@pytest.mark.parametrize("max_tokens", [1, 16, 17, 1000])
def test_whole_logprobs_are_those_of_the_stream(router, path, body, max_tokens):
    body = body | {"max_tokens": max_tokens, "n": 2}
    whole = call(router, path, body).json()["choices"]
    chunks = choices_of(call(router, path, body | {"stream": True}).events)

    streamed = joined(chunk["logprobs"] for chunk in chunks if chunk["index"] == 1)
    assert whole[0]["logprobs"] == whole[1]["logprobs"] == streamed
    assert len(next(iter(streamed.values()))) == max_tokens
    wait_until(lambda: held_bytes(router) == 0)


def test_each_choice_has_its_share_of_the_limit_on_logprobs():
    drawn = []
    collector = Collector(drawn.append, lambda batch, _: {"all": batch}, num_choices=100)
    logprob = TokenLogprob("a", -1.0, (97,), [])
    for _ in range(10_000):
        collector.add_logprob(logprob)
    with pytest.raises(Failure, match="limited to 1000000 logprobs"):
        collector.add_logprob(logprob)

    assert sum(drawn) == len(msgspec.json.encode([logprob] * 10_000)) - 1
    assert collector.discard() and sum(drawn) == 0


@pytest.mark.parametrize(("num_words", "n"), [(20_000, 128), (1_000_000, 3)])
def test_a_streamed_echo_waits_for_its_reader(router, num_words, n):
    body = completion(prompt=" word" * num_words, n=n, echo=True, stream=True, max_tokens=100)
    events = call(router, COMPLETIONS, body).events
    assert events[-1] == "[DONE]"
    assert {"".join(deltas_of(events, index)) for index in range(n)} == {
        " word" * (num_words + 100)
    }


def test_a_whole_reply_that_no_budget_could_hold_is_refused_for_good(router):
    body = completion(prompt=" word" * 500_000, n=128, echo=True)
    reply = call(router, COMPLETIONS, body)
    assert reply.status == 413 and "limit of 192 MiB" in reply.error["message"]


def test_a_huge_list_of_tokens_is_sent_whole(router):
    reply = call(router, "/tokenize", {"prompt": " word" * 500_000})
    assert json.loads(reply.body)["tokens"] == [2229] * 500_000
