"""The models that workers have brought: which names there are, and the versions behind each."""

import asyncio
import gc
import logging
import math
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakSet

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.version import Version, identify, load_version, names_of
from tokenwire_router.errors import Failure, Kind, bad_request, quoted
from tokenwire_router.fleet.connector import DownloadTokenizer, WorkerRefused
from tokenwire_router.fleet.discovery import Discovery
from tokenwire_router.fleet.pool import Pool
from tokenwire_router.runtime import metrics
from tokenwire_router.runtime.memory import return_freed_memory
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.speech.voice_store import VoiceStore

log = logging.getLogger(__name__)

# How long a version stays with no worker. Until then its name is a 503, which clients retry.
RETIRE_AFTER_S = 600
_RETIRE_REPLACED_AFTER_S = 5
_TIDY_INTERVAL_S = 1
# A refused worker is tried again every few seconds, which is too often to load a codec.
_REFUSAL_LASTS_S = 30
_FORGET_ARRIVAL_AFTER_S = 5  # longer than a worker that is there waits between its tries
_OPENAI_SPEECH_NAME = re.compile(r"(tts-1(-hd)?|gpt-4o-mini-tts)(-[0-9-]+)?")


@dataclass
class _Arrival:
    """A version that is being loaded, or has failed to load. Its names are a 503, not a 404."""

    model: pb.Model
    loading: asyncio.Task[Version]
    retry_at: float = math.inf
    asked_at: float = 0  # by a worker that would join


class Catalog:
    """Finds the version that is to serve a request. A version appears whole or not at all."""

    def __init__(self, settings: Settings, voices: VoiceStore) -> None:
        self.discovery = Discovery(self._pool_for, settings)
        self.expected: list[str] = []  # the models of `tokenwire serve`, until all have joined
        self._settings = settings
        self._voices = voices
        self._versions: dict[bytes, Version] = {}  # by identity, the oldest first
        self._arrivals: dict[bytes, _Arrival] = {}
        # The retired ones too, for as long as a request that is being planned holds one.
        self._in_use: WeakSet[Version] = WeakSet()
        self._has_started = False
        self._is_rescue_due = False
        self._tidying = asyncio.create_task(self._keep_tidy())

    @property
    def versions(self) -> Iterable[Version]:
        return self._versions.values()

    @property
    def is_ready(self) -> bool:
        """At first, it also waits until every worker that it knows of has joined or failed to."""
        has_worker = any(version.pool.is_ready for version in self.versions)
        if has_worker and not self._has_started:
            self._has_started = self.discovery.has_tried_all and not self.discovery.is_any_joining
        return has_worker and self._has_started

    @property
    def loading(self) -> list[str]:
        joining = (a.model.name for a in self._arrivals.values() if not a.loading.done())
        return list(dict.fromkeys(self.expected or joining))

    def names(self, *, with_aliases: bool = False) -> list[str]:
        if with_aliases:
            return list(dict.fromkeys(name for version in self.versions for name in version.names))
        return list(dict.fromkeys(version.model.name for version in self.versions))

    def find(self, name: str, *, is_salted: bool = False) -> Version:
        if named := [version for version in self.versions if name in version.names]:
            return _best(named, is_salted)
        if joining := [a for a in self._arrivals.values() if name in names_of(a.model)]:
            raise _not_ready(f"No worker is ready for the model {quoted(name)}.", joining)
        if not self._versions:
            raise _not_ready("No worker is ready yet.")
        if not self.discovery.has_tried_all:
            raise _not_ready(f"No worker has the model {quoted(name)}, but one is still joining.")
        served = ", ".join(map(repr, self.names(with_aliases=True)))
        message = f"The model {quoted(name)} does not exist. This server has: {served}."
        raise Failure(Kind.NOT_FOUND, message, param="model", code="model_not_found")

    def find_any(self, name: str) -> Version:
        """Takes OpenAI's names for speech models too, where there is one."""
        if _OPENAI_SPEECH_NAME.fullmatch(name) and any(v.speech for v in self.versions):
            return self.find_speech(name)
        return self.find(name)

    def find_or_only(self, name: str | None, *, is_salted: bool = False) -> Version:
        """For requests that need not name a model where there is only one."""
        if not name and len(self.names()) > 1:
            raise bad_request("This server has several models, so model is required.", "model")
        return self.find(name or next(iter(self.names()), ""), is_salted=is_salted)

    def find_text(self, name: str, *, is_raw: bool = False, is_salted: bool = False) -> Version:
        """Front ends that decode Orpheus's tokens themselves send it raw prompts."""
        version = self.find(name, is_salted=is_salted)
        if version.speech and not (is_raw and version.model.kind == pb.MODEL_KIND_ORPHEUS):
            raise bad_request(f"{quoted(name)} is a speech model. Use /v1/audio/speech.", "model")
        return version

    def find_speech(self, name: str | None = None, voice: str | None = None) -> Version:
        """With no name, or one of OpenAI's, it is the first ready one in alphabetical order.

        Those that are likeliest to have the `voice` go before all others.
        """

        def rank(version: Version) -> tuple[int, bool, str]:
            fit = version.speech.may_have(voice) if version.speech and voice is not None else 0
            return -fit, not version.pool.is_ready, version.model.name

        speaking = [version for version in self.versions if version.speech]
        is_served = any(name in version.names for version in speaking)
        if name is None or (_OPENAI_SPEECH_NAME.fullmatch(name) and not is_served):
            if not speaking:
                joining = (a for a in self._arrivals.values() if a.model.kind != pb.MODEL_KIND_TEXT)
                raise _not_ready("No speech model is ready.", joining)
            name = min(speaking, key=rank).model.name
        version = self.find(name)
        if not version.speech:
            raise bad_request(f"{quoted(name)} is a text model. Use /v1/chat/completions.", "model")
        return version

    def has_heir(self, version: Version, name: str | None) -> bool:
        """Whether `version` has lost its workers, and another is ready to take over its work."""
        return not version.pool.is_ready and bool(self._heirs(version.name_for(name)))

    async def close(self, error: Failure) -> None:
        for version in self.versions:
            version.pool.close(error)
        tasks = [self._tidying, *(arrival.loading for arrival in self._arrivals.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(self.discovery.close(), *(v.close(error) for v in self.versions))
        await asyncio.wait(tasks)

    async def _pool_for(self, model: pb.Model, download: DownloadTokenizer) -> Pool:
        identity = identify(model, self._settings)
        if not (version := self._versions.get(identity)):
            arrival = self._arrivals.get(identity)
            if not arrival or time.monotonic() >= arrival.retry_at:
                loading = asyncio.create_task(self._load(identity, model, download))
                arrival = self._arrivals[identity] = _Arrival(model, loading)
            arrival.asked_at = time.monotonic()
            version = await asyncio.shield(arrival.loading)
        return version.pool

    async def _load(self, identity: bytes, model: pb.Model, download: DownloadTokenizer) -> Version:
        pool = Pool(model, self._settings, self._rescue_soon)
        try:
            version = await load_version(pool, await download(), self._voices, self._settings)
        except Exception as error:
            arrival, now = self._arrivals[identity], time.monotonic()
            arrival.asked_at = now
            arrival.retry_at = now + (_REFUSAL_LASTS_S if isinstance(error, WorkerRefused) else 0)
            raise
        del self._arrivals[identity]
        self._versions[identity] = version
        self._in_use.add(version)
        return version

    def _rescue_soon(self) -> None:
        if not self._is_rescue_due:
            self._is_rescue_due = True
            asyncio.get_running_loop().call_soon(self._rescue)

    def _rescue(self) -> None:
        """Work whose version has no worker left goes on at another version of the same name."""
        self._is_rescue_due = False
        for version in self._in_use:
            # Each goes to the head of its new queue, so the last goes first.
            for generation in reversed(version.pool.stranded):
                heirs = self._heirs(generation.model_name)
                if alike := [heir for heir in heirs if heir.meaning == version.meaning]:
                    generation.move_to(_best(alike, bool(generation.request.cache_salt)).pool)
                elif heirs:
                    generation.supersede()

    def _heirs(self, name: str) -> list[Version]:
        return [
            version for version in self.versions if version.pool.is_ready and name in version.names
        ]

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_INTERVAL_S)
            for identity, arrival in list(self._arrivals.items()):
                unasked_s = time.monotonic() - arrival.asked_at
                if arrival.loading.done() and unasked_s > _FORGET_ARRIVAL_AFTER_S:
                    del self._arrivals[identity]
            if idle := self._find_idle():
                await self._retire(idle)
                gc.collect()  # a tokenizer is full of cycles, and a full collection may be far off
                await asyncio.to_thread(return_freed_memory)

    def _find_idle(self) -> bytes | None:
        for identity, version in self._versions.items():
            if not version.pool.is_unused:
                version.used_at = time.monotonic()
            elif time.monotonic() - version.used_at > self._patience_s(version):
                return identity
        return None

    def _patience_s(self, version: Version) -> float:
        return _RETIRE_REPLACED_AFTER_S if all(map(self._heirs, version.names)) else RETIRE_AFTER_S

    async def _retire(self, identity: bytes) -> None:
        version = self._versions.pop(identity)
        log.info("A version of %s has no workers left, and is retired", version.model.name)
        if version.model.name not in self.names():
            metrics.forget_model(version.model.name)
        await version.close(Failure(Kind.UNAVAILABLE, "The model is retired.", code="no_worker"))


def _best(versions: list[Version], is_salted: bool) -> Version:
    """The least busy of the ready ones, so that versions share the load. Ties go to the newest."""

    def rank(version: Version) -> tuple[bool, bool, float]:
        pool = version.pool
        ignores_salt = is_salted and not pool.has_room_with(pb.FEATURE_CACHE_SALT)
        return not pool.is_ready, ignores_salt, pool.num_admitted / max(pool.capacity, 1)

    return versions[0] if len(versions) == 1 else min(reversed(versions), key=rank)


def _not_ready(message: str, arrivals: Iterable[_Arrival] = ()) -> Failure:
    for loading in (arrival.loading for arrival in arrivals):
        cause = loading.done() and not loading.cancelled() and loading.exception()
        if isinstance(cause, WorkerRefused):
            message += f" A worker was refused, because {cause}"
    return Failure(Kind.UNAVAILABLE, message, code="no_worker")
