"""A small blocking client of `Multiplex`."""

import itertools
import queue
from collections import defaultdict
from dataclasses import dataclass, field

import grpc

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.v1.worker_pb2_grpc import WorkerStub


def request(prompt_ids, max_tokens=8, **settings):
    """Greedy unless told otherwise. `settings` mixes fields of the request and of its sampling."""
    names = settings.keys() & pb.Sampling.DESCRIPTOR.fields_by_name.keys()
    sampling = {"temperature": 0} | {name: settings.pop(name) for name in names}
    ranges = [pb.TokenRange(start=start, end=end) for start, end in settings.pop("ranges", ())]
    return pb.GenerateRequest(
        prompt_ids=prompt_ids,
        max_tokens=max_tokens,
        sampling=sampling,
        allowed_ranges=ranges,
        **settings,
    )


@dataclass
class Result:
    tokens: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    prefills: list = field(default_factory=list)
    prompt_logprobs: list = field(default_factory=list)
    finish: pb.Finish | None = None


class Client:
    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.stub = stub = WorkerStub(self.channel)
        self.model = stub.Describe(pb.DescribeRequest()).models[0]
        self.results = defaultdict(Result)
        self.steps = []
        self._handles = itertools.count()
        self._commands = queue.Queue()
        self._stream = stub.Multiplex(iter(self._commands.get, None))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._commands.put(None)
        self.channel.close()

    def submit(self, *requests):
        submits = [pb.Submit(handle=next(self._handles), request=each) for each in requests]
        self._commands.put(pb.Commands(submits=submits))
        return [submit.handle for submit in submits]

    def cancel(self, *handles):
        self._commands.put(pb.Commands(cancels=handles))

    def read_until(self, condition):
        """Reads at least one step, and gives the one for which `condition` holds."""
        for step in self._stream:
            self._record(step)
            if condition(step):
                return step
        raise AssertionError("the stream ended")

    def wait(self, *handles):
        results = [self.results[handle] for handle in handles]
        if not all(result.finish for result in results):
            self.read_until(lambda _: all(result.finish for result in results))
        return results

    def run(self, *requests):
        return self.wait(*self.submit(*requests))

    def tokens(self, *requests):
        results = self.run(*requests)
        assert not any(result.finish.HasField("error") for result in results), results
        return [result.tokens for result in results]

    def _record(self, step):
        self.steps.append(step)
        for handle, prefill in step.prefills.items():
            self.results[handle].prefills.append(prefill)
        for handle, scores in step.prompt_logprobs.items():
            self.results[handle].prompt_logprobs.append(scores)
        owners = zip(step.handles, step.token_counts, strict=True)
        for index, handle in enumerate(h for h, count in owners for _ in range(count)):
            self.results[handle].tokens.append(step.token_ids[index])
            if index in step.logprobs:
                self.results[handle].logprobs.append(step.logprobs[index])
        for finish in step.finishes:
            self.results[finish.handle].finish = finish
