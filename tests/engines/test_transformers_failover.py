from itertools import islice

import pytest

from tests.engines.workers import start_worker
from tests.support.clients import COMPLETIONS, deltas_of, open_request, read_events
from tests.support.processes import TEXT_MODEL

pytestmark = pytest.mark.transformers

MAX_TOKENS = 30


@pytest.mark.slow
def test_greedy_output_is_unchanged_by_a_kill(cluster, text_worker, reference, tokenizer, story):
    doomed = start_worker(cluster, TEXT_MODEL)
    router = cluster.router([text_worker, doomed])
    body = {"model": TEXT_MODEL, "prompt": story, "temperature": 0, "max_tokens": MAX_TOKENS}
    connections = [
        cluster.enter_context(open_request(router, COMPLETIONS, body | {"stream": True}))
        for _ in range(2)
    ]
    streams = [read_events(connection.getresponse()) for connection in connections]
    received = [list(islice(stream, 3)) for stream in streams]
    doomed.kill()
    for events, stream in zip(received, streams, strict=True):
        events += stream

    expected = tokenizer.decode(reference.generate(story, MAX_TOKENS))
    assert ["".join(deltas_of(events)) for events in received] == [expected] * 2
    assert sorted(events.count(": failover") for events in received) == [0, 1]
