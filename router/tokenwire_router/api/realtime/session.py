"""One connection's life: it answers the client's events, in order, until one side ends it."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import WSCloseCode

from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.items import new_id
from tokenwire_router.api.realtime import client_events as events
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.history import History
from tokenwire_router.api.realtime.items import (
    GivenItem,
    Item,
    Message,
    check_has_call,
    no_audio_input,
)
from tokenwire_router.api.realtime.models import SessionModels
from tokenwire_router.api.realtime.options import DEFAULTS, Options, merge
from tokenwire_router.api.realtime.response import Response, ResponseRequest
from tokenwire_router.api.structs import to_struct
from tokenwire_router.context import RequestContext
from tokenwire_router.core.catalog import Catalog
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Task
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.bounded_json import decode_object
from tokenwire_router.runtime.limits import (
    IDLE_TIMEOUT_S,
    MAX_EVENT_BYTES,
    MAX_RESPONSES_PER_SESSION,
    SMALL_REQUEST_BYTES,
)
from tokenwire_router.runtime.offload import offload
from tokenwire_router.tracebacks import drop_tracebacks_soon
from tokenwire_router.typedefs import Json


def check_model(catalog: Catalog, name: str) -> None:
    """Refuses a session's model that is not served. OpenAI's name is good if any model is."""
    if not (catalog.stands_for(name) is Task.GENERATE and catalog.names()):
        catalog.find(name)


class Session:
    """A Realtime session: its settings, its conversation and its running responses."""

    def __init__(
        self,
        router: Router,
        context: RequestContext,
        socket: EventSocket,
        model: str,
        headers: Mapping[str, str],
    ) -> None:
        self._router = router
        self._context = context
        self._socket = socket
        self._headers = headers
        self._settings = {"id": new_id("sess"), "object": "realtime.session", "model": model}
        self._settings |= DEFAULTS
        self._options = to_struct(self._settings, Options)
        self._num_settings_bytes = 0
        self._models = SessionModels(router.catalog, model)
        self._history = History(socket)
        self._responses: list[Response] = []
        self._active_at = time.monotonic()
        self._has_refused_audio = False

    async def run(self) -> None:
        self._socket.send("session.created", session=self._settings)
        jobs = [asyncio.create_task(job) for job in (self._read_events(), self._wait_for_end())]
        try:
            with self._context.raising_interruption():
                done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except Failure as failure:
            self._send_error(self._context.fail(failure))
            may_retry = failure.kind is not Kind.UNAUTHENTICATED
            self._socket.close_code = (
                WSCloseCode.TRY_AGAIN_LATER if may_retry else WSCloseCode.POLICY_VIOLATION
            )
        finally:
            tasks = [*jobs, *(response.task for response in self._responses)]
            for task in tasks:
                task.cancel()
        await asyncio.wait(tasks)

    async def _wait_for_end(self) -> None:
        """Returns when the session has been idle for too long, or the router has drained it."""
        while not self._router.is_draining:
            idle_s = 0 if self._responses else time.monotonic() - self._active_at
            if idle_s >= IDLE_TIMEOUT_S:
                message = f"The session is closed, after {IDLE_TIMEOUT_S} s with no event."
                self._send_error(Failure(Kind.TOO_SLOW, message, code="session_expired"))
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_TIMEOUT_S - idle_s):
                    await self._router.draining.wait()
        while self._responses:
            await asyncio.wait([response.task for response in self._responses])
        self._socket.close_code = WSCloseCode.SERVICE_RESTART

    async def _read_events(self) -> None:
        while (data := await self._socket.receive()) is not None:
            await self._take_event(data)
            del data  # or an idle session would keep it
            self._settle()
            await asyncio.sleep(0)  # a burst of events must not hold up other clients

    async def _take_event(self, data: bytes) -> None:
        self._active_at, event_id = time.monotonic(), None
        is_large = len(data) > SMALL_REQUEST_BYTES  # a cancel or a delete is never refused
        try:
            if is_large:
                self._hold(len(data))
            fields, num_bytes = await offload(len(data), partial(decode_object, data))
            event_id = fields.get("event_id")
            if is_large:
                self._hold(len(data) + num_bytes)
            event = await offload(len(data), partial(events.to_event, fields))
            await self._answer(event, num_bytes)
        except Exception as error:
            self._send_error(Failure.of(error), event_id)
            drop_tracebacks_soon(error)

    async def _answer(self, event: events.ClientEvent, num_bytes: int) -> None:
        history, send = self._history, self._socket.send
        match event:
            case events.UpdateSession():
                await self._update(event.session, num_bytes)
            case events.CreateItem():
                self._add_item(event.item.to_item(), event.previous_item_id)
            case events.RetrieveItem():
                item = history.find(event.item_id, "retrieve")
                send("conversation.item.retrieved", item=item.to_json())
            case events.DeleteItem():
                history.delete([history.find(event.item_id, "delete")])
            case events.TruncateItem():
                item = history.find(event.item_id, "truncate")
                if not (isinstance(item, Message) and item.timeline):
                    message = "Only an assistant's spoken message can be truncated."
                    raise bad_request(message, "item_id")
                item.truncate(event.audio_end_ms / 1000)
                send("conversation.item.truncated", **msgspec.structs.asdict(event))
            case events.CreateResponse():
                self._respond(event.response, num_bytes)
            case events.CancelResponse():
                await self._cancel(event.response_id)
            case events.ClearAudio():
                send("input_audio_buffer.cleared")
            case events.AppendAudio() | events.CommitAudio() if not self._has_refused_audio:
                self._has_refused_audio = True  # a microphone sends dozens of these a second
                raise no_audio_input()

    async def _update(self, update: Json, num_bytes: int) -> None:
        settings = self._merge(update)
        options, num_bytes = await offload(
            num_bytes + self._num_settings_bytes, lambda: _read_settings(settings)
        )
        self._hold(num_bytes - self._num_settings_bytes)
        self._settings, self._options, self._num_settings_bytes = settings, options, num_bytes
        self._socket.send("session.updated", session=settings)

    def _merge(self, update: Json) -> Json:
        settings, catalog = merge(self._settings, update), self._router.catalog
        if isinstance(model := settings["model"], str) and model != self._options.model:
            if catalog.stands_for(model) is Task.GENERATE:
                # The Agents SDK sends its default, whatever the URL says.
                settings["model"] = self._options.model
            else:
                check_model(catalog, model)
        return settings

    def _add_item(self, item: Item, previous_id: str | None) -> None:
        history = self._history
        check_has_call(item, history.items[: history.place_after(previous_id)])
        self._hold(item.bytes_in_memory)
        history.add(item, previous_id, may_truncate=self._options.may_truncate)

    def _respond(self, given: Json, num_bytes: int) -> None:
        if self._router.is_draining and not self._responses:
            return  # the session is about to close, which would cancel a response that began now
        fields, options = to_struct(given, events.ResponseFields), self._options
        if given:
            options = to_struct(self._merge(given), Options)
        joins_conversation = fields.conversation == "auto"
        if joins_conversation and self._find_response(None):
            message = "The conversation already has a response in progress. Cancel it, or wait."
            raise Failure(Kind.CONFLICT, message, code="conversation_already_has_active_response")
        if len(self._responses) == MAX_RESPONSES_PER_SESSION:
            message = f"A session is limited to {MAX_RESPONSES_PER_SESSION} responses at a time."
            raise Failure(Kind.OVERLOADED, message, code="too_many_responses")
        if joins_conversation:
            self._history.make_room(may_truncate=options.may_truncate)
            self._hold(0)  # a session whose last reply did not fit must not grow on

        request = ResponseRequest(
            options=options,
            models=self._models,
            items=self._history.items[:] if fields.input is None else self._gather(fields.input),
            has_own_input=fields.input is not None,
            joins_conversation=joins_conversation,
            metadata=fields.metadata,
            num_bytes=num_bytes + self._num_settings_bytes,
        )
        response = Response(self._router, self._socket, self._history, request)
        self._responses.append(response)
        response.start(self._headers).add_done_callback(lambda _: self._forget(response))

    def _gather(self, given: list[GivenItem]) -> list[Item]:
        """The items of a response's own `input`, with references looked up."""
        items: list[Item] = []
        find = self._history.find
        for entry in given:
            is_reference = entry.type == "item_reference"
            item = find(entry.id or "", "reference") if is_reference else entry.to_item()
            if item not in items:  # else a short event could repeat a long item many times
                check_has_call(item, items)
                items.append(item)
        return items

    def _forget(self, response: Response) -> None:
        self._responses.remove(response)
        self._settle()
        self._active_at = time.monotonic()

    async def _cancel(self, response_id: str | None) -> None:
        if not (response := self._find_response(response_id)):
            message = "Cancellation failed: no such response is in progress."
            raise Failure(Kind.INVALID, message, code="response_cancel_not_active")
        response.task.cancel()
        await asyncio.wait([response.task])

    def _find_response(self, response_id: str | None) -> Response | None:
        """The running response with that ID, or with none the one that writes the conversation."""
        for response in self._responses:
            if response.id == response_id if response_id else response.request.joins_conversation:
                return response
        return None

    def _hold(self, num_more_bytes: int) -> None:
        """Holds the byte budget for all that the session keeps, and that much more."""
        # A running response keeps even those items that have since been deleted.
        items = set(self._history.items).union(*(r.request.items for r in self._responses))
        kept = self._num_settings_bytes + sum(item.bytes_in_memory for item in items)
        self._router.budget.keep(self._context, kept + num_more_bytes)

    def _settle(self) -> None:
        """Holds what the session keeps now, unless replies have made that more than there is."""
        with suppress(Failure):
            self._hold(0)

    def _send_error(self, failure: Failure, event_id: object = None) -> None:
        named = {"event_id": event_id if isinstance(event_id, str) else None}
        self._socket.send("error", error=error_json(failure)["error"] | named)


def _read_settings(settings: Json) -> tuple[Options, int]:
    """Checks settings, which must fit one event. Returns them, and their size in memory."""
    data = msgspec.json.encode(settings)
    if len(data) > MAX_EVENT_BYTES:
        message = f"A session's settings are limited to {MAX_EVENT_BYTES >> 20} MiB in all."
        raise Failure(Kind.TOO_LARGE, message, code="request_too_large")
    return to_struct(settings, Options), decode_object(data)[1]
