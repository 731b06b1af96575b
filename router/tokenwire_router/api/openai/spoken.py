"""Spoken chat: how a chat reply carries audio and its transcript."""

import io
from collections.abc import Sequence

from aiohttp import web

from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.rendering import Output
from tokenwire_router.api.http.reply import send_streamed, send_whole
from tokenwire_router.api.http.sinks import StreamSink, WholeSink
from tokenwire_router.api.openai.chunks import ChatRendering
from tokenwire_router.api.openai.fields import GenerationFields
from tokenwire_router.api.openai.transcript_id import id_of_transcript
from tokenwire_router.core.events import Usage
from tokenwire_router.core.requests import SpeechRequest
from tokenwire_router.core.speech import admit_speech
from tokenwire_router.core.spoken import speak_reply
from tokenwire_router.core.text import TextReply
from tokenwire_router.errors import bad_request, unsupported
from tokenwire_router.runtime.limits import MAX_WHOLE_CHAT_AUDIO_BYTES
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.text.reply.sections import CONTENT, Section
from tokenwire_router.typedefs import Json

_NEVER_EXPIRES = 2**31 - 1
# OpenAI's SDK joins the deltas before it decodes them, and base64 pads what is not a multiple of 3.
# Other clients play each alone, which takes whole 16-bit samples.
_DELTA_UNIT_BYTES = 6


class ChatAudio(SpeechOptions, kw_only=True):
    format: str
    model: str | None = None


def speech_request(fields: GenerationFields, audio: ChatAudio | None) -> SpeechRequest:
    if not audio:
        raise bad_request("Audio output needs audio, with a voice and a format.", "audio")
    if fields.n > 1:
        raise unsupported("n", "Audio output for more than one choice")
    return SpeechRequest(
        audio.model, audio, audio.find_format(audio.format, "audio.format", "pcm16")
    )


async def send_spoken(
    request: web.Request, fields: GenerationFields, reply: TextReply, speech: SpeechRequest
) -> web.StreamResponse:
    async def run_streamed(sinks: Sequence[StreamSink]) -> Usage:
        return await speak_reply(reply, narration, sinks[0], _AudioChunks(rendering, sinks[0]))

    async def run_whole(sinks: Sequence[WholeSink]) -> Usage:
        return await speak_reply(reply, narration, sinks[0], _SizeGuard(rendering.file))

    rendering = _SpokenRendering(reply, fields)
    speech.file = None if fields.stream else rendering.file
    async with admit_speech(request.app[ROUTER].catalog, request[CONTEXT], speech) as narration:
        if fields.stream:
            return await send_streamed(request, rendering, run_streamed)
        return await send_whole(request, rendering, run_whole)


class _SpokenRendering(ChatRendering):
    """The content becomes the audio's transcript. Reasoning and tool calls stay as they are."""

    def __init__(self, reply: TextReply, fields: GenerationFields) -> None:
        super().__init__(reply, fields)
        self.file = io.BytesIO()  # a whole reply's audio

    def whole_fields(self, output: Output) -> Json:
        fields = super().whole_fields(output)
        if transcript := output.text(CONTENT):
            audio = {"id": id_of_transcript(transcript), "expires_at": _NEVER_EXPIRES}
            audio |= {"data": self.file.getbuffer(), "transcript": transcript}
            fields["message"] |= {"content": None, "audio": audio}
        return fields

    def delta_fields(self, section: Section, num_calls: int, text: str) -> Json:
        if text and section is CONTENT:
            return {"delta": {"audio": {"transcript": text}}}
        return super().delta_fields(section, num_calls, text)

    def audio_chunk(self, **audio: object) -> bytes:
        choice = {"index": 0, "delta": {"audio": audio}, "logprobs": None, "finish_reason": None}
        return self.chunk([choice], {})


class _AudioChunks(SpeechSink):
    def __init__(self, rendering: _SpokenRendering, sink: StreamSink) -> None:
        self._chunk = rendering.audio_chunk
        self._sink = sink

    def start(self, header: bytes) -> None:
        self._unsent = header

    async def write_audio(self, data: bytes) -> None:
        data = self._unsent + data
        size = len(data) - len(data) % _DELTA_UNIT_BYTES
        self._unsent = data[size:]
        if size:
            await self._sink.interject(self._chunk(data=data[:size]))

    def report_move(self) -> None:
        self._sink.report_move()

    async def finish(self, transcript: str) -> None:
        rest = self._chunk(data=self._unsent) if self._unsent else b""
        naming = self._chunk(id=id_of_transcript(transcript))
        await self._sink.interject(rest + naming + self._chunk(expires_at=_NEVER_EXPIRES))


class _SizeGuard(SpeechSink):
    def __init__(self, file: io.BytesIO) -> None:
        self._file = file

    def end_segment(self, segment: SpokenSegment) -> None:
        if self._file.tell() > MAX_WHOLE_CHAT_AUDIO_BYTES:
            limit = f"{MAX_WHOLE_CHAT_AUDIO_BYTES >> 20} MiB"
            raise bad_request(f"A whole reply is limited to {limit} of audio. Stream this one.")
