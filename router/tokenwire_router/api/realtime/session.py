"""One connection's life: it answers the client's events, in order, until one side ends it."""

import asyncio
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import WSCloseCode

from tokenwire_router.api.realtime import client_events as events
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.history import History
from tokenwire_router.api.realtime.items import Message, check_has_call
from tokenwire_router.api.realtime.microphone import Microphone
from tokenwire_router.api.realtime.responder import Responder
from tokenwire_router.api.realtime.response import Response
from tokenwire_router.api.realtime.settings import SessionSettings
from tokenwire_router.api.serving import serving
from tokenwire_router.api.structs import to_struct
from tokenwire_router.context import RequestContext
from tokenwire_router.core.router import Router
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.bounded_json import decode_object
from tokenwire_router.runtime.limits import (
    IDLE_TIMEOUT_S,
    MAX_APPEND_BYTES,
    MAX_EVENT_BYTES,
    SMALL_REQUEST_BYTES,
    STALLED_AUDIO_S,
)
from tokenwire_router.runtime.offload import offload
from tokenwire_router.tracebacks import drop_tracebacks_soon
from tokenwire_router.typedefs import Json

_DRAIN_POLL_S = 0.1


class Session:
    """A Realtime session: its settings, its conversation, its microphone and its responses."""

    def __init__(
        self,
        router: Router,
        context: RequestContext,
        socket: EventSocket,
        settings: SessionSettings,
        headers: Mapping[str, str],
    ) -> None:
        self._router = router
        self._context = context
        self._socket = socket
        self._settings = settings
        self._history = history = History(socket)
        hold, on_end = _weakly(self._hold), _weakly(self._on_response_end)
        self._responder = Responder(router, socket, headers, settings, history, hold, on_end)
        turns = partial(serving, router, "realtime:transcription", headers)
        self._microphone = Microphone(
            router.catalog, turns, socket, history, self._responder, settings.options, hold
        )
        self._num_event_bytes = 0  # of the one that is being answered, if it is large
        self._active_at = time.monotonic()
        self._is_over = False

    @property
    def _work(self) -> list[asyncio.Task[None]]:
        """The tasks whose results the client is waiting for."""
        return [response.task for response in self._responder.running] + self._microphone.pending

    @property
    def _is_busy(self) -> bool:
        """Whether closing now would cut off a response, a transcript or someone who is speaking."""
        is_streaming = time.monotonic() - self._active_at < STALLED_AUDIO_S
        return bool(self._work) or (self._microphone.is_in_turn and is_streaming)

    async def run(self) -> None:
        self._socket.send("session.created", session=self._settings.to_json())
        jobs = [asyncio.create_task(job) for job in (self._read_events(), self._wait_for_end())]
        try:
            with self._context.raising_interruption():
                done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except Failure as failure:
            self._socket.send_error(self._context.fail(failure))
            may_retry = failure.kind is not Kind.UNAUTHENTICATED
            self._socket.close_code = (
                WSCloseCode.TRY_AGAIN_LATER if may_retry else WSCloseCode.POLICY_VIOLATION
            )
        finally:
            self._is_over = True
            for job in jobs:
                job.cancel()
            self._microphone.close()
            responses = self._responder.close()
        await asyncio.wait([*jobs, *responses])

    async def _wait_for_end(self) -> None:
        """Returns when the session has been idle for too long, or the router has drained it."""
        while not self._router.is_draining:
            idle_s = 0 if self._is_busy else time.monotonic() - self._active_at
            if idle_s >= IDLE_TIMEOUT_S:
                message = f"The session is closed, after {IDLE_TIMEOUT_S} s with no event."
                self._socket.send_error(Failure(Kind.TOO_SLOW, message, code="session_expired"))
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_TIMEOUT_S - idle_s):
                    await self._router.draining.wait()
        while self._is_busy:
            await (asyncio.wait(self._work) if self._work else asyncio.sleep(_DRAIN_POLL_S))
        self._socket.close_code = WSCloseCode.SERVICE_RESTART

    async def _read_events(self) -> None:
        while (data := await self._socket.receive()) is not None:
            await self._take_event(data)
            del data  # or an idle session would keep it
            await asyncio.sleep(0)  # a burst of events must not hold up other clients

    async def _take_event(self, data: bytes) -> None:
        self._active_at, event_id, append = time.monotonic(), None, None
        is_large = len(data) > SMALL_REQUEST_BYTES  # a cancel or a delete is never refused
        tenant = self._context.tenant
        try:
            if is_large:
                self._hold_event(2 * len(data))
            # Base64 is so quick to read that a thread pays only for far more of it.
            if append := await offload(len(data) >> 6, partial(events.read_append, data), tenant):
                event_id = append.event_id
                await self._append(append.audio)
                return
            if len(data) > MAX_EVENT_BYTES:
                await offload(len(data), partial(_check_size, data), tenant)
            fields, num_bytes = await offload(len(data), partial(decode_object, data), tenant)
            event_id = fields.get("event_id")
            if is_large:
                self._hold_event(len(data) + num_bytes)
            event = await offload(len(data), partial(events.to_event, fields), tenant)
            await self._answer(event, num_bytes)
        except Exception as error:
            self._socket.send_error(Failure.of(error), event_id)
            drop_tracebacks_soon(error)
        finally:
            if is_large or not append:  # the microphone holds what it keeps by itself
                self._num_event_bytes = 0
                self._settle()

    async def _answer(self, event: events.ClientEvent, num_bytes: int) -> None:
        history, send = self._history, self._socket.send
        if not isinstance(event, events.AppendAudio | events.RetrieveItem):
            self._microphone.drop_draft()  # any other may change what the answer should be
        match event:
            case events.UpdateSession():
                await self._update(event.session, num_bytes)
            case events.CreateItem():
                await self._add_item(event)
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
            case events.CreateResponse() if self._router.is_draining and not self._is_busy:
                pass  # the session is about to close, which would cancel a response that began now
            case events.CreateResponse(given):
                fields = to_struct(given, events.ResponseFields)
                self._responder.respond(fields, self._settings.with_overrides(given), num_bytes)
            case events.CancelResponse():
                await self._responder.cancel(event.response_id)
            case events.AppendAudio():
                await self._append(event.audio)
            case events.CommitAudio():
                await self._microphone.commit()
            case events.ClearAudio():
                self._microphone.clear()

    async def _update(self, given: Json, num_bytes: int) -> None:
        update = await self._settings.check(given, num_bytes, self._context.tenant)
        self._hold(update.num_bytes - self._settings.num_bytes)
        self._microphone.configure(update.options)
        self._settings.apply(update)
        self._socket.send("session.updated", session=self._settings.to_json())

    async def _add_item(self, event: events.CreateItem) -> None:
        history, previous_id = self._history, event.previous_item_id
        if (recording := event.item.read_recording()) is not None:
            await self._microphone.add_recording(event.item.id, recording, previous_id)
            return
        item = event.item.to_item()
        check_has_call(item, history.items[: history.place_after(previous_id)])
        self._hold(item.bytes_in_memory)
        history.add(item, previous_id, may_truncate=self._settings.options.may_truncate)

    async def _append(self, audio: bytes) -> None:
        if len(audio) > MAX_APPEND_BYTES:
            raise _too_large(f"An append is limited to {MAX_APPEND_BYTES >> 20} MiB of audio.")
        await self._microphone.append(audio)

    def _on_response_end(self, response: Response) -> None:
        self._settle()
        self._active_at = time.monotonic()
        if response.request.joins_conversation:
            self._microphone.idle_after(max(0, response.audio.played_at - self._active_at))

    def _hold(self, num_more_bytes: int = 0) -> None:
        """Holds the byte budget for all that the session keeps, and that much more."""
        if self._is_over:
            return
        # A running response keeps even those items that have since been deleted.
        items = set(self._history.items).union(*(r.request.items for r in self._responder.running))
        kept = sum(item.bytes_in_memory for item in items) + self._settings.num_bytes
        kept += self._microphone.num_bytes + self._num_event_bytes
        self._router.budget.keep(self._context, kept + num_more_bytes)

    def _hold_event(self, num_bytes: int) -> None:
        self._hold(num_bytes - self._num_event_bytes)
        self._num_event_bytes = num_bytes

    def _settle(self) -> None:
        """Holds what the session keeps now, unless replies have made that more than there is."""
        with suppress(Failure):
            self._hold()


def _weakly(method: Callable[..., None]) -> Callable[..., None]:
    """A callback that does not keep its object, as a cycle would wait for the collector."""
    reference = weakref.WeakMethod(method)

    def call(*arguments: object) -> None:
        if alive := reference():
            alive(*arguments)

    return call


def _check_size(data: bytes) -> None:
    if len(data) - events.count_image_bytes(data) > MAX_EVENT_BYTES:
        limit = f"{MAX_EVENT_BYTES >> 20} MiB"
        raise _too_large(
            f"Only images, or an append of audio in valid base64, may be over {limit}."
        )


def _too_large(message: str) -> Failure:
    return Failure(Kind.TOO_LARGE, message, code="request_too_large")
