"""A session's input audio buffer: the client's events for it, and OpenAI's events of its turns."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.items import new_id
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.history import History
from tokenwire_router.api.realtime.input_options import ServerVad, TranscriptionSettings
from tokenwire_router.api.realtime.items import UserSpeech
from tokenwire_router.api.realtime.options import Options
from tokenwire_router.api.realtime.responder import Responder
from tokenwire_router.context import RequestContext
from tokenwire_router.core.catalog import Catalog
from tokenwire_router.core.listening import ListeningSetup, TurnSink
from tokenwire_router.core.utterance import Transcriber, Utterance
from tokenwire_router.core.version import Task
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.typedefs import Json

if TYPE_CHECKING:
    from tokenwire_router.core.live_audio import LiveAudio

_MIN_COMMIT_MS = 100
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Microphone(TurnSink):
    """Makes items of what the user says, and has them answered. It opens with the first audio.

    `hold` holds the budget for all that the session keeps, this one's `num_bytes` included.
    """

    def __init__(
        self,
        catalog: Catalog,
        serving: Callable[[], AbstractContextManager[RequestContext]],
        socket: EventSocket,
        history: History,
        responder: Responder,
        options: Options,
        hold: Callable[[int], None],
    ) -> None:
        self._catalog = catalog
        self._serving = serving
        self._socket = socket
        self._history = history
        self._responder = responder
        self._options = options
        self._hold = hold
        self._audio: LiveAudio | None = None
        self._is_refusing = False
        self._item_id: str | None = None  # of the turn whose start the client was told of
        self._draft: UserSpeech | None = None
        self._unreported: dict[Utterance, UserSpeech] = {}
        self._idle_since_ms = 0

    @property
    def num_bytes(self) -> int:
        return self._audio.num_bytes if self._audio else 0

    @property
    def is_in_turn(self) -> bool:
        return self._item_id is not None

    @property
    def pending(self) -> list[asyncio.Task[None]]:
        return self._audio.pending if self._audio else []

    def configure(self, options: Options) -> None:
        """Takes new settings, or refuses them. Until the first audio, any model's name will do."""
        if self._audio:
            self._audio.configure(self._setup(options))
        self._options, self._is_refusing = options, False

    async def append(self, data: bytes) -> None:
        try:
            await self._open().append(data)
            self._is_refusing = False
        except Failure:
            was_refusing, self._is_refusing = self._is_refusing, True
            if not was_refusing:  # a microphone sends dozens of these a second
                raise

    async def commit(self) -> None:
        audio = self._open()
        if audio.buffered_ms < _MIN_COMMIT_MS:
            message = (
                f"The buffer has {audio.buffered_ms} ms of audio, and a commit needs at least "
                f"{_MIN_COMMIT_MS} ms."
            )
            raise Failure(Kind.INVALID, message, code="input_audio_buffer_commit_empty")
        await audio.commit()

    def clear(self) -> None:
        if self._audio:
            self._audio.clear()
        self._item_id, self._is_refusing = None, False
        self._socket.send("input_audio_buffer.cleared")

    async def add_recording(
        self, item_id: str | None, data: bytes, previous_id: str | None
    ) -> None:
        """Adds an item of a recording that came whole, and not through the buffer."""
        utterance = await self._open().add_recording(data)
        item = UserSpeech(item_id or new_id("item"), utterance)
        try:
            self._history.add(item, previous_id, may_truncate=self._options.may_truncate)
        except Failure:
            utterance.cancel()
            raise
        self._unreported[utterance] = item

    def drop_draft(self) -> None:
        if self._audio:
            self._audio.drop_draft()

    def idle_after(self, seconds: float) -> None:
        """Has the idle timeout count from when a reply that still plays that long has ended."""
        if self._audio:
            self._idle_since_ms = self._audio.position_ms + round(seconds * 1000)

    def close(self) -> None:
        if self._audio:
            self._audio.close()

    def hold(self, num_bytes: int) -> None:
        self._hold(num_bytes - self.num_bytes)

    async def start_turn(self, start_ms: int) -> None:
        self._item_id = new_id("item")
        self._send("speech_started", item_id=self._item_id, audio_start_ms=start_ms)
        detection = self._options.audio.input.turn_detection
        await self._responder.hear_speech(
            interrupts=bool(detection and detection.interrupt_response)
        )

    def pause_turn(self, draft: Utterance) -> None:
        if self._item_id and self._options.answers_turns:
            self._draft = UserSpeech(self._item_id, draft)
            self._responder.prepare(self._draft)

    def resume_turn(self) -> None:
        self._draft = None
        self._responder.abandon()

    def end_turn(
        self, utterance: Utterance, start_ms: int, end_ms: int, *, is_detected: bool
    ) -> None:
        if self._item_id:
            self._send("speech_stopped", item_id=self._item_id, audio_end_ms=end_ms)
        item = self._draft or UserSpeech(self._item_id or new_id("item"), utterance)
        self._draft, self._item_id, self._idle_since_ms = None, None, end_ms
        self._commit(item, is_answered=is_detected)

    def report(self, utterance: Utterance) -> None:
        if not (item := self._unreported.pop(utterance, None)):
            return
        item.settle()
        if not self._options.reports_transcripts:
            return
        item.is_failure_known = True
        address = {"item_id": item.id, "content_index": 0}
        if utterance.failure:
            self._socket.send(
                f"{_TRANSCRIPTION}.failed", **address, **error_json(utterance.failure)
            )
            return
        scores = _logprobs_json(utterance) if self._options.include else {}
        if utterance.text:
            self._socket.send(f"{_TRANSCRIPTION}.delta", **address, delta=utterance.text, **scores)
        self._socket.send(
            f"{_TRANSCRIPTION}.completed",
            **address,
            transcript=utterance.text,
            languages=[{"code": utterance.language}] if utterance.language else [],
            usage={"type": "duration", "seconds": round(utterance.duration_s, 3)},
            **scores,
        )

    async def pass_silence(self, position_ms: int) -> None:
        detection, start_ms = self._options.audio.input.turn_detection, self._idle_since_ms
        timeout_ms = detection.idle_timeout_ms if isinstance(detection, ServerVad) else None
        if timeout_ms and position_ms - start_ms >= timeout_ms and not self._responder.speaker:
            item = UserSpeech(new_id("item"), await self._open().add_recording(b""))
            self._idle_since_ms = position_ms
            self._send(
                "timeout_triggered",
                item_id=item.id,
                audio_start_ms=start_ms,
                audio_end_ms=position_ms,
            )
            self._commit(item, is_answered=True)

    def _commit(self, item: UserSpeech, *, is_answered: bool) -> None:
        history = self._history
        try:
            history.find_surplus(item.num_bytes, self._options.may_truncate)
        except Failure as failure:
            self._responder.abandon()
            self._socket.send_error(failure)
            return
        previous_id = history.items[-1].id if history.items else None
        self._send("committed", item_id=item.id, previous_item_id=previous_id)
        history.add(item, None, may_truncate=self._options.may_truncate)
        assert item.utterance
        self._unreported[item.utterance] = item
        if is_answered and self._options.answers_turns:
            self._responder.answer()

    def _open(self) -> "LiveAudio":
        if not self._audio:
            setup = self._setup(self._options)
            from tokenwire_router.core.live_audio import LiveAudio

            self._audio = LiveAudio(self, setup)
        return self._audio

    def _setup(self, options: Options) -> ListeningSetup:
        if not any(version.task is Task.TRANSCRIBE for version in self._catalog.versions):
            message = (
                "This router has no transcription model, such as openai/whisper-tiny, so audio is "
                "dropped. Serve one, or send the user's words as text."
            )
            raise Failure(Kind.INVALID, message, param="audio", code="unsupported_audio_input")
        given = options.audio.input
        asked, audio_format = (
            given.transcription or TranscriptionSettings(),
            given.format.audio_format,
        )
        how = asked.to_options(has_logprobs=bool(options.include))
        transcriber = Transcriber(self._catalog, self._serving, asked.model or None, how)
        rules = given.turn_detection.rules if given.turn_detection else None
        return ListeningSetup(
            audio_format.codec, audio_format.default_rate, rules, transcriber
        ).checked()

    def _send(self, step: str, /, **fields: object) -> None:
        self._socket.send(f"input_audio_buffer.{step}", **fields)


def _logprobs_json(utterance: Utterance) -> Json:
    logprobs = utterance.logprobs
    return {
        "logprobs": [{"token": t.token, "bytes": t.bytes, "logprob": t.logprob} for t in logprobs]
    }
