"""The responses of a session: those that run, and one that is prepared while the user pauses."""

import asyncio
from collections.abc import Callable, Mapping

from tokenwire_router.api.realtime.client_events import ResponseFields
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.history import History
from tokenwire_router.api.realtime.items import GivenItem, Item, check_has_call
from tokenwire_router.api.realtime.options import Options
from tokenwire_router.api.realtime.response import Response, ResponseRequest
from tokenwire_router.api.realtime.settings import SessionSettings
from tokenwire_router.core.router import Router
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.limits import MAX_RESPONSES_PER_SESSION, MAX_TURN_WAIT_MS

# A microphone that stops sending in a pause must not keep the answer's places for good.
_PREPARED_FOR_S = MAX_TURN_WAIT_MS / 1000


class Responder:
    """Starts and cancels a session's responses.

    `hold` raises if the session keeps more than the budget allows. `on_end` gets each response that
    the client saw, once it has ended.
    """

    def __init__(
        self,
        router: Router,
        socket: EventSocket,
        headers: Mapping[str, str],
        settings: SessionSettings,
        history: History,
        hold: Callable[[], None],
        on_end: Callable[[Response], None],
    ) -> None:
        self.running: list[Response] = []
        self._router = router
        self._socket = socket
        self._headers = headers
        self._settings = settings
        self._history = history
        self._hold = hold
        self._on_end = on_end
        self._prepared: Response | None = None
        self._is_answer_due = False

    @property
    def speaker(self) -> Response | None:
        """The running response that writes to the conversation."""
        return next((r for r in self.running if r.request.joins_conversation), None)

    def respond(self, fields: ResponseFields, options: Options, num_bytes: int) -> None:
        """Starts the response that the client asks for, or raises."""
        if options.type == "transcription":
            raise bad_request("A transcription session makes no responses.", "type")
        self._make_room(fields, options)
        items = self._history.items[:] if fields.input is None else self._gather(fields.input)
        self._confirm(self._start(fields, options, items, num_bytes))

    def prepare(self, draft: Item) -> None:
        """Starts the answer to a turn that may be over. It is held until `answer` confirms it."""
        if not self.speaker and len(self.running) < MAX_RESPONSES_PER_SESSION:
            items = [*self._history.items, draft]
            self._prepared = self._start(ResponseFields(), self._settings.options, items)
            expiry = asyncio.get_running_loop().call_later(_PREPARED_FOR_S, self._expire, draft)
            self._prepared.task.add_done_callback(lambda _: expiry.cancel())

    def abandon(self) -> None:
        """Cancels the prepared answer, of which the client has seen nothing."""
        if self._prepared:
            self._prepared.task.cancel()
            self._prepared = None

    def answer(self) -> None:
        """Answers the turn that has just ended, as soon as no other response is in the way."""
        fields, options = ResponseFields(), self._settings.options
        if self.speaker:
            self._is_answer_due = True
            return
        try:
            self._make_room(fields, options)
        except Failure as failure:
            self.abandon()
            self._socket.send_error(failure)
            return
        items, prepared = self._history.items[:], self._prepared
        if prepared and prepared.request.items == items and not prepared.task.done():
            self._prepared = None
            self._confirm(prepared)
        else:
            self.abandon()
            self._confirm(self._start(fields, options, items))

    async def hear_speech(self, *, interrupts: bool) -> None:
        """Gives way to a user who has begun to speak."""
        self._is_answer_due = False
        if interrupts and self.speaker:
            await self.speaker.cancel("turn_detected")

    async def cancel(self, response_id: str | None) -> None:
        """Cancels the response with that ID, or with none the one that writes the conversation."""
        named = next((r for r in self.running if r.id == response_id), None)
        if not (response := named if response_id else self.speaker):
            message = "Cancellation failed: no such response is in progress."
            raise Failure(Kind.INVALID, message, code="response_cancel_not_active")
        await response.cancel("client_cancelled")

    def close(self) -> list[asyncio.Task[None]]:
        """Cancels every response, and returns their tasks."""
        self._is_answer_due = False
        tasks = [response.task for response in [*self.running, self._prepared] if response]
        for task in tasks:
            task.cancel()
        return tasks

    def _expire(self, draft: Item) -> None:
        if self._prepared and self._prepared.request.items[-1] is draft:
            self.abandon()

    def _make_room(self, fields: ResponseFields, options: Options) -> None:
        joins_conversation = fields.conversation == "auto"
        if joins_conversation and self.speaker:
            message = "The conversation already has a response in progress. Cancel it, or wait."
            raise Failure(Kind.CONFLICT, message, code="conversation_already_has_active_response")
        if len(self.running) == MAX_RESPONSES_PER_SESSION:
            message = f"A session is limited to {MAX_RESPONSES_PER_SESSION} responses at a time."
            raise Failure(Kind.OVERLOADED, message, code="too_many_responses")
        if joins_conversation:
            self._history.make_room(may_truncate=options.may_truncate)
            self._hold()  # a session whose last reply did not fit must not grow on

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

    def _start(
        self, fields: ResponseFields, options: Options, items: list[Item], num_bytes: int = 0
    ) -> Response:
        request = ResponseRequest(
            options=options,
            models=self._settings.models,
            items=items,
            has_own_input=fields.input is not None,
            joins_conversation=fields.conversation == "auto",
            metadata=fields.metadata,
            num_bytes=num_bytes + self._settings.num_bytes,
        )
        return Response(self._router, self._socket, self._history, request, self._headers)

    def _confirm(self, response: Response) -> None:
        self.running.append(response)
        response.confirm()
        response.task.add_done_callback(lambda _: self._forget(response))

    def _forget(self, response: Response) -> None:
        self.running.remove(response)
        self._on_end(response)
        if self._is_answer_due and not self.speaker:
            self._is_answer_due = False
            self.answer()
