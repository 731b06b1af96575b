"""`tokenwire-worker` with a replay engine that answers with a digest of the prompt it was sent."""

import hashlib
import json
import sys
from array import array

from tokenwire_protos.v1 import worker_pb2 as pb


def digest(prompt_ids):
    return str(int(hashlib.sha256(array("I", prompt_ids)).hexdigest()[:12], 16))


def digest_worker(cluster, name, chat_model):
    """It ignores grammars, so that a forced call has its digest too."""
    script = cluster.folder / f"{name}.json"
    digits = [chat_model.encode(digit)[-1:] for digit in "0123456789"]
    script.write_text(json.dumps({"sequences": digits, "step_s": 0, "tokens_per_step": 99}))
    model = ["--model", chat_model.write(cluster.folder / name), "--served-name", name]
    replay = ["--engine", "replay", "--replay", script]
    return cluster.start([sys.executable, "-m", __name__, "--port", 0, *model, *replay])


def main():
    from tokenwire_worker import engines
    from tokenwire_worker.cli import worker

    class DigestEngine(engines.ReplayEngine):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.model.features.append(pb.FEATURE_GRAMMAR)

        def submit(self, key, request):
            super().submit(key, request)
            digits = (self._script.sequences[int(digit)][0] for digit in digest(request.prompt_ids))
            self._prefilling[key].reply.sequence = list(digits)

    engines.ReplayEngine = DigestEngine
    worker()


if __name__ == "__main__":
    main()
