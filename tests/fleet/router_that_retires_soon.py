"""`tokenwire-router`, which retires a model after seconds, and says when it frees a tokenizer."""

import weakref

from tokenwire_router.cli import router
from tokenwire_router.core import catalog

load_version = catalog.load_version


async def load_and_watch(*arguments):
    version = await load_version(*arguments)
    weakref.finalize(version.tokenizer, print, f"Freed {version.model.name}.", flush=True)
    return version


catalog.RETIRE_AFTER_S = 5
catalog._RETIRE_REPLACED_AFTER_S = 0.5
catalog._TIDY_INTERVAL_S = 0.05  # so that it sees each version while that is loading
catalog.load_version = load_and_watch
router()
