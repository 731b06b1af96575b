"""`tokenwire.v1.Speech`: the service, and `Speak`, which says a text as it is written."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from tokenwire_common.rpc_server import RpcContext
from tokenwire_protos.v1 import speech_pb2 as pb
from tokenwire_router.api.grpc.calls import serving_call
from tokenwire_router.api.grpc.listening import ListenCall
from tokenwire_router.api.structs import to_struct
from tokenwire_router.context import RequestContext
from tokenwire_router.core.requests import SpeechRequest
from tokenwire_router.core.router import Router
from tokenwire_router.core.speech import admit_speech
from tokenwire_router.core.voices import list_voices
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.runtime.limits import IDLE_TIMEOUT_S, REQUEST_TIMEOUT_S
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.text_feed import TextFeed

_MAX_AUDIO_BYTES = 1 << 20  # in one message, of which clients take 4 MiB
_OPTION_COPIES = 5  # the message, and its strings at up to four bytes a character


class SpeechService:
    """Implements the RPCs of `speech.proto`."""

    def __init__(self, router: Router) -> None:
        self._router = router

    async def Speak(self, requests: object, rpc: RpcContext) -> None:
        async with serving_call(self._router, "Speak", rpc) as context:
            request = _to_speech_request(await self._read_options(context, rpc))
            async with admit_speech(self._router, context, request) as narration:
                await rpc.send_initial_metadata((("x-request-id", context.id),))
                await rpc.write(pb.SpeakResponse(info=_audio_info(request)))
                await _SpeakCall(rpc).run(narration.speak)
            usage = pb.SpeechUsage(
                input_tokens=narration.input_tokens, output_tokens=narration.output_tokens
            )
            await rpc.write(pb.SpeakResponse(usage=usage))

    async def Listen(self, requests: object, rpc: RpcContext) -> None:
        async with serving_call(self._router, "Listen", rpc) as context:
            options = await self._read_options(context, rpc)
            await ListenCall(self._router, context, rpc).run(options)

    async def ListVoices(self, request: object, rpc: RpcContext) -> pb.ListVoicesResponse:
        async with serving_call(self._router, "ListVoices", rpc) as context:
            voices = [
                pb.Voice(name=v.name, created_at=v.created_at, error=v.error or "", models=v.models)
                for v in await list_voices(self._router, context.tenant)
            ]
            return pb.ListVoicesResponse(voices=voices)

    async def _read_options(self, context: RequestContext, rpc: RpcContext) -> Any:
        """Reads the options that a call must begin with. They hold the budget until it ends."""
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                first = await rpc.read()
        except TimeoutError:
            message = f"The options did not arrive within the limit of {REQUEST_TIMEOUT_S} s."
            raise Failure(Kind.TOO_SLOW, message) from None
        if first is grpc.aio.EOF or not first.HasField("options"):
            raise bad_request("The first message must hold the options.")
        self._router.budget.keep(context, _OPTION_COPIES * first.options.ByteSize())
        return copy.deepcopy(first.options)  # or they would keep all of their message


class _SpeakCall(SpeechSink):
    """Carries an admitted `Speak` call: text to the narration, and its events to the client.

    It ends a call in which neither side sends anything for `IDLE_TIMEOUT_S`.
    """

    def __init__(self, rpc: RpcContext) -> None:
        self._rpc = rpc
        self._unsent: asyncio.Queue[pb.SpeakResponse] = asyncio.Queue()
        self._idle = asyncio.timeout(IDLE_TIMEOUT_S)

    async def run(self, speak: Callable[[TextFeed, SpeechSink], Awaitable[None]]) -> None:
        text = TextFeed()
        try:
            async with self._idle, asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read_text(text))
                writing = tasks.create_task(self._keep_writing())
                await speak(text, self)
                await self._unsent.join()
                writing.cancel()
        except TimeoutError:
            message = f"The call had no text and no audio for {IDLE_TIMEOUT_S} s."
            raise Failure(Kind.TOO_SLOW, message) from None

    def start(self, header: bytes) -> None:
        self._header = header  # held, because clients take the first bytes for the first sound

    async def write_audio(self, data: bytes) -> None:
        data, self._header = self._header + data, b""
        for start in range(0, len(data), _MAX_AUDIO_BYTES):
            self._unsent.put_nowait(pb.SpeakResponse(audio=data[start : start + _MAX_AUDIO_BYTES]))
        await self._unsent.join()

    def end_segment(self, segment: SpokenSegment) -> None:
        self._unsent.put_nowait(pb.SpeakResponse(segment=pb.SpokenSegment(**segment._asdict())))

    async def _read_text(self, text: TextFeed) -> None:
        while (request := await self._rpc.read()) is not grpc.aio.EOF:
            self._note_activity()
            match request.WhichOneof("kind"):
                case "text":
                    text.write(request.text)
                case "flush":
                    text.flush()
                case _:
                    raise bad_request("After the options, each message must be text or a flush.")
            del request  # or an idle call would keep it
        text.close()

    async def _keep_writing(self) -> None:
        while True:
            await self._rpc.write(await self._unsent.get())
            self._unsent.task_done()
            self._note_activity()

    def _note_activity(self) -> None:
        if not self._idle.expired():
            self._idle.reschedule(asyncio.get_running_loop().time() + IDLE_TIMEOUT_S)


def _to_speech_request(given: pb.SpeakOptions) -> SpeechRequest:
    fields = {field.name: value for field, value in given.ListFields()}
    options = to_struct({"voice": "alloy"} | fields, SpeechOptions)
    audio_format = options.find_format(given.format or "pcm", "format")
    return SpeechRequest(given.model or None, options, audio_format)


def _audio_info(request: SpeechRequest) -> pb.AudioInfo:
    sample_rate = request.options.sample_rate or request.audio_format.default_rate
    return pb.AudioInfo(content_type=request.audio_format.content_type, sample_rate=sample_rate)
