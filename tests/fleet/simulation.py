"""A real pool, links and generations, on make-believe workers whose every move a test decides."""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from types import SimpleNamespace

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.errors import Failure
from tokenwire_router.fleet.frames import CallFailed
from tokenwire_router.fleet.generation import Listener
from tokenwire_router.fleet.link import Link
from tokenwire_router.fleet.loss_memory import LossMemory
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.fleet.pool import Pool

NEVER_S = 3600


def num_new_tokens(request):
    """How many its present worker has given it."""
    return len(request.resumed_ids) - request.min_tokens


class Client(Listener):
    def __init__(self, has_sent):
        self.received = []
        self._has_sent = has_sent

    def on_tokens(self, token_ids, now):
        self.received += token_ids

    def start_over(self):
        if self._has_sent:
            return False
        self.received.clear()
        return True


class Worker:
    """Stands where a link's connection would. A request's tokens are 0, 1, 2 and so on."""

    def __init__(self, fleet, resumes_grammars):
        self.resumes_grammars = resumes_grammars
        self.is_alive = True
        self.is_hung = False
        self.link = None
        self.requests = {}  # by handle, with the tokens given so far in `resumed_ids`
        self._fleet = fleet
        self._probes = []
        self._status = pb.Step()
        self._ended = asyncio.get_running_loop().create_future()

    async def stream_stream(self, method, next_request, on_message):
        self._next_request, self._on_message = next_request, on_message
        self._send(pb.Step())
        raise await self._ended

    def flush(self):
        while not self._ended.done() and (data := self._next_request()) is not None:
            commands = pb.Commands.FromString(data)
            for submit in commands.submits:
                submit.request.min_tokens = len(submit.request.resumed_ids)  # for `num_new_tokens`
                self.requests[submit.handle] = submit.request
            self._fleet.num_misplaced += sum(
                bool(submit.request.grammar.lark and submit.request.resumed_ids)
                for submit in commands.submits
                if not self.resumes_grammars
            )
            for handle in commands.cancels:
                self.requests.pop(handle, None)

    def probe(self, on_answer):
        if self.is_alive:
            self._probes.append(on_answer)

    def close(self, cause=None):
        if not self._ended.done():
            self._ended.set_result(CallFailed("it is gone"))

    # The rest is for the test to call.

    def answer_probes(self):
        """An answer that was on its way still arrives after the worker's death."""
        while self._probes and not self._ended.done():
            self._probes.pop(0)()

    def step(self):
        if not self.is_alive or self.is_hung:
            return
        if any(map(self._fleet.is_deadly, self.requests.values())):
            self._fleet.num_killed_by_requests += 1
            self._fleet.die(self)
            return
        step = pb.Step()
        for handle, request in list(self.requests.items()):
            step.handles.append(handle)
            step.token_counts.append(1)
            step.token_ids.append(len(request.resumed_ids))
            request.resumed_ids.append(step.token_ids[-1])
            if len(request.resumed_ids) == request.max_tokens:
                step.finishes.add(handle=handle, reason=pb.FINISH_REASON_LENGTH)
                del self.requests[handle]
        self._status.progress += 1
        self._send(step)

    def kill(self):
        """The router learns of it only at `close`."""
        self.is_alive = False

    def hang(self):
        """It still answers probes, and is lost only when the test kills it."""
        self.is_hung = True

    def die_draining(self):
        self._status.draining = True
        self._send(pb.Step())
        self.kill()

    def crash(self):
        self.fail_all(pb.ERROR_CODE_ENGINE_DEAD)

    def fail_all(self, code):
        if self.is_alive:
            self._status.draining = code == pb.ERROR_CODE_DRAINING
            failure = {"reason": pb.FINISH_REASON_ERROR, "error": pb.Error(code=code)}
            finishes = [pb.Finish(handle=handle, **failure) for handle in self.requests]
            self.requests = {}
            self.kill()
            self._send(pb.Step(finishes=finishes))

    def _send(self, step):
        step.MergeFrom(self._status)
        self._on_message(step.SerializeToString())


class Fleet(AsyncExitStack):
    def __init__(self, dice, is_deadly=lambda request: False, die=Worker.kill, patience_s=NEVER_S):
        super().__init__()
        self.dice = dice
        self.is_deadly = is_deadly
        self.die = die
        self.num_killed_by_requests = 0
        self.num_misplaced = 0  # grammars resumed at a worker that cannot do that
        self.workers = []
        self.requests = []
        self.model = pb.Model(
            name="simulated", kind=pb.MODEL_KIND_TEXT, capacity=dice.choice([3, 100])
        )
        self.model.features.append(pb.FEATURE_CACHE_SALT)
        settings = SimpleNamespace(max_queue=1000, failover_timeout=patience_s)
        self.pool = Pool(self.model, settings, LossMemory(), lambda: None)

    @property
    def alive(self):
        return [worker for worker in self.workers if worker.is_alive]

    @property
    def in_use(self):
        """Those that the router takes for ready, dead or not."""
        return [worker for worker in self.workers if worker.link.is_ready]

    async def add_workers(self, count, resumes_grammars=False):
        async def serve(link):
            self.pool.add(link)
            try:
                await link.run(on_open=lambda: None)
            except CallFailed:
                self.pool.remove(link)

        model = pb.Model(features=[pb.FEATURE_RESUMED_GRAMMAR] * resumes_grammars)
        model.MergeFrom(self.model)
        for _ in range(count):
            self.workers.append(worker := Worker(self, resumes_grammars))
            worker.link = Link("w", model, worker, NEVER_S, self.pool, connect=None)
            self._start(serve(worker.link))
        await _settle()

    def ask(self, num_tokens, has_sent=False, n=1, tenant="default", prompt=None, **fields):
        """Gives a task, whose result is the tokens that each choice got, or the failure.

        Each request has a prompt of its own, unless `prompt` makes it another's retry.
        """
        prompt_ids = [1000 + len(self.requests) if prompt is None else prompt]
        request = pb.GenerateRequest(prompt_ids=prompt_ids, max_tokens=num_tokens, **fields)

        async def run():
            context = RequestContext("id", "route", tenant=tenant)
            clients = [Client(has_sent) for _ in range(n)]
            with ExitStack() as stack:
                permit = Permit(self.pool, context, self.model.name, n, skip_admission=True)
                stack.enter_context(permit)
                try:
                    for seed in range(n):
                        permit.refuse_if_convicted(request, seed)
                    for generation in [
                        stack.enter_context(permit.generate(request, client, seed=seed))
                        for seed, client in enumerate(clients)
                    ]:
                        await generation.wait()
                except Failure as failure:
                    return failure
            assert all(client.received == clients[0].received for client in clients)
            return clients[0].received

        self.requests.append(self._start(run()))
        return self.requests[-1]

    async def run(self, num_events):
        """Things that need no fault happen, in any order, and not always a turn apart."""
        for _ in range(num_events):
            worker = self.dice.choice(self.workers)
            usual = worker.step if worker.is_alive else worker.close
            self.dice.choice([usual, usual, worker.answer_probes])()
            if self.dice.random() < 0.7:
                await _settle()

    async def calm(self, num_steps):
        """Every death is found out, and every worker makes its steps."""
        for _ in range(num_steps):
            await _settle()
            for worker in self.workers:
                worker.answer_probes()
                worker.step() if worker.is_alive else worker.close()
        await _settle()

    async def finish(self):
        for _ in range(1000):
            if not all(request.done() for request in self.requests):
                await self.calm(10)
                await asyncio.sleep(0.001)  # for the pool's timers
        assert not (self.pool.num_admitted or self.pool.num_queued or self.num_misplaced)
        assert not any(worker.requests for worker in self.alive)

    def _start(self, coroutine):
        task = asyncio.create_task(coroutine)
        self.push_async_callback(asyncio.wait, [task])
        self.callback(task.cancel)
        return task


async def _settle():
    for _ in range(3):
        await asyncio.sleep(0)
