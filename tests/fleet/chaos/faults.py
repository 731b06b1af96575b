"""The fleet under test, and what is done to it. Each fault returns once all is well again.

A stream is promised to outlive two lost workers, which is the most that one fault costs it. So the
next begins only when the streams that met the last loss have ended.
"""

import itertools
import json
import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai

from tests.fleet.proxy import Proxy
from tests.fleet.streams import model_with_another_template
from tests.fleet.worker_that_crashes import EXITS_AT_ONCE, HANGS, start_fragile_worker
from tests.support.clients import sdk, worker_states
from tests.support.image_requests import SEEING_MODEL
from tests.support.microphone import listening_worker
from tests.support.processes import free_port, wait_until
from tests.support.speech import add_reference_voice, codec_process, replay_speech_worker, utterance
from tokenwire_protos.transport import PING_INTERVAL_S, PING_TIMEOUT_S

MODEL = SEEING_MODEL
TEXTS = ["".join(f"{seed}.{n} 안녕 🎉 " for n in range(4 + seed)) for seed in range(8)]
DOCUMENTS = [json.dumps({"text": text}, ensure_ascii=False) for text in TEXTS]
CALLS = [
    MODEL.call.replace("NAME", "note").replace("ARGUMENTS", each).strip() for each in DOCUMENTS
]
REPLIES = [*TEXTS, *DOCUMENTS, *CALLS]  # by seed
PATIENCE_S = 120
LOSE_NO_WORKER = {"drain", "pause", "upgrade_template", "kill_codec"}


class Slot:
    """A port, with one worker after another."""

    def __init__(self, cluster, start, has_proxy):
        port = free_port()
        self.start = partial(start, port=port)
        self.worker = self.start()
        self.proxy = Proxy(cluster, f"127.0.0.1:{port}") if has_proxy else None
        self.address = self.proxy.address if has_proxy else f"127.0.0.1:{port}"


class Fleet:
    def __init__(self, cluster, plan, dice):
        self.fault = None  # the name of the latest
        self.has_failover = threading.Event()  # clients set it
        self.codec_killed_at = self.outage_until = self.lost_at = -math.inf
        self._cluster, self._dice = cluster, dice
        self._upgrades, self._kills = itertools.count(), itertools.count()
        self._folder = MODEL.write(cluster.folder / "model")

        drain = ("--drain-timeout", 0.3)
        tokens = [MODEL.encode(reply) for reply in REPLIES]
        features = ["FEATURE_GRAMMAR", "FEATURE_RESUMED_GRAMMAR"]
        text = partial(
            start_fragile_worker,
            cluster,
            tokens,
            *drain,
            step_s=plan.text_step_s,
            features=features,
            image_token_id=MODEL.encode("<image>")[0],
            model=self._folder,
        )
        speech = partial(replay_speech_worker, cluster, [utterance()], *drain, step_s=0.02)
        listening = partial(listening_worker, cluster, *drain, step_s=0.03)
        self._models = [
            [Slot(cluster, start, has_proxy=n > 0) for n in range(plan.workers_per_model)]
            for start in (text, speech, listening)
        ]
        self.slots = [slot for slots in self._models for slot in slots]
        flags = ("--lookahead", 67, "--failover-timeout", PATIENCE_S, "--grpc-port", 0)
        self.router = add_reference_voice(cluster.router(self.slots, *flags))

    def strike(self, fault):
        self.fault = fault
        getattr(self, fault)()
        self._wait_for("ready", self.slots)

    def kill(self):
        """The first is of a text worker, whose streams show how long the pause is."""
        slots = self._pick(1) if next(self._kills) else self._dice.sample(self._models[0], 1)
        self._replace(self._signal(slots, signal.SIGKILL))

    def drain(self):
        self._replace(self._signal(self._pick(1), signal.SIGTERM), is_loss=False)

    def pause(self):
        slots = self._signal(self._pick(1), signal.SIGSTOP)
        time.sleep(1)
        self._signal(slots, signal.SIGCONT)

    def freeze(self):
        slots = self._signal(self._pick(1), signal.SIGSTOP)
        self._wait_for_loss(slots)
        self._signal(slots, signal.SIGCONT)

    def kill_all_but_one(self):
        doomed = [s for slots in self._models for s in self._dice.sample(slots, len(slots) - 1)]
        self._replace(self._signal(doomed, signal.SIGKILL))

    def kill_during_a_drain(self):
        """The drain's own worker, or one that is to get its streams."""
        draining, other = self._pick(2)
        draining.worker.signal(signal.SIGTERM)
        time.sleep(self._dice.uniform(0.1, 0.4))
        killed = self._signal([self._dice.choice([draining, other])], signal.SIGKILL)
        self._replace({draining, *killed})

    def kill_during_a_failover(self):
        first, second = self._pick(2)
        self.has_failover.clear()
        first.worker.signal(signal.SIGKILL)
        self.has_failover.wait(0.5)
        second.worker.signal(signal.SIGKILL)
        self._replace([first, second])

    def request_that_kills(self):
        """Its client retries it as the SDK does, and then twice more. Dead workers are replaced."""
        fields = {
            "model": "replay",
            "messages": [{"role": "user", "content": f"Kill {self._dice.random()}"}],
            "max_tokens": self._dice.randrange(EXITS_AT_ONCE, HANGS),
            "n": self._dice.choice([1, 16]),
        }

        def ask():
            with sdk(self.router, max_retries=2, timeout=5 * PATIENCE_S) as client:
                try:
                    client.chat.completions.create(**fields)
                except openai.APIError as error:
                    return error.code

        def find_dead():
            return [slot for slot in self._models[0] if slot.worker.process.poll() is not None]

        def replace_dead():
            killed.extend(dead := find_dead())
            if dead:
                self._restart(dead)  # a new one may be killed before it is ever seen to be ready
            return tries[-1].done() and len(killed) >= 3

        killed = []
        with ThreadPoolExecutor(1) as thread:
            tries = [thread.submit(ask) for _ in range(3)]
            wait_until(replace_dead, 5 * PATIENCE_S, "the killer's conviction")
        assert [each.result() for each in tries] == ["kills_workers"] * 3
        assert len(killed) == 3 and not find_dead()

    def restart_proxies(self):
        proxies = [slot.proxy for slot in self.slots if slot.proxy]
        num_joined = self.router.num_workers
        for proxy in proxies:
            proxy.drop_connections()
        wait_until(lambda: self.router.num_workers >= num_joined + len(proxies), PATIENCE_S)
        self.lost_at = time.monotonic()

    def pause_router(self):
        """For so long that every worker hangs up. New requests are refused until they are back."""
        self.outage_until, num_joined = math.inf, self.router.num_workers
        self.router.signal(signal.SIGSTOP)
        time.sleep(PING_INTERVAL_S + PING_TIMEOUT_S + 2)
        self.router.signal(signal.SIGCONT)
        wait_until(lambda: self.router.num_workers >= num_joined + len(self.slots), PATIENCE_S)
        self.outage_until = self.lost_at = time.monotonic()

    def upgrade_template(self):
        """The router holds two tokenizers until it retires the old version."""
        num_retired = self.router.log.count("is retired")
        comment = f"upgrade-{next(self._upgrades)}"
        model = model_with_another_template(self._cluster, comment, self._folder)
        for slot in self._models[0]:
            slot.start = partial(slot.start, model=model)
            self._replace(self._signal([slot], signal.SIGTERM), is_loss=False)
        wait_until(lambda: self.router.log.count("is retired") > num_retired, PATIENCE_S)

    def kill_codec(self):
        num_starts = self.router.log.count("as process")
        self.codec_killed_at = time.monotonic()
        codec_process(self.router).kill()
        wait_until(lambda: self.router.log.count("as process") > num_starts, PATIENCE_S)

    def _pick(self, count):
        """Of one model, and more often the one with more streams."""
        return self._dice.sample(self._dice.choices(self._models, [2, 1, 1])[0], count)

    def _signal(self, slots, number):
        for slot in slots:
            slot.worker.signal(number)
        return slots

    def _replace(self, slots, is_loss=True):
        self._restart(slots, is_loss)
        self._wait_for("ready", slots)

    def _restart(self, slots, is_loss=True):
        for slot in slots:
            slot.worker.process.wait(PATIENCE_S)
        self._wait_for_loss(slots) if is_loss else self._wait_for("down", slots)
        for slot in slots:
            slot.worker = slot.start()

    def _wait_for_loss(self, slots):
        self._wait_for("down", slots)
        self.lost_at = time.monotonic()

    def _wait_for(self, state, slots):
        def is_reached():
            states = worker_states(self.router)
            return all(states[slot.address] == state for slot in slots)

        wait_until(is_reached, PATIENCE_S, f"{state} workers in {self.fault}")
