"""`Speech/Listen`: audio in as it is recorded, and turns and their transcripts out."""

import asyncio
from collections import deque
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Annotated, Literal

import grpc
import msgspec

from tokenwire_common.rpc_server import RpcContext
from tokenwire_protos.v1 import speech_pb2 as pb
from tokenwire_router.api.structs import WaitMs, to_struct
from tokenwire_router.audio.formats import FORMATS
from tokenwire_router.context import RequestContext
from tokenwire_router.core.listening import ListeningSetup, TurnSink
from tokenwire_router.core.router import Router
from tokenwire_router.core.utterance import Transcriber, Utterance
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.listening.transcript import TranscriptionOptions
from tokenwire_router.listening.turns import TurnRules
from tokenwire_router.runtime.limits import IDLE_TIMEOUT_S, STALLED_AUDIO_S, UNREAD_TIMEOUT_S

if TYPE_CHECKING:
    from tokenwire_router.core.live_audio import LiveAudio


class _Options(msgspec.Struct):
    """The fields of `ListenOptions` and `TurnDetection` that have bounds or defaults."""

    format: Literal["pcm", "ulaw", "alaw"] = "pcm"
    sample_rate: Literal[8000, 16000, 22050, 24000, 32000, 44100, 48000] | None = None
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = TurnRules.threshold
    prefix_padding_ms: WaitMs = TurnRules.prefix_padding_ms
    silence_duration_ms: WaitMs = TurnRules.silence_duration_ms
    unfinished_silence_ms: WaitMs = 0


class ListenCall(TurnSink):
    """Carries one call. It reads on only once its client has been sent all that there is."""

    def __init__(self, router: Router, context: RequestContext, rpc: RpcContext) -> None:
        self._router = router
        self._context = context
        self._rpc = rpc
        self._unsent: asyncio.Queue[pb.ListenResponse | Failure] = asyncio.Queue()
        self._untranscribed: deque[pb.Turn] = deque()
        self._num_turns = 0
        self._num_option_bytes = context.num_bytes_held
        self._num_request_bytes = self._num_audio_bytes = 0
        self._reading: asyncio.Timeout | None = None  # the deadline of the read under way

    async def run(self, options: pb.ListenOptions) -> None:
        setup = self._read_setup(options)
        from tokenwire_router.core.live_audio import LiveAudio

        with (
            self._router.admit_session(self._context.tenant),
            closing(LiveAudio(self, setup)) as audio,
        ):
            await self._rpc.send_initial_metadata((("x-request-id", self._context.id),))
            async with asyncio.TaskGroup() as tasks:
                writing = tasks.create_task(self._keep_writing())
                watching = tasks.create_task(self._hurry_at_drain(audio))
                is_whole = await self._read_audio(audio)
                watching.cancel()
                if audio.is_in_turn or not setup.rules:
                    await _flush(audio)
                if audio.pending:
                    await asyncio.wait(audio.pending)
                await self._unsent.join()
                writing.cancel()
        if not is_whole:
            message = "The router is shutting down. Call again, with the audio after the last turn."
            raise Failure(Kind.UNAVAILABLE, message, code="shutting_down")

    def hold(self, num_bytes: int) -> None:
        num_other_bytes = self._num_option_bytes + self._num_request_bytes
        self._router.budget.keep(self._context, num_bytes + num_other_bytes)
        self._num_audio_bytes = num_bytes

    async def start_turn(self, start_ms: int) -> None:
        turn = pb.Turn(index=self._num_turns, start_s=start_ms / 1000)
        self._unsent.put_nowait(pb.ListenResponse(started=turn))

    def end_turn(
        self, utterance: Utterance, start_ms: int, end_ms: int, *, is_detected: bool
    ) -> None:
        turn = pb.Turn(index=self._num_turns, start_s=start_ms / 1000, end_s=end_ms / 1000)
        self._num_turns += 1
        self._untranscribed.append(turn)
        self._unsent.put_nowait(pb.ListenResponse(stopped=turn))

    def report(self, utterance: Utterance) -> None:
        turn = self._untranscribed.popleft()
        turn.text, turn.language = utterance.text, utterance.language or ""
        self._unsent.put_nowait(utterance.failure or pb.ListenResponse(transcribed=turn))

    async def _read_audio(self, audio: "LiveAudio") -> bool:
        """Returns true at the stream's end, and false between two turns if the router drains."""
        while not self._router.is_draining or audio.is_in_turn:
            try:
                async with asyncio.timeout_at(self._deadline(audio)) as self._reading:
                    request = await self._rpc.read()
            except TimeoutError:
                if self._router.is_draining:
                    break
                message = f"The call had no audio for {IDLE_TIMEOUT_S} s."
                raise Failure(Kind.TOO_SLOW, message) from None
            finally:
                self._reading = None
            if request is grpc.aio.EOF:
                return True
            kind, data = request.WhichOneof("kind"), request.audio
            del request
            match kind:
                case "audio":
                    await self._append(audio, data)
                case "flush":
                    await _flush(audio)
                case _:
                    raise bad_request("After the options, each message must be audio or a flush.")
            del data  # or an idle call would keep it
            await self._unsent.join()
        return False

    def _deadline(self, audio: "LiveAudio") -> float:
        """When to stop waiting for a message. A drain waits only for someone who is speaking."""
        now = asyncio.get_running_loop().time()
        if not self._router.is_draining:
            return now + IDLE_TIMEOUT_S
        return now + STALLED_AUDIO_S if audio.is_in_turn else now

    async def _hurry_at_drain(self, audio: "LiveAudio") -> None:
        await self._router.draining.wait()
        if self._reading and not self._reading.expired():
            self._reading.reschedule(self._deadline(audio))

    async def _append(self, audio: "LiveAudio", data: bytes) -> None:
        self._num_request_bytes = len(data)
        self.hold(self._num_audio_bytes)
        await audio.append(data)
        self._num_request_bytes = 0
        self.hold(self._num_audio_bytes)

    async def _keep_writing(self) -> None:
        while not isinstance(response := await self._unsent.get(), Failure):
            try:
                async with asyncio.timeout(UNREAD_TIMEOUT_S):
                    await self._rpc.write(response)
            except TimeoutError:
                message = f"The client read nothing for {UNREAD_TIMEOUT_S} s."
                raise Failure(Kind.TOO_SLOW, message, code="slow_client") from None
            self._unsent.task_done()
        raise response

    def _read_setup(self, given: pb.ListenOptions) -> ListeningSetup:
        fields = [*given.ListFields(), *given.turn_detection.ListFields()]
        options = to_struct({field.name: value for field, value in fields}, _Options)
        rules = TurnRules(
            threshold=options.threshold,
            prefix_padding_ms=options.prefix_padding_ms,
            silence_duration_ms=options.silence_duration_ms,
            unfinished_silence_ms=options.unfinished_silence_ms,
        )
        how = TranscriptionOptions(tuple(given.languages), given.prompt, tuple(given.keywords))
        transcriber = Transcriber(
            self._router.catalog, lambda: nullcontext(self._context), given.model or None, how
        )
        audio_format = FORMATS[options.format]
        rate = options.sample_rate or audio_format.default_rate
        detection = None if given.turn_detection.disabled else rules
        return ListeningSetup(audio_format.codec, rate, detection, transcriber).checked()


async def _flush(audio: "LiveAudio") -> None:
    if audio.buffered_ms:
        await audio.commit()
