"""The route `POST /v1/audio/speech`, which gives a stream of audio, events or a whole file."""

import asyncio
import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import nullcontext
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Any, Literal

from aiohttp import web

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.body import read_json
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.stream import ClientStream
from tokenwire_router.audio.formats import AudioFormat
from tokenwire_router.context import RequestContext
from tokenwire_router.core.requests import SpeechRequest
from tokenwire_router.core.speech import admit_speech
from tokenwire_router.errors import Failure, bad_request, unsupported
from tokenwire_router.runtime.limits import MAX_SPEECH_CHARS, MAX_UNREAD_BYTES
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.text_feed import TextFeed

if TYPE_CHECKING:
    from tokenwire_router.speech.narration import Narration

log = logging.getLogger(__name__)

_FILE_CHUNK_BYTES = 1 << 18
_EVENT_CHUNK_BYTES = 1 << 15  # some clients read no line of over 64 KiB


class CreateSpeechRequest(SpeechOptions, kw_only=True):
    """The body of a speech request."""

    model: str
    input: str
    response_format: str = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    stream: bool | None = None  # None: unless the format needs its length
    timestamps: bool = False
    ref_audio: Any = None  # other servers clone it, so to ignore it would give another voice

    def __post_init__(self) -> None:
        if len(self.input) > MAX_SPEECH_CHARS:
            message = f"input is longer than the limit of {MAX_SPEECH_CHARS:,} characters."
            raise bad_request(message, "input")
        if not self.input.strip():
            raise bad_request("input is empty.", "input")
        if self.timestamps and self.stream_format != "sse":
            raise bad_request('timestamps needs stream_format "sse".', "timestamps")
        if self.ref_audio:
            raise unsupported("ref_audio", "ref_audio, in place of a voice from /v1/audio/voices,")


async def create_speech(request: web.Request) -> web.StreamResponse:
    """Speaks the request's text. The audio is sent as it is made, or as a finished file."""
    fields = await read_json(request, CreateSpeechRequest)
    router, context = request.app[ROUTER], request[CONTEXT]
    speech = SpeechRequest(fields.model, fields, fields.find_format(fields.response_format))
    text = TextFeed.of(fields.input)

    is_sse = fields.stream_format == "sse"
    needs_length = speech.audio_format.needs_length
    speech.is_live = not needs_length if fields.stream is None else fields.stream
    is_whole = not speech.is_live and (needs_length or not is_sse)
    with SpooledTemporaryFile(MAX_UNREAD_BYTES) if is_whole else nullcontext() as speech.file:
        async with admit_speech(router, context, speech) as narration:
            if is_sse:
                events = _SseReply(request, speech.file, has_timestamps=fields.timestamps)
                return await events.send(context, narration, text)
            if not speech.file:
                body = _BinaryReply(request, speech.audio_format)
                return await body.send(context, narration, text)
            await narration.speak(text, SpeechSink())
        return await _send_file(request, speech.file, speech.audio_format)


class _StreamedReply(SpeechSink, ABC):
    """Writes speech to the client as it is made. A subclass encodes each event."""

    def __init__(self, stream: ClientStream) -> None:
        self._stream = stream

    @abstractmethod
    def encode_audio(self, data: bytes) -> bytes: ...

    @abstractmethod
    def encode_ending(self, narration: "Narration") -> bytes: ...

    @abstractmethod
    def encode_failure(self, failure: Failure) -> bytes: ...

    async def send(
        self, context: RequestContext, narration: "Narration", text: TextFeed
    ) -> web.StreamResponse:
        """Runs the narration into the response. A failure aborts the connection."""
        async with self._stream as stream:
            try:
                with context.raising_interruption():
                    await narration.speak(text, self)
            except Exception as error:
                self._write(self.encode_failure(context.fail(error)))
                await stream.abort()  # voice clients ignore error events, and keep what they got
            else:
                self._write(self.encode_ending(narration))
        return stream.response

    async def write_audio(self, data: bytes) -> None:
        self._write(self.encode_audio(data))
        await self._stream.wait_until_read()

    def report_failover(self) -> None:
        self._stream.report_failover()

    def _write(self, data: bytes) -> None:
        self._stream.write(data, time.monotonic())


class _BinaryReply(_StreamedReply):
    """Sends the audio file as the body, with the format's padding as the heartbeat."""

    def __init__(self, request: web.Request, audio_format: AudioFormat) -> None:
        super().__init__(ClientStream(request, audio_format.content_type, lambda: self._padding))
        self._padding = audio_format.padding

    def start(self, header: bytes) -> None:
        self._write(header)

    def encode_audio(self, data: bytes) -> bytes:
        self._padding = b""  # from here on, padding would be heard
        return data

    def encode_ending(self, narration: "Narration") -> bytes:
        return b""

    def encode_failure(self, failure: Failure) -> bytes:
        log.warning("A speech stream was aborted: %s", failure)  # its client cannot be told why
        return b""


class _SseReply(_StreamedReply):
    """Sends the audio file in server-sent events, with timestamps if they were asked for.

    If the narration writes to a `file`, that is sent once it is finished.
    """

    def __init__(
        self, request: web.Request, file: IO[bytes] | None, *, has_timestamps: bool
    ) -> None:
        super().__init__(ClientStream(request, sse.CONTENT_TYPE, lambda: self._heartbeat))
        self._file = file
        self._has_timestamps = has_timestamps
        style = request.app[ROUTER].settings.heartbeat_style
        self._heartbeat = {"comment": sse.COMMENT, "chunk": _audio_event(b""), "off": b""}[style]

    def start(self, header: bytes) -> None:
        self._header = header  # held, because clients take the first delta for the first audio
        self._write(self._heartbeat)

    def encode_audio(self, data: bytes) -> bytes:
        header, self._header = self._header, b""
        return _audio_event(header + data)

    def end_segment(self, segment: SpokenSegment) -> None:
        if self._has_timestamps:
            times = {"start": round(segment.start_s, 3), "end": round(segment.end_s, 3)}
            self._write(
                sse.event({"type": "speech.segment", "text": segment.text.strip(), **times})
            )

    async def finish(self, transcript: str) -> None:
        if self._file:
            async for chunk in _read_chunks(self._file, _EVENT_CHUNK_BYTES):
                await self.write_audio(chunk)

    def encode_ending(self, narration: "Narration") -> bytes:
        usage = {"input_tokens": narration.input_tokens, "output_tokens": narration.output_tokens}
        usage["total_tokens"] = sum(usage.values())
        return sse.event({"type": "speech.audio.done", "usage": usage})

    def encode_failure(self, failure: Failure) -> bytes:
        return sse.event({"type": "error", **error_json(failure)})


def _audio_event(data: bytes) -> bytes:
    return sse.event({"type": "speech.audio.delta", "audio": data})  # msgspec writes base64


async def _send_file(
    request: web.Request, file: IO[bytes], audio_format: AudioFormat
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": audio_format.content_type})
    response.content_length = file.seek(0, os.SEEK_END)
    await response.prepare(request)
    async for chunk in _read_chunks(file, _FILE_CHUNK_BYTES):
        await response.write(chunk)
    return response


async def _read_chunks(file: IO[bytes], chunk_bytes: int) -> AsyncIterator[bytes]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    # No read follows the last write: a client that hung up during it would count as having left.
    while file.tell() < size:
        yield await asyncio.to_thread(file.read, chunk_bytes)
