"""`tokenwire-worker` with a replay engine that prints each request's salt, or takes no salts."""

import json
import os
import re
import sys

from tokenwire_protos.v1 import worker_pb2 as pb


def salt_worker(cluster, name, model, sequences, *, takes_salts=True, port=0, **timing):
    script = cluster.folder / f"{name}.json"
    script.write_text(json.dumps({"sequences": sequences, **timing}))
    flags = ["--model", model, "--served-name", name, "--engine", "replay", "--replay", script]
    env = {} if takes_salts else {"TAKES_NO_SALTS": "1"}
    return cluster.start([sys.executable, "-m", __name__, "--port", port, *flags], env=env)


def salt_of(worker, request_id):
    return worker.find_in_log(rf"{re.escape(request_id)} has the salt '(.*)'")[1]


def main():
    from tokenwire_worker import engines
    from tokenwire_worker.cli import worker

    class SaltEngine(engines.ReplayEngine):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            if "TAKES_NO_SALTS" in os.environ:
                self.model.features.remove(pb.FEATURE_CACHE_SALT)

        def submit(self, key, request):
            print(f"{request.request_id} has the salt {request.cache_salt!r}", flush=True)
            super().submit(key, request)

    engines.ReplayEngine = SaltEngine
    worker()


if __name__ == "__main__":
    main()
