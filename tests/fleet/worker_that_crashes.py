"""`tokenwire-worker` on a replay engine that some requests kill. Their `max_tokens` says how."""

import os
import runpy

from tokenwire_worker import engines

EXITS_AT_ONCE = 901
ENGINE_DIES_AT_ONCE = 902
EXITS_IN_MID_REPLY = 903
ENGINE_DIES_IN_MID_REPLY = 904
HANGS = 905


class FragileEngine(engines.ReplayEngine):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._doomed = {}  # by key: how, and after how many more tokens

    def submit(self, key, request, images=()):
        way = request.max_tokens
        if way == EXITS_AT_ONCE:
            os._exit(1)
        if EXITS_AT_ONCE < way <= HANGS:
            self._doomed[key] = [way, 5 * (way in (EXITS_IN_MID_REPLY, ENGINE_DIES_IN_MID_REPLY))]
        super().submit(key, request, images)

    async def run(self, report):
        is_hung = False

        def report_unless_killed(outputs, load):
            nonlocal is_hung
            for doom in filter(None, (self._doomed.get(output.key) for output in outputs)):
                way, num_left = doom
                doom[1] -= 1
                if num_left:
                    continue
                if way == EXITS_IN_MID_REPLY:
                    os._exit(1)
                if way != HANGS:
                    raise RuntimeError("an illegal memory access")
                is_hung = True
            if not is_hung:
                report(outputs, load)

        await super().run(report_unless_killed)


def start_fragile_worker(cluster, *arguments, **options):
    """Takes what `Cluster.replay_worker` takes."""
    return cluster.replay_worker(*arguments, launcher=__file__, **options)


if __name__ == "__main__":
    engines.ReplayEngine = FragileEngine
    runpy.run_module("tokenwire_worker", run_name="__main__")
