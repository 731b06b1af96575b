"""One response of a session: a request to the core, from `response.created` to `response.done`."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.items import new_id
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.held import HeldSpeech, HeldWriter, Hold
from tokenwire_router.api.realtime.history import History, without_older_half
from tokenwire_router.api.realtime.items import Item, to_builder, wait_for_transcripts
from tokenwire_router.api.realtime.models import SessionModels
from tokenwire_router.api.realtime.options import Options
from tokenwire_router.api.realtime.output import AudioDeltas, ItemWriter
from tokenwire_router.api.serving import serving
from tokenwire_router.context import RequestContext
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.core.requests import SpeechRequest, TextRequest
from tokenwire_router.core.router import Router
from tokenwire_router.core.speech import admit_speech
from tokenwire_router.core.spoken import speak_reply
from tokenwire_router.core.text import TextReply, plan_reply
from tokenwire_router.core.version import Task
from tokenwire_router.core.writer import Finish, Usage
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.offload import offload
from tokenwire_router.speech.text_feed import TextFeed
from tokenwire_router.typedefs import Json

# How the Agents SDK and Open WebUI ask for speech. A text model would answer or change the text.
_READ_ALOUD = re.compile(
    r"\s*(read the user text aloud verbatim|you are a text-to-speech renderer)", re.IGNORECASE
)
_TOKENS_KEPT_FOR_A_REPLY = 1024


@dataclass(slots=True, kw_only=True)
class ResponseRequest:
    """What one `response.create` asks for."""

    options: Options
    models: SessionModels
    items: Sequence[Item]
    has_own_input: bool  # else the items are the conversation's
    joins_conversation: bool
    metadata: Json | None
    num_bytes: int  # of all but the conversation


class Response:
    """One running response, which answers the conversation or reads it aloud.

    It starts at once, but is held until it is confirmed. While it is held it takes only free places
    at the workers and deletes no item: where it would have to, it waits.
    """

    def __init__(
        self,
        router: Router,
        socket: EventSocket,
        history: History,
        request: ResponseRequest,
        headers: Mapping[str, str],
    ) -> None:
        self.id = new_id("resp")
        self.request = request
        self._router = router
        self._socket = socket
        self._history = history
        self._options = options = request.options
        joined = history if request.joins_conversation else None
        before = history.items if request.has_own_input else request.items
        self._writer = ItemWriter(socket, self.id, options, joined, before[-1] if before else None)
        self.audio = AudioDeltas(socket, self._writer, options.audio.output.format.bytes_per_second)
        self._hold = Hold()
        self._held_writer = HeldWriter(self._hold, self._writer)
        self._held_audio = HeldSpeech(self._hold, self.audio)
        self._usage: Json | None = None
        self._failure: Failure | None = None
        self._cancel_reason = "client_cancelled"
        self.task = asyncio.create_task(self._run({**headers, "x-request-id": self.id}))

    def confirm(self) -> None:
        """Shows the response to the client, which will be told how it ends."""
        self._socket.send("response.created", response=self._to_json("in_progress"))
        self.task.add_done_callback(self._close)
        # Not at once, since a transcript that is ready is sent first.
        asyncio.get_running_loop().call_soon(self._hold.release)

    async def cancel(self, reason: str) -> None:
        self._cancel_reason = reason
        self._hold.stop()
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self, headers: Mapping[str, str]) -> None:
        model = self._options.model
        try:
            with serving(self._router, "realtime:response", headers) as context:
                self._router.budget.hold(context, self.request.num_bytes)
                await self._hear_user()
                versions = self._router.catalog.versions
                if any(v.task is Task.SPEAK and model in v.names for v in versions):
                    await self._read_aloud(context, model)
                elif self.request.has_own_input and _READ_ALOUD.match(self._options.instructions):
                    await self._read_aloud(context, None)
                else:
                    await self._answer(context)
                await self._hold.wait()
        except Failure as failure:
            self._failure = failure

    async def _hear_user(self) -> None:
        """Waits for the transcripts, and fails if some of the user's words were lost."""
        if lost := await wait_for_transcripts(self.request.items):
            await self._hold.wait()
            for item in lost:
                item.is_failure_known = True
            cause = lost[-1].failure
            assert cause
            message = f"The user's speech could not be transcribed. {cause}"
            raise Failure(cause.kind, message, code=cause.code)

    async def _read_aloud(self, context: RequestContext, model: str | None) -> None:
        """Reads the user's messages since the assistant last spoke."""
        unread = takewhile(lambda item: item.role != "assistant", reversed(self.request.items))
        text = "\n".join(reversed([item.text for item in unread if item.role == "user"]))
        if not text.strip():
            raise bad_request("There is no new user message to read aloud.", "input")
        if not self._options.is_spoken:
            raise bad_request("Reading aloud needs audio output.", "output_modalities")
        feed = TextFeed.of(text)
        await self._hold.wait()
        async with admit_speech(self._router, context, self._speech(model)) as speech:
            self._writer.write([text], 0)
            await speech.speak(feed, self.audio)
        self._writer.finish(Finish("stop"))
        self._usage = _usage_json(Usage(speech.input_tokens, 0, 0, 0), speech.output_tokens)

    async def _answer(self, context: RequestContext) -> None:
        options, writer = self._options, self._held_writer
        reply, kept = await self._plan_what_fits(context)
        if not self._hold.is_released and (kept != self.request.items or not self._has_places()):
            await self._hold.wait()
        with reply:
            if self.request.joins_conversation:
                self._history.delete({*self.request.items} - {*kept})
            if not options.is_spoken:
                self._usage = _usage_json(await reply.run([writer]), 0)
                return
            async with admit_speech(self._router, context, self._speech()) as narration:
                usage = await speak_reply(reply, narration, writer, self._held_audio)
            self._usage = _usage_json(usage, narration.output_tokens)

    def _has_places(self) -> bool:
        """Whether each model that the answer needs has a free place."""
        wanted = [(self.request.models.resolve(self._options.model, Task.GENERATE), Task.GENERATE)]
        if self._options.is_spoken:
            wanted.append((self._speech().model or "", Task.SPEAK))
        return all(self._router.catalog.find(*model).pool.has_free_place for model in wanted)

    def _speech(self, model: str | None = None) -> SpeechRequest:
        output = self._options.audio.output
        model = self.request.models.resolve(output.model or model, Task.SPEAK, output.voice_name)
        return SpeechRequest(model, output, output.format.audio_format)

    async def _plan_what_fits(self, context: RequestContext) -> tuple[TextReply, Sequence[Item]]:
        """Plans without the oldest turns until a reply has room. Also returns the items it kept."""
        options, items = self._options, self.request.items
        model_name = self.request.models.resolve(options.model, Task.GENERATE)
        may_truncate = options.may_truncate and not self.request.has_own_input
        while True:
            fewer = without_older_half(items) if may_truncate else None
            num_bytes = self.request.num_bytes + sum(item.num_bytes for item in items)
            builder = to_builder(options.instructions, items)
            asked = await offload(
                num_bytes, partial(self._ask, model_name, builder, num_bytes), context.tenant
            )
            try:
                reply = await plan_reply(self._router, context, asked)
            except Failure as failure:
                if not (fewer and failure.kind is Kind.PROMPT_TOO_LONG):
                    raise
            else:
                length = reply.model.context_length
                room = min(options.max_tokens or _TOKENS_KEPT_FOR_A_REPLY, length // 4)
                if not fewer or reply.prompt_tokens + room <= length:
                    return reply, items
            items = fewer

    def _ask(self, model_name: str, builder: ConversationBuilder, num_bytes: int) -> TextRequest:
        options = self._options
        return TextRequest(
            model=model_name,
            prompt=options.conversation(builder),
            num_bytes=num_bytes,
            seed=options.seed,
            max_tokens=options.max_tokens,
            session_key=self._history.id,
            includes_reasoning=False,
            streams_calls=True,
        )

    def _close(self, task: asyncio.Task[None]) -> None:
        ending, details = self._writer.ending, {}
        if self._failure:
            status, details = "failed", error_json(self._failure)
        elif not ending:
            status, details = "cancelled", {"reason": self._cancel_reason}
        elif ending.reason == "length":
            status, details = "incomplete", {"reason": "max_output_tokens"}
        else:
            status = "completed"
        self._writer.close()
        self._socket.send("response.done", response=self._to_json(status, details))

    def _to_json(self, status: str, details: Json | None = None) -> Json:
        options, audio = self._options, self._options.audio.output
        audio_format = {"type": audio.format.type, "rate": audio.format.audio_format.default_rate}
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": {"type": status, **details} if details else None,
            "output": [item.to_json() for item in self._writer.items],
            "conversation_id": self._history.id if self.request.joins_conversation else None,
            "output_modalities": options.output_modalities,
            "max_output_tokens": options.max_output_tokens,
            "audio": {"output": {"format": audio_format, "voice": audio.voice_name}},
            "metadata": self.request.metadata,
            "usage": None if status == "in_progress" else self._usage,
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
