"""Prints the table in docs/performance.md. Linux only; run it on an otherwise idle machine."""

import argparse
import asyncio
import gc
import itertools
import json
import resource
import statistics
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import uvloop
from tokenizers import Tokenizer

from benchmarks.router import agent, loads, stored
from benchmarks.router.contenders import start_smg, start_tokenwire
from benchmarks.router.passages import passage, prompts, script_of
from benchmarks.router.routes import ROUTES
from benchmarks.router.send_floor import send_floor_s
from tests.support.clients import HELLO
from tests.support.processes import Cluster, long_context_model
from tests.support.text import byte_level_tokenizer
from tokenwire_router.text.prompt.encoder import Encoder

UNBATCHED = ("--batch-size", 1)
CHAT = ROUTES["chat"]
WORD = "Python"
ONE_WORD = {"sequences": [byte_level_tokenizer().encode(WORD).ids], "step_s": 0.02}


class Bench:
    def __init__(self, arguments: argparse.Namespace):
        against = arguments.against
        self.is_quick = arguments.quick
        self.routes = [ROUTES[name] for name in arguments.routes]
        self.template = arguments.template
        self.checkouts = {"tokenwire": None} | ({str(against): against} if against else {})
        self.num_runs = 1 if arguments.quick else arguments.runs
        self.rows = []

    def size(self, full: int, quick: int) -> int:
        return quick if self.is_quick else full

    def start_ours(self, cluster, script, *flags, model=None):
        return {
            name: start_tokenwire(cluster, script, *flags, model=model, checkout=checkout)
            for name, checkout in self.checkouts.items()
        }

    async def compare(self, script, flags, load, routes, smg=("light",)):
        """Runs `load` on each router in turn. Gives the figures by route, name and router."""
        figures = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        with Cluster() as cluster:
            model = agent.write_model(cluster.folder / "agent", self.template)
            routers = self.start_ours(cluster, script, *flags, model=model)
            if len(routers) == 1:
                for name, threads in ("SMG", 0), ("SMG, one thread", 1):
                    routers[name] = start_smg(cluster, script, threads, *smg, model=model)
            for route, run in itertools.product(routes, range(self.num_runs)):
                for name, router in in_turn(routers, run):
                    for figure, value in (await load(router, route)).items():
                        figures[route][figure][name].append(value)
        return figures

    def report(self, measure, unit, ours, others, note=""):
        """Holds ours against the best of the others."""
        row = {"measure": measure, "unit": unit, "ours": ours}
        line = f"| {measure} | {summary(ours)} {unit} |"
        if others:
            row["against"], row["theirs"] = min(
                others.items(), key=lambda o: statistics.median(o[1])
            )
            ratio = statistics.median(ours) / statistics.median(row["theirs"])
            line += f" {row['against']}: {summary(row['theirs'])} | {ratio:.2f} |"
        else:
            line += " | |"
        self.rows.append(row)
        print(line + note, flush=True)

    def report_against_others(self, measure, unit, by_router, note="", if_alone=None):
        others = {name: values for name, values in by_router.items() if name != "tokenwire"}
        self.report(measure, unit, by_router["tokenwire"], others or if_alone, note)

    async def streams(
        self, measure, count, write=passage, routes=(CHAT,), flags=UNBATCHED, pace=50, **fields
    ):
        """Reports the CPU per token of `count` replies, and gives the figures of the last route."""
        num_tokens, starts_over_s = self.size(200 * pace // 50, 30), self.size(1, 0)
        passages = [write(seed, num_tokens) for seed in range(self.size(count, min(count, 16)))]
        load = partial(loads.stream, passages=passages, starts_over_s=starts_over_s, **fields)
        script = script_of(passages, step_s=1 / pace)
        smg = [
            "light",
            *(["--reasoning-parser", "qwen3"] if "reasoning" in passages[0].texts else []),
        ]
        for route, figures in (await self.compare(script, flags, load, routes, smg)).items():
            slowest = min(min(paces) for paces in figures["tokens_per_s"].values())
            note = f" (only {slowest:.0f} of {pace} tokens/s held)" if slowest < 0.9 * pace else ""
            name = f"CPU per token, {measure}, {route.name}"
            self.report_against_others(name, "µs", figures["cpu_us"], note)
        return figures

    async def many(self):
        figures = await self.streams("256 streams", 256, routes=self.routes)
        self.report_against_others("Memory, 256 streams", "MiB", figures["rss_mib"])
        floors = [send_floor_s(256, self.size(200, 5), 0.02) * 1e6 for _ in range(self.num_runs)]
        self.report("CPU for one bare `send()`", "µs", floors, {})

    async def reasoning(self):
        for route in self.routes:
            fields = {"tools": agent.tools(20), **route.thinking}
            await self.streams("reasoning", 256, agent.reasoned, [route], **fields)

    async def call(self):
        await self.streams(
            "in a call", 256, agent.long_call, tools=agent.tools(2), tool_stream=True
        )

    async def stop(self):
        await self.streams("a stop string", 256, stop=["\n\nUser:"])

    async def few(self):
        await self.streams("16 streams", 16)
        await self.streams("1 stream", 1)

    async def defaults(self):
        figures = await self.streams("512 streams, on defaults", 512, flags=())
        self.report_against_others("Time between events, 512 streams", "ms", figures["gap_ms"])

    async def short(self):
        answer, count, seeds = passage(0, 5), self.size(400, 32), itertools.count()

        def load(router, route):
            texts = [text[:400] for text in prompts(count, 150, next(seeds))]
            return loads.kept_alive(router, route, texts, answer, num_clients=16)

        by_route = await self.compare(
            script_of([answer], step_s=0.02), UNBATCHED, load, self.routes
        )
        for route, figures in by_route.items():
            self.report_against_others(
                f"CPU per short request, {route.name}", "µs", figures["cpu_us"]
            )

    async def turns(self):
        seeds, size = itertools.count(), self.size(100_000, 5000)

        async def converse(router, route):
            histories = agent.turns(next(seeds), size, self.size(11, 3))
            first, *more = (route.body(messages, agent.tools(20)) for messages in histories)
            return {
                "The first turn": (await loads.one_by_one(router, route, [first], WORD))["cpu_ms"],
                "One more turn": (await loads.one_by_one(router, route, more, WORD))["cpu_ms"],
            }

        for route, by_turn in (await self.compare(ONE_WORD, (), converse, self.routes)).items():
            for turn, figures in by_turn.items():
                measure = f"{turn} of {size:,} tokens, CPU, {route.name}"
                self.report_against_others(measure, "ms", figures)

    async def first(self):
        load = partial(loads.one_by_one, bodies=[CHAT.body(HELLO)] * self.size(200, 5), answer=WORD)
        for server, case in (("grpcio", "both workers on grpcio"), ("light", "SMG's worker light")):
            figures = (await self.compare(ONE_WORD, (), load, [CHAT], [server]))[CHAT]
            self.report_against_others(f"First token, {case}", "ms", figures["first_token_ms"])

    async def stored(self):
        count, num_turns = self.size(300, 3), self.size(100, 5)
        unstored, figures = defaultdict(list), defaultdict(list)
        with Cluster() as cluster:
            routers = self.start_ours(
                cluster, ONE_WORD | {"step_s": 0}, model=long_context_model(cluster)
            )
            for run in range(self.num_runs):
                for name, router in in_turn(routers, run):
                    unstored[name].append(
                        (await stored.short_requests(router, count, WORD, False))[False]
                    )
                ours = routers["tokenwire"]
                costs = await stored.short_requests(ours, count, WORD, False, True)
                costs |= await stored.last_turns(ours, num_turns, count // 3, WORD)
                for name, cpu_ms in costs.items():
                    figures[name].append(cpu_ms)
        self.report_against_others("CPU per short response, `store: false`", "ms", unstored)
        self.report(
            "The same, stored in memory", "ms", figures[True], {"not stored": figures[False]}
        )
        whole = {"sent whole": figures["whole"]}
        self.report(f"Turn {num_turns} of a chain, CPU", "ms", figures["by ID"], whole)

    async def prefill(self):
        first_bytes, tokenizing = defaultdict(list), []
        encoder = Encoder(Tokenizer.from_str(byte_level_tokenizer().to_str()), is_byte_level=True)
        with Cluster() as cluster:
            script = {"sequences": [[100]], "prefill_s": 20}
            routers = self.start_ours(cluster, script, model=long_context_model(cluster))
            for run, prompt in enumerate(prompts(5 * self.num_runs, 9000)):
                await asyncio.sleep(0.05)
                started_at = time.perf_counter()
                encoder.encode(prompt)
                tokenizing.append((time.perf_counter() - started_at) * 1e3)
                for name, router in in_turn(routers, run):
                    await asyncio.sleep(0.05)
                    first_bytes[name].append(await loads.first_byte_ms(router, prompt))
        measure = "First byte, 9,000-token prompt, 20 s prefill"
        self.report_against_others(measure, "ms", first_bytes, if_alone={"tokenizing": tokenizing})

    async def waiting(self):
        count, interval_s = self.size(10_000, 200), self.size(5, 1)
        script, flags = (
            {"sequences": [[100]], "prefill_s": 3600},
            ("--heartbeat-interval", interval_s),
        )
        late, memory = defaultdict(list), defaultdict(list)
        for _, (name, checkout) in itertools.product(range(self.num_runs), self.checkouts.items()):
            with Cluster() as cluster:
                router = start_tokenwire(cluster, script, *flags, checkout=checkout)
                run = await loads.wait_in_prefill(router, count, interval_s)
            late[name].append(run["late_ms"])
            memory[name].append(run["kb_each"])
        measure = f"{count:,} streams in prefill"
        self.report_against_others(f"{measure}: latest heartbeat", "ms", late)
        self.report_against_others(f"{measure}: memory of each", "KB", memory)

    async def long(self):
        short, long = passage(0, 1000), passage(1, self.size(100_000, 3000))
        script = script_of([short, long], step_s=0.001, tokens_per_step=25)
        of_short, of_long = defaultdict(list), defaultdict(list)
        with Cluster() as cluster:
            routers = self.start_ours(
                cluster, script, *UNBATCHED, model=long_context_model(cluster)
            )
            for _, (name, router) in itertools.product(range(self.num_runs), routers.items()):
                of_short[name].append(await loads.reply_cpu_us(router, 0, short, self.size(50, 2)))
                of_long[name].append(await loads.reply_cpu_us(router, 1, long, 1))
        measure = f"CPU per token of a {len(long.token_ids):,}-token reply"
        beside = {"1,000 tokens": of_short["tokenwire"]}
        self.report_against_others(measure, "µs", of_long, if_alone=beside)


def in_turn(contenders, run):
    """Their names and values, in an order that alternates, since going first has a price."""
    return list(contenders.items())[:: -1 if run % 2 else 1]


def summary(values):
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


PARTS = ["many", "reasoning", "short", "turns", "defaults", "call", "stop", "few", "first"]
PARTS += ["stored", "prefill", "waiting", "long"]


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--template", type=Path, help="a chat template of Qwen's, for our own")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="check the replies; figures are noise")
    parser.add_argument("--json", type=Path, help="also save the figures, for the plot")
    parser.add_argument("--against", type=Path, help="another checkout, to run in place of SMG")
    arguments = parser.parse_args()
    if arguments.against and not (arguments.against / "router").is_dir():
        parser.error(f"{arguments.against} is not a checkout of tokenwire")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    gc.disable()  # a pause of the clients would count against a router
    bench = Bench(arguments)
    print("| Measure | tokenwire: median (range) | Against | Ratio |\n|---|---|---|---|")
    for part in arguments.only:
        await getattr(bench, part)()
        gc.collect()
    if arguments.json:
        arguments.json.write_text(json.dumps(bench.rows))


if __name__ == "__main__":
    uvloop.run(main())
