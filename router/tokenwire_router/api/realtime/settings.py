"""A session's settings as they stand: what the client is shown, and what that means."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from tokenwire_router.api.items import new_id
from tokenwire_router.api.realtime.models import SessionModels
from tokenwire_router.api.realtime.options import ANY_MODEL, DEFAULTS, Options, merge
from tokenwire_router.api.structs import to_struct
from tokenwire_router.core.catalog import Catalog
from tokenwire_router.core.version import Task
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.bounded_json import decode_object
from tokenwire_router.runtime.limits import MAX_EVENT_BYTES
from tokenwire_router.runtime.offload import offload
from tokenwire_router.typedefs import Json


class Update(NamedTuple):
    """New settings that have been checked, with their size in memory."""

    fields: Json
    options: Options
    num_bytes: int


class SessionSettings:
    """The settings that a connection's query begins with, and that its updates change."""

    def __init__(self, catalog: Catalog, query: Mapping[str, str]) -> None:
        """Raises if the query names a model that is not served."""
        self._catalog = catalog
        model = query.get("model") or ""
        fields = {"id": new_id("sess"), "model": model or ANY_MODEL} | DEFAULTS
        if query.get("intent") == "transcription" or self._task_of(model) is Task.TRANSCRIBE:
            catalog.find(model or None, Task.TRANSCRIBE)
            named = {"transcription": {"model": model} if model else {}}
            opening = {"type": "transcription", "model": ANY_MODEL, "audio": {"input": named}}
            fields = merge(fields, opening)
        self.apply(Update(fields, to_struct(fields, Options), 0))
        self.models = SessionModels(catalog, self.options.model)

    def to_json(self) -> Json:
        fields = self._fields
        if self.options.type == "realtime":
            return fields | {"object": "realtime.session"}
        shown = {name: fields.get(name) for name in ("id", "type", "include")}
        audio = {"input": fields["audio"]["input"]}
        return shown | {"object": "realtime.transcription_session", "audio": audio}

    def with_overrides(self, given: Json) -> Options:
        """The options for one response."""
        return to_struct(self._merge(given), Options) if given else self.options

    async def check(self, given: Json, num_bytes: int, tenant: str) -> Update:
        fields = self._merge(given)
        return await offload(num_bytes + self.num_bytes, lambda: _read(fields), tenant)

    def apply(self, update: Update) -> None:
        self._fields, self.options, self.num_bytes = update

    def _merge(self, given: Json) -> Json:
        fields = merge(self._fields, given)
        if isinstance(model := fields["model"], str) and model != self.options.model:
            if self._catalog.stands_for(model) is Task.GENERATE:
                # The Agents SDK sends its default, whatever the URL says.
                fields["model"] = self.options.model
            else:
                self._catalog.find(model)
        return fields

    def _task_of(self, model: str) -> Task:
        """Refuses a model that is not served. OpenAI's name is good if any model is."""
        task = self._catalog.stands_for(model or ANY_MODEL)
        if task is Task.TRANSCRIBE or (task is Task.GENERATE and self._catalog.names()):
            return task
        return self._catalog.find(model or ANY_MODEL).task


def _read(fields: Json) -> Update:
    """Checks settings, which must fit one event."""
    data = msgspec.json.encode(fields)
    if len(data) > MAX_EVENT_BYTES:
        message = f"A session's settings are limited to {MAX_EVENT_BYTES >> 20} MiB in all."
        raise Failure(Kind.TOO_LARGE, message, code="request_too_large")
    return Update(fields, to_struct(fields, Options), decode_object(data)[1])
