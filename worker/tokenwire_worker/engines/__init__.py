"""Chooses an engine and loads it. Each is imported late, because its extra may be missing."""

import logging
import os
from importlib.util import find_spec

from tokenwire_common.commands import StartupError, require_extra
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import Engine, EngineSettings
from tokenwire_worker.engines.replay import ReplayEngine

log = logging.getLogger(__name__)


def load_engine(checkpoint: Checkpoint, settings: EngineSettings) -> Engine:
    """Loads the engine that --engine names, and refuses flags that are for another."""
    name = _choose_engine(settings) if settings.engine == "auto" else settings.engine
    if (name == "replay") != (settings.replay is not None):
        raise StartupError("--engine replay and --replay FILE go together.")
    if settings.vllm_arguments and name != "vllm":
        raise StartupError(f"What follows '--' is for vLLM, but the engine is {name}.")
    if settings.device not in (None, "cuda") and name == "vllm":
        raise StartupError("--device is for the transformers engine: vLLM's build decides its own.")
    if settings.replay:
        return ReplayEngine(checkpoint, settings.replay)

    log.info("Loading %s with the %s engine", checkpoint.name, name)
    if name == "vllm":
        require_extra("vllm", "vllm")
        # vLLM reads these as it is imported.
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from tokenwire_worker.engines.vllm.engine import VllmEngine

        return VllmEngine(checkpoint, settings)

    require_extra("transformers", "torch", "PIL")
    from tokenwire_worker.engines.transformers.engine import TransformersEngine

    return TransformersEngine(checkpoint, settings)


def _choose_engine(settings: EngineSettings) -> str:
    if settings.device not in (None, "cuda") or not find_spec("vllm"):
        return "transformers"
    import torch

    # Counting devices would also see a card whose driver is too old.
    return "vllm" if torch.cuda.is_available() else "transformers"
