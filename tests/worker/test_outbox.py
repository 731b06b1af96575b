import pytest

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import MAX_PROMPT_LOGPROBS, RequestError
from tokenwire_worker.engines.base import Output
from tokenwire_worker.outbox import MAX_UNREAD_FULL_STEPS, Outbox


@pytest.fixture(scope="module")
def largest():
    values = {"logprobs": [-1] * MAX_PROMPT_LOGPROBS, "ranks": [99_999] * MAX_PROMPT_LOGPROBS}
    return Output(0, [7], prompt_logprobs=pb.PromptLogprobs(**values))


async def test_the_scores_of_long_prompts_leave_in_steps_that_fit_a_message(largest):
    outbox = Outbox(pb.Step())
    for handle in range(12):
        outbox.add(handle, largest)
    outbox.add(0, Output(0, [8]))
    steps = outbox.steps()
    for handle in range(12):
        step = await anext(steps)
        assert list(step.prompt_logprobs) == step.handles == [handle]
    assert (await anext(steps)).token_ids == [8]


async def test_a_client_that_reads_no_scores_is_dropped(largest):
    outbox, num_read = Outbox(pb.Step()), 0
    for handle in range(10 * MAX_UNREAD_FULL_STEPS):
        outbox.add(handle, largest)
    with pytest.raises(RequestError, match="unread"):
        async for step in outbox.steps():
            num_read += len(step.prompt_logprobs)
    assert num_read == MAX_UNREAD_FULL_STEPS + 1
