"""`tokenwire-router` with no garbage collector, which at SIGUSR1 says what requests have left."""

import gc
import signal
from collections import Counter
from importlib import import_module

KINDS = {"RequestContext", "TextRequest", "Generation", "Session", "EventSocket", "Message"}


def report(*_):
    kinds = (type(kept) for kept in gc.get_objects())
    ours = (kind.__name__ for kind in kinds if str(kind.__module__).startswith("tokenwire_router"))
    print(f"Alive: {dict(Counter(name for name in ours if name in KINDS))}", flush=True)


gc.disable()
signal.signal(signal.SIGUSR1, report)
import_module("tokenwire_router.cli").router()
