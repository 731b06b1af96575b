"""The next `Step` for one client, filled by the engine and emptied by that client's call."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.engines.base import Output

# A token takes up to 200 bytes with its logprobs, and a Step has to fit one message.
MAX_UNREAD_ENTRIES = 250_000
# Prompts' logprobs take up to 8 MB each, so a Step is closed once it has this much of them.
_SCORE_BYTES_PER_STEP = 2 << 20
MAX_UNREAD_FULL_STEPS = 32
_STATUS_DELAY_S = 0.1


class Outbox:
    """Collects the outputs for one gRPC call until that call can send them as a `Step`.

    The engine never waits for a client: steps that are not read in time are merged.
    """

    def __init__(self, status: pb.Step) -> None:
        self._status = status
        self._step = pb.Step()
        self._full_steps: deque[pb.Step] = deque()  # which leave before that one
        self._num_entries = self._num_score_bytes = 0
        self._error: RequestError | None = None
        self._ready = asyncio.Event()
        self._status_timer: asyncio.TimerHandle | None = None

    def add(self, handle: int, output: Output) -> None:
        if self._error:
            return
        step = self._step
        if output.prefill is not None:
            step.prefills[handle].CopyFrom(output.prefill)
        if output.token_ids:
            for index, logprobs in enumerate(output.logprobs, len(step.token_ids)):
                step.logprobs[index].CopyFrom(logprobs)
            step.handles.append(handle)
            step.token_counts.append(len(output.token_ids))
            step.token_ids.extend(output.token_ids)
        if output.finish_reason:
            step.finishes.add(handle=handle, reason=output.finish_reason, error=output.error)
        self._num_entries += len(output.token_ids) or 1
        if self._num_entries > MAX_UNREAD_ENTRIES:
            message = f"The client left more than {MAX_UNREAD_ENTRIES} tokens unread."
            self.close(RequestError(message, code=pb.ERROR_CODE_OVERLOADED))
        if output.prompt_logprobs is not None:
            self._add_prompt_logprobs(handle, output.prompt_logprobs)
        self._ready.set()

    def _add_prompt_logprobs(self, handle: int, scores: pb.PromptLogprobs) -> None:
        self._step.prompt_logprobs[handle].CopyFrom(scores)
        self._num_score_bytes += scores.ByteSize()
        if self._num_score_bytes >= _SCORE_BYTES_PER_STEP:
            self._full_steps.append(self._take_step())
        if len(self._full_steps) > MAX_UNREAD_FULL_STEPS:
            message = "The client left too many prompts' logprobs unread."
            self.close(RequestError(message, code=pb.ERROR_CODE_OVERLOADED))

    def _take_step(self) -> pb.Step:
        step, self._step = self._step, pb.Step()
        self._num_entries = self._num_score_bytes = 0
        step.MergeFrom(self._status)
        return step

    def flush(self) -> None:
        """Has a step sent now, even if it holds only the worker's status."""
        self._ready.set()

    def flush_soon(self) -> None:
        """Has the worker's status sent shortly, unless it leaves with some output first."""
        if self._status_timer is None and not self._ready.is_set():
            self._status_timer = asyncio.get_running_loop().call_later(_STATUS_DELAY_S, self.flush)

    def close(self, error: RequestError) -> None:
        """Makes `steps` raise `error` after what has been added so far."""
        self._error = self._error or error
        self.flush()

    async def steps(self) -> AsyncIterator[pb.Step]:
        """Yields what has been added since the last step, with the worker's status."""
        while True:
            await self._ready.wait()
            while self._full_steps:
                yield self._full_steps.popleft()
            self._ready.clear()
            if self._status_timer:
                self._status_timer.cancel()
                self._status_timer = None
            error = self._error
            yield self._take_step()
            if error:
                raise error
