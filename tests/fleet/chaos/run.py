"""One run: warm up, strike until the clients are done, and look for what is left over."""

import asyncio
import gc
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp
import psutil

from tests.fleet.chaos.clients import SPEECH_CLIENTS, TEXT_CLIENTS
from tests.fleet.chaos.faults import LOSE_NO_WORKER, Fleet
from tests.fleet.chaos.listening_clients import LISTENING_CLIENTS
from tests.fleet.chaos.visit import Visit
from tests.support.clients import engine_load, get, metric
from tests.support.processes import Cluster, wait_until


@dataclass
class Plan:
    """Clients go on beyond their numbers until each of the faults has struck."""

    seed: int = 1
    text_streams: int = 2000
    text_at_once: int = 128
    text_step_s: float = 0.06  # so that the text lasts as long as the speech
    speech_streams: int = 100  # and as many that listen
    speech_at_once: int = 4
    workers_per_model: int = 3
    faults: tuple = (  # methods of `Fleet`
        *("kill", "kill", "kill", "kill", "drain", "pause", "freeze", "kill_all_but_one"),
        *("kill_during_a_drain", "kill_during_a_failover") * 2,
        *("restart_proxies", "pause_router", "upgrade_template", "kill_codec"),
        "request_that_kills",
    )


QUICK = {
    "text_streams": 400,
    "text_at_once": 32,
    "text_step_s": 0.03,
    "speech_streams": 18,
    "speech_at_once": 3,
    "faults": ("kill", "kill_during_a_failover", "request_that_kills", "upgrade_template"),
}


@dataclass
class Outcome:
    counts: Counter = field(default_factory=Counter)
    pauses_after_kills: list = field(default_factory=list)
    memory_growth: float = 1


class Chaos:
    def __init__(self, cluster, plan):
        self.plan, self.outcome = plan, Outcome()
        self.dice = random.Random(plan.seed)
        self.fleet = Fleet(cluster, plan, self.dice)
        self.num_faults_due = 0
        self.visits = set()  # those under way

    async def run(self):
        plan, router = self.plan, self.fleet.router
        await self.run_clients(plan.text_at_once, plan.speech_at_once)  # so that memory is warm
        before = await asyncio.to_thread(self.settle)
        print(f"Warm: the router has {before['memory'] >> 20} MiB")
        self.outcome, self.num_faults_due = Outcome(), len(plan.faults)

        clients = asyncio.create_task(self.run_clients(plan.text_streams, plan.speech_streams))
        for fault in self.shuffled_faults():
            await asyncio.wait([clients], timeout=self.dice.uniform(0.4, 0.8))
            while fault not in LOSE_NO_WORKER and self.has_survivors and not clients.done():
                await asyncio.wait([clients], timeout=0.05)
            if clients.done():
                break
            await asyncio.to_thread(self.fleet.strike, fault)
            self.outcome.counts[f"fault: {fault}"] += 1
            self.num_faults_due -= 1
            print(f"{fault}: the router has {memory_of(router) >> 20} MiB", flush=True)
        await clients

        after = await asyncio.to_thread(self.settle, before)
        self.outcome.memory_growth = after["memory"] / before["memory"]
        assert "Traceback" not in router.log, router.log
        return self.outcome

    @property
    def has_survivors(self):
        """Whether a stream that may have met the last loss is still running."""
        return any(visit.started_at < self.fleet.lost_at for visit in self.visits)

    def shuffled_faults(self):
        while True:
            yield from self.dice.sample(self.plan.faults, len(self.plan.faults))

    def settle(self, baseline=None):
        """Waits until nothing is left over, in the router or in any worker."""
        router = self.fleet.router
        process = psutil.Process(router.process.pid)

        gc.collect()  # grpcio keeps a closed channel's socket until its abandoned calls are freed

        def leftovers():
            text = get(router, "/metrics").body.decode()
            names = ("active_requests", "queued_requests", "fleet_requests")
            return {
                "requests": sum(metric(text, f"tokenwire_{name}") for name in names)
                + sum(engine_load(slot.worker) for slot in self.fleet.slots),
                "tasks": metric(text, "tokenwire_tasks"),
                "sockets": len(process.net_connections("all")),
            }

        wait_until(lambda: leftovers()["requests"] == 0, what="the requests to end")
        if baseline:
            wait_until(
                lambda: all(count <= baseline[name] for name, count in leftovers().items()),
                what=f"{leftovers()} to fall to {baseline}",
            )
        time.sleep(2)  # an idle router looks for garbage each second
        samples = [leftovers() for _ in range(5)]
        least = {name: min(sample[name] for sample in samples) for name in samples[0]}
        return least | {"memory": memory_of(router)}

    async def run_clients(self, num_text, num_speech):
        async def take_turns(clients, numbers, least):
            while (number := next(numbers)) < least or self.num_faults_due > 0:
                client = clients[number % len(clients)]
                dice = random.Random(f"{self.plan.seed} {client.__name__} {number}")
                self.visits.add(visit := Visit(session, self.fleet, self.outcome, dice))
                ending = await client(visit)
                self.visits.remove(visit)
                self.outcome.counts[f"{client.__name__}: {ending}"] += 1

        texts, speeches, turns = itertools.count(), itertools.count(), itertools.count()
        connector = aiohttp.TCPConnector(limit=0)
        async with (
            aiohttp.ClientSession(self.fleet.router.address, connector=connector) as session,
            asyncio.TaskGroup() as tasks,
        ):
            for _ in range(self.plan.text_at_once):
                tasks.create_task(take_turns(TEXT_CLIENTS, texts, num_text))
            for _ in range(self.plan.speech_at_once):
                tasks.create_task(take_turns(SPEECH_CLIENTS, speeches, num_speech))
                tasks.create_task(take_turns(LISTENING_CLIENTS, turns, num_speech))


def memory_of(router):
    return psutil.Process(router.process.pid).memory_info().rss


def run_chaos(plan):
    with Cluster() as cluster:
        return asyncio.run(asyncio.wait_for(Chaos(cluster, plan).run(), 900))
