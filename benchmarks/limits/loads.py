"""Loads at and beyond the router's limits. Each gives how many requests got each status.

`scale` is 1, or less for a quick run, and shrinks sizes and numbers that no limit depends on.
"""

import json
import select
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.limits.support import (
    MB,
    completion,
    connect,
    read_reply,
    slow_schema,
    unfinished_upload,
    with_schema,
)
from tests.support.clients import CHAT, COMPLETIONS, call, chat_body, deltas_of


def at_once(router, path, body, count, expected):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    with ThreadPoolExecutor(count) as threads:
        statuses = Counter(threads.map(lambda _: call(router, path, data).status, range(count)))
    assert expected in statuses and statuses.keys() <= {expected, 429}, statuses
    return statuses


def unfinished_uploads(router, scale):
    """150 unfinished uploads of 15 MB"""
    with ExitStack() as stack, ThreadPoolExecutor(150) as threads:
        sending = threads.map(lambda _: unfinished_upload(router, 15 * MB), range(int(150 * scale)))
        uploads = list(map(stack.enter_context, sending))
        assert call(router, COMPLETIONS, completion(user="x" * 400_000)).status == 200
        time.sleep(1)
        refused = select.select(uploads, [], [], 0)[0]
        statuses = Counter(read_reply(upload).status for upload in refused)
        return statuses + Counter(held=len(uploads) - len(refused))


def refused_prompts(router, scale):
    """60 prompts of 15 MB, too long for the model"""
    body = chat_body(model="short", messages=[{"role": "user", "content": "word " * 3_000_000}])
    return at_once(router, CHAT, body, int(60 * scale), 400)


def refused_wide_prompts(router, scale):
    """60 prompts of 15 MB with an emoji, which makes each 60 MB in memory"""
    content = "😀" + "word " * 3_000_000
    body = chat_body(model="short", messages=[{"role": "user", "content": content}])
    return at_once(router, CHAT, body, int(60 * scale), 400)


def many_choices(router, scale):
    """12 bodies of 15 MB with 8,000 tokens and `n: 128`"""
    body = completion(prompt=" word" * 8000, n=128, user="x" * 15 * MB)
    return at_once(router, COMPLETIONS, body, int(12 * scale), 200)


def empty_lists(router, scale):
    """15 MB of `[],` in an ignored field"""
    body = b'{"model":"replay","prompt":"Hi","x":[%b[]]}' % (b"[]," * 5_000_000)
    return at_once(router, COMPLETIONS, body, 1, 400)


def a_million_biases(router, scale):
    """A million `logit_bias` entries"""
    body = completion(logit_bias=dict.fromkeys(range(1_000_000), 1))
    return at_once(router, COMPLETIONS, body, 1, 400)


def most_keys(router, scale):
    """As many keys as the limit on values allows"""
    body = completion(ignored=dict.fromkeys(range(int(355_000 * scale)), 1))
    return at_once(router, COMPLETIONS, body, 1, 200)


def most_token_ids(router, scale):
    """4 prompts of 2 million token IDs"""
    body = completion(prompt=[12345] * int(2_000_000 * scale))
    return at_once(router, COMPLETIONS, body, 4, 200)


def broken_json(router, scale):
    """15 MB of JSON that is cut short"""
    return at_once(router, COMPLETIONS, b'{"prompt":[' + b"12345," * 2_500_000, 1, 400)


def most_logprobs(router, scale):
    """A whole reply with a million logprobs, at 2,000 tokens a second"""
    num_tokens = int(1_000_000 * scale) // 21
    reply = call(router, CHAT, chat_body(logprobs=True, top_logprobs=20, max_tokens=num_tokens))
    assert reply.body.count(b'"logprob":') == 21 * num_tokens
    return Counter([reply.status])


def fast_logprobs(router, scale):
    """The same at 25,000 tokens a second"""
    return most_logprobs(router, scale)


def slow_schemas(router, scale):
    """3 copies of a schema that takes over 5 s, then a tiny one"""
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(
            at_once, router, CHAT, chat_body(**with_schema(slow_schema("a"))), 3, 400
        )
        time.sleep(1)
        tiny = at_once(router, CHAT, chat_body(max_tokens=1, **with_schema({"const": 1})), 1, 200)
        assert not slow.done()
        return slow.result() + tiny


def idle_connections(router, scale):
    """1,100 idle connections, under `ulimit -n 1024`"""
    with ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(connect(router))
        return at_once(router, COMPLETIONS, completion(), 1, 200)


def streamed_echo(router, scale):
    """A streamed `echo` of 20,000 tokens with `n: 128`"""
    body = completion(prompt=" word" * 20_000, n=128, echo=True, stream=True)
    reply = call(router, COMPLETIONS, body)
    assert "".join(deltas_of(reply.events, 127)) == " word" * 20_001
    return Counter([reply.status])


LOADS = [
    *(unfinished_uploads, refused_prompts, many_choices, empty_lists, a_million_biases),
    *(most_logprobs, fast_logprobs, slow_schemas, idle_connections, streamed_echo),
]
# The costliest bodies that the limits let through. Their stall is shown, but has no bound.
WORST_CASES = [refused_wide_prompts, most_keys, most_token_ids, broken_json]
