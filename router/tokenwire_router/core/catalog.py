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
from tokenwire_router.core.version import (
    TASK_OF_KIND,
    Task,
    Version,
    identify,
    load_version,
    names_of,
)
from tokenwire_router.errors import Failure, Kind, bad_request, quoted
from tokenwire_router.fleet.connector import DownloadTokenizer, WorkerRefused
from tokenwire_router.fleet.discovery import Discovery
from tokenwire_router.fleet.loss_memory import LossMemory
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
_FORGET_PENDING_AFTER_S = 5  # longer than a worker that is there waits between its tries
# OpenAI's names, which clients send by default. Each stands for a model of ours with that task.
_STAND_INS = {
    Task.GENERATE: re.compile(r"gpt-realtime(?!-whisper).*"),
    Task.SPEAK: re.compile(r"(tts-1(-hd)?|gpt-4o-mini-tts)(-[0-9-]+)?"),
    Task.TRANSCRIBE: re.compile(  # or an empty name
        r"|whisper-1|gpt-(((live|4o|4o-mini)-)?transcribe|realtime-whisper)(-[0-9-]+|-latest)?"
    ),
}


@dataclass
class _PendingVersion:
    """A version that is being loaded, or has failed to load. Its names are a 503, not a 404."""

    model: pb.Model
    loading: asyncio.Task[Version]
    retry_at: float = math.inf
    asked_at: float = 0  # by a worker that would join

    def has_name(self, name: str) -> bool:
        return name in (*names_of(self.model), *(adapter.name for adapter in self.model.adapters))


class Catalog:
    """Finds the version that is to serve a request. A version appears whole or not at all."""

    def __init__(self, settings: Settings, voices: VoiceStore) -> None:
        self.discovery = Discovery(self._pools_for, settings)
        self.expected: list[str] = []  # the models of `tokenwire serve`, until all have joined
        self._settings = settings
        self._voices = voices
        self._versions: dict[bytes, Version] = {}  # by identity, the oldest first
        self._pending: dict[bytes, _PendingVersion] = {}
        # The retired ones too, for as long as a request that is being planned holds one.
        self._in_use: WeakSet[Version] = WeakSet()
        self._losses = LossMemory()
        self._has_started = False
        self._is_reassign_due = False
        self._tidying = asyncio.create_task(self._keep_tidy())

    @property
    def versions(self) -> Iterable[Version]:
        return self._versions.values()

    @property
    def _bases(self) -> list[Version]:
        return [version for version in self.versions if not version.pool.base]

    @property
    def is_ready(self) -> bool:
        """Whether a worker is ready. At first, every known worker must have joined or failed to."""
        has_worker = any(version.pool.is_ready for version in self.versions)
        if has_worker and not self._has_started:
            self._has_started = self.discovery.has_tried_all and not self.discovery.is_any_joining
        return has_worker and self._has_started

    @property
    def loading(self) -> list[str]:
        """The names of the models that are on their way."""
        joining = (p.model.name for p in self._pending.values() if not p.loading.done())
        return list(dict.fromkeys(self.expected or joining))

    def names(self, *, with_aliases: bool = False) -> list[str]:
        if with_aliases:
            return list(dict.fromkeys(name for version in self.versions for name in version.names))
        return list(dict.fromkeys(version.model.name for version in self.versions))

    def find(
        self,
        name: str | None,
        task: Task | None = None,
        voice: str | None = None,
        *,
        needs_images: bool = False,
        adapter_digest: str = "",
    ) -> Version:
        """The version that is to serve a request for `task`, or for any task if that is None.

        One of OpenAI's names stands for the first ready model of its task, in alphabetical order,
        and those that are likeliest to have the `voice` go first. With no name, a request gets that
        same model, or, if it has no task either, the only model there is. An adapter must be named.
        With `needs_images`, a version that takes none is given only if the model has no other.
        The same goes for one that lacks the `adapter_digest`.
        """
        if name is None and not task:
            if len(names := {version.model.name for version in self._bases}) > 1:
                raise bad_request("This server has several models, so model is required.", "model")
            name = next(iter(names), "")
        elif task and (name is None or self.stands_for(name) is task):
            name = self._first_name(task, voice)
        assert name is not None
        version = self._find_named(name, needs_images, adapter_digest)
        if task:
            version.check_task(task, name)
        return version

    def stands_for(self, name: str) -> Task | None:
        """The task for which `name` is a stand-in, unless a worker serves that very name."""
        task = next((task for task, names in _STAND_INS.items() if names.fullmatch(name)), None)
        return None if task and name in self.names(with_aliases=True) else task

    def _first_name(self, task: Task, voice: str | None) -> str:
        def rank(version: Version) -> tuple[int, bool, str]:
            fit = version.speech.may_have(voice) if version.speech and voice is not None else 0
            return -fit, not version.pool.is_ready, version.model.name

        if able := [version for version in self._bases if version.task is task]:
            return min(able, key=rank).model.name
        joining = (p for p in self._pending.values() if TASK_OF_KIND.get(p.model.kind) is task)
        raise _not_ready(f"No {task.noun} model is ready.", joining)

    def _find_named(self, name: str, needs_images: bool, adapter_digest: str) -> Version:
        if named := [version for version in self.versions if name in version.names]:
            if adapter_digest:
                adapter = pb.Adapter(name=name, digest=adapter_digest)
                named = [version for version in named if version.pool.adapter == adapter] or named
            able = [version for version in named if version.takes_images] if needs_images else ()
            return _least_busy(able or named)
        if joining := [p for p in self._pending.values() if p.has_name(name)]:
            raise _not_ready(f"No worker is ready for the model {quoted(name)}.", joining)
        if not self._versions:
            raise _not_ready("No worker is ready yet.")
        if not self.discovery.has_tried_all:
            raise _not_ready(f"No worker has the model {quoted(name)}, but one is still joining.")
        served = ", ".join(map(repr, self.names(with_aliases=True)))
        message = f"The model {quoted(name)} does not exist. This server has: {served}."
        raise Failure(Kind.NOT_FOUND, message, param="model", code="model_not_found")

    def has_successor(self, version: Version, name: str | None, needs_images: bool = False) -> bool:
        """Whether `version` has lost its workers, and another is ready to take over its work."""
        return not version.pool.is_ready and bool(
            self._successors(version.name_for(name), needs_images)
        )

    async def close(self, error: Failure) -> None:
        for version in self.versions:
            version.pool.close(error)
        tasks = [self._tidying, *(pending.loading for pending in self._pending.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(self.discovery.close(), *(v.close(error) for v in self.versions))
        await asyncio.wait(tasks)

    async def _pools_for(self, model: pb.Model, download: DownloadTokenizer) -> list[Pool]:
        """The pools that a worker of `model` joins. The first one has its version loaded."""
        identity = identify(model, self._settings)
        if not (version := self._versions.get(identity)):
            pending = self._pending.get(identity)
            if not pending or time.monotonic() >= pending.retry_at:
                loading = asyncio.create_task(self._load(identity, model, download))
                pending = self._pending[identity] = _PendingVersion(model, loading)
            pending.asked_at = time.monotonic()
            version = await asyncio.shield(pending.loading)
        adapted = (self._adapt(version, identity, adapter) for adapter in model.adapters)
        return [each.pool for each in (version, *adapted)]

    def _adapt(self, base: Version, base_identity: bytes, adapter: pb.Adapter) -> Version:
        """The version of an adapter on `base`, which is added if it is new."""
        identity = base_identity + pb.Model(adapters=[adapter]).SerializeToString()
        if not (version := self._versions.get(identity)):
            pool = Pool(
                base.model, self._settings, self._losses, self._reassign_soon, adapter, base.pool
            )
            version = self._versions[identity] = base.adapt(pool, self._settings)
            self._in_use.add(version)
        return version

    async def _load(self, identity: bytes, model: pb.Model, download: DownloadTokenizer) -> Version:
        pool = Pool(model, self._settings, self._losses, self._reassign_soon)
        try:
            version = await load_version(pool, await download(), self._voices, self._settings)
        except Exception as error:
            pending, now = self._pending[identity], time.monotonic()
            pending.asked_at = now
            pending.retry_at = now + (_REFUSAL_LASTS_S if isinstance(error, WorkerRefused) else 0)
            raise
        del self._pending[identity]
        self._versions[identity] = version
        self._in_use.add(version)
        return version

    def _reassign_soon(self) -> None:
        if not self._is_reassign_due:
            self._is_reassign_due = True
            asyncio.get_running_loop().call_soon(self._reassign)

    def _reassign(self) -> None:
        """Moves the work of versions with no worker left to another version of the same model.

        Another model with the same alias, or an adapter with other files, may only start it over.
        """
        self._is_reassign_due = False
        for version in self._in_use:
            # Each goes to the head of its new queue, so the last goes first.
            for generation in reversed(version.pool.stranded):
                successors = self._successors(generation.model_name, bool(generation.images))
                if alike := [each for each in successors if each.can_take_over(version)]:
                    generation.move_to(_least_busy(alike).pool)
                elif successors:
                    generation.supersede()

    def _successors(self, name: str, needs_images: bool = False) -> list[Version]:
        """The ready versions that answer to `name`."""
        return [
            version
            for version in self.versions
            if version.pool.is_ready
            and name in version.names
            and (version.takes_images or not needs_images)
        ]

    async def _keep_tidy(self) -> None:
        """Forgets the failed loads and retires the versions that no worker comes back to."""
        while True:
            await asyncio.sleep(_TIDY_INTERVAL_S)
            self._forget_failed_loads()
            if idle := self._find_idle():
                await self._retire(idle)
                gc.collect()  # a tokenizer is full of cycles, and a full collection may be far off
                await asyncio.to_thread(return_freed_memory)

    def _forget_failed_loads(self) -> None:
        """Apart from the endless loop, whose variables would keep a retired version alive."""
        for identity, pending in list(self._pending.items()):
            unasked_s = time.monotonic() - pending.asked_at
            if pending.loading.done() and unasked_s > _FORGET_PENDING_AFTER_S:
                del self._pending[identity]

    def _find_idle(self) -> bytes | None:
        bases = {version.pool.base for version in self.versions}
        for identity, version in self._versions.items():
            if not version.pool.is_unused:
                version.used_at = time.monotonic()
            elif version.pool in bases:  # its adapters use its codec, so they go first
                continue
            elif time.monotonic() - version.used_at > self._retire_after_s(version):
                return identity
        return None

    def _retire_after_s(self, version: Version) -> float:
        return (
            _RETIRE_REPLACED_AFTER_S
            if all(map(self._successors, version.names))
            else RETIRE_AFTER_S
        )

    async def _retire(self, identity: bytes) -> None:
        version = self._versions.pop(identity)
        log.info("A version of %s has no workers left, and is retired", version.model.name)
        if version.model.name not in self.names():
            metrics.forget_model(version.model.name)
        await version.close(Failure(Kind.UNAVAILABLE, "The model is retired.", code="no_worker"))


def _least_busy(versions: list[Version]) -> Version:
    """The least busy of the ready versions, so that they share the load. Ties go to the newest."""

    def rank(version: Version) -> tuple[bool, float]:
        pool = version.pool
        return not pool.is_ready, pool.num_admitted / max(pool.capacity, 1)

    return versions[0] if len(versions) == 1 else min(reversed(versions), key=rank)


def _not_ready(message: str, pending_versions: Iterable[_PendingVersion] = ()) -> Failure:
    for loading in (pending.loading for pending in pending_versions):
        cause = loading.done() and not loading.cancelled() and loading.exception()
        if isinstance(cause, WorkerRefused):
            message += f" A worker was refused, because {cause}"
    return Failure(Kind.UNAVAILABLE, message, code="no_worker")
