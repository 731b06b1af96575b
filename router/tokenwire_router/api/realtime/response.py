"""One response of a session: a request to the core, from `response.created` to `response.done`."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.openai.messages import Message, for_template
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.history import History, without_older_half
from tokenwire_router.api.realtime.items import Item, new_id, to_messages
from tokenwire_router.api.realtime.models import is_speech_model, text_model_for
from tokenwire_router.api.realtime.options import Options
from tokenwire_router.api.realtime.output import AudioDeltas, Output
from tokenwire_router.api.serving import serving
from tokenwire_router.context import RequestContext
from tokenwire_router.core.events import Finish, Usage
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.router import Router
from tokenwire_router.core.speech import admit_speech
from tokenwire_router.core.spoken import speak_reply
from tokenwire_router.core.text import TextReply, admit_text
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.offload import offload
from tokenwire_router.speech.text_feed import TextFeed
from tokenwire_router.typedefs import Json

# How the Agents SDK asks for speech. A text model would answer the sentence, or change it.
_READ_ALOUD = re.compile(r"\s*read the user text aloud verbatim", re.IGNORECASE)
_TOKENS_KEPT_FOR_A_REPLY = 1024


@dataclass(slots=True, kw_only=True)
class Order:
    """What one `response.create` asks for."""

    options: Options
    items: Sequence[Item]
    has_own_input: bool  # else the items are the conversation's
    joins_conversation: bool
    metadata: Json | None
    num_bytes: int  # of all but the conversation


class Response:
    def __init__(self, router: Router, socket: EventSocket, history: History, order: Order) -> None:
        self.id = new_id("resp")
        self.order = order
        self._router = router
        self._socket = socket
        self._history = history
        self._options = options = order.options
        joined = history if order.joins_conversation else None
        self._output = Output(socket, self.id, options, joined)
        self._audio = AudioDeltas(
            socket, self._output, options.audio.output.format.bytes_per_second
        )
        self._usage: Json | None = None
        self._failure: Failure | None = None

    def start(self, headers: Mapping[str, str]) -> asyncio.Task[None]:
        """Cancelling the task cancels the response. However it ends, the client is told."""
        self._socket.send("response.created", response=self._to_json("in_progress"))
        self.task = asyncio.create_task(self._run({**headers, "x-request-id": self.id}))
        self.task.add_done_callback(self._close)
        return self.task

    async def _run(self, headers: Mapping[str, str]) -> None:
        model = self._options.model
        try:
            with serving(self._router, "realtime:response", headers) as context:
                self._router.budget.hold(context, self.order.num_bytes)
                if is_speech_model(self._router.catalog, model):
                    await self._read_aloud(context, model)
                elif self.order.has_own_input and _READ_ALOUD.match(self._options.instructions):
                    await self._read_aloud(context, None)
                else:
                    await self._answer(context)
        except Failure as failure:
            self._failure = failure

    async def _read_aloud(self, context: RequestContext, model: str | None) -> None:
        """Reads the user's messages since the assistant last spoke."""
        unread = takewhile(lambda item: item.role != "assistant", reversed(self.order.items))
        text = "\n".join(reversed([item.text for item in unread if item.role == "user"]))
        if not text.strip():
            raise bad_request("There is no new user message to read aloud.", "input")
        if not self._options.is_spoken:
            raise bad_request("Reading aloud needs audio output.", "output_modalities")
        feed = TextFeed.of(text)
        async with admit_speech(
            self._router.catalog, context, self._options.speech(model)
        ) as speech:
            self._output.feed([text], 0)
            await speech.speak(feed, self._audio)
        self._output.finish(Finish("stop"))
        self._usage = _usage_json(Usage(speech.input_tokens, 0, 0, 0), speech.output_tokens)

    async def _answer(self, context: RequestContext) -> None:
        async with self._admit_what_fits(context) as reply:
            if not self._options.is_spoken:
                self._usage = _usage_json(await reply.run([self._output]), 0)
                return
            async with admit_speech(
                self._router.catalog, context, self._options.speech()
            ) as speech:
                usage = await speak_reply(reply, speech, self._output, self._audio)
            self._usage = _usage_json(usage, speech.output_tokens)

    @asynccontextmanager
    async def _admit_what_fits(self, context: RequestContext) -> AsyncIterator[TextReply]:
        """Leaves out the oldest turns until the model's context has room for a reply."""
        catalog, order = self._router.catalog, self.order
        model = text_model_for(catalog, self._options.model)
        context_length = catalog.find_text(model).model.context_length
        room = min(self._options.max_tokens or _TOKENS_KEPT_FOR_A_REPLY, context_length // 4)
        may_forget = self._options.may_forget and not order.has_own_input
        items = order.items
        while True:
            fewer = without_older_half(items) if may_forget else None
            num_bytes = order.num_bytes + sum(item.num_bytes for item in items)
            messages = to_messages(self._options.instructions, items)
            request = await offload(num_bytes, partial(self._request, model, messages, num_bytes))
            async with AsyncExitStack() as admission:
                try:
                    reply = await admission.enter_async_context(
                        admit_text(catalog, context, request)
                    )
                except Failure as failure:
                    if not (fewer and failure.kind is Kind.PROMPT_TOO_LONG):
                        raise
                else:
                    if not fewer or reply.prompt_tokens + room <= context_length:
                        if order.joins_conversation:
                            self._history.delete({*order.items} - {*items})
                        yield reply
                        return
            items = fewer

    def _request(self, model: str, messages: list[Message], num_bytes: int) -> TextRequest:
        options = self._options
        return TextRequest(
            model=model,
            prompt=options.chat(for_template(messages)),
            num_bytes=num_bytes,
            seed=options.seed,
            max_tokens=options.max_tokens,
            session_key=self._history.id,
            includes_reasoning=False,
            streams_calls=True,
        )

    def _close(self, task: asyncio.Task[None]) -> None:
        ending, details = self._output.ending, {}
        if self._failure:
            status, details = "failed", error_json(self._failure)
        elif not ending:
            status, details = "cancelled", {"reason": "client_cancelled"}
        elif ending.reason == "length":
            status, details = "incomplete", {"reason": "max_output_tokens"}
        else:
            status = "completed"
        self._output.close()
        self._socket.send("response.done", response=self._to_json(status, details))

    def _to_json(self, status: str, details: Json | None = None) -> Json:
        options, audio = self._options, self._options.audio.output
        audio_format = {"type": audio.format.type, "rate": audio.format.audio_format.default_rate}
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": {"type": status, **details} if details else None,
            "output": [item.to_json() for item in self._output.items],
            "conversation_id": self._history.id if self.order.joins_conversation else None,
            "output_modalities": options.output_modalities,
            "max_output_tokens": options.max_output_tokens,
            "audio": {"output": {"format": audio_format, "voice": audio.voice_name}},
            "metadata": self.order.metadata,
            "usage": self._usage,
        }


def _usage_json(text: Usage, audio_tokens: int) -> Json:
    output_tokens = text.completion_tokens + audio_tokens
    return {
        "total_tokens": text.prompt_tokens + output_tokens,
        "input_tokens": text.prompt_tokens,
        "output_tokens": output_tokens,
        "input_token_details": {
            "text_tokens": text.prompt_tokens,
            "audio_tokens": 0,
            "cached_tokens": text.cached_tokens,
        },
        "output_token_details": {
            "text_tokens": text.completion_tokens,
            "audio_tokens": audio_tokens,
        },
    }
