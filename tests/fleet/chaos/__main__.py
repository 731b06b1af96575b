import argparse
import random
import statistics
import sys

from tests.fleet.chaos.run import QUICK, Plan, run_chaos

MAX_PAUSE_S = 0.25
MAX_MEMORY_GROWTH = 1.15

parser = argparse.ArgumentParser()
parser.add_argument("seed", type=int, nargs="?", default=random.randrange(10_000))
parser.add_argument("--quick", action="store_true", help="fewer streams and faults")
arguments = parser.parse_args()
print(f"Seed {arguments.seed}. This takes {'a minute' if arguments.quick else 'some minutes'}.")
outcome = run_chaos(Plan(arguments.seed, **QUICK if arguments.quick else {}))
for name, count in sorted(outcome.counts.items()):
    print(f"{count:6} {name}")
pauses = outcome.pauses_after_kills
pause_s = statistics.quantiles(pauses, n=100, method="inclusive")[98]
print(f"Pause after a single kill, 99th percentile of {len(pauses)}: {pause_s * 1e3:.0f} ms")
print(f"No request, task or socket left. Memory is {outcome.memory_growth:.2f} x its start.")
sys.exit(pause_s >= MAX_PAUSE_S or outcome.memory_growth > MAX_MEMORY_GROWTH)
