"""Spoken chat: how a chat reply carries audio and its transcript."""

import io
from collections.abc import Sequence
from functools import partial

from aiohttp import web

from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.streamed import Run, send_streamed
from tokenwire_router.api.http.whole import Collector, send_whole
from tokenwire_router.api.openai.chat_reply import ChatWriter, chat_completion
from tokenwire_router.api.openai.fields import GenerationFields
from tokenwire_router.api.openai.transcript_id import id_of_transcript
from tokenwire_router.core.requests import SpeechRequest
from tokenwire_router.core.speech import admit_speech
from tokenwire_router.core.spoken import speak_reply
from tokenwire_router.core.text import TextReply
from tokenwire_router.core.writer import Usage
from tokenwire_router.errors import bad_request, unsupported
from tokenwire_router.runtime.limits import MAX_WHOLE_CHAT_AUDIO_BYTES
from tokenwire_router.speech.events import SpeechSink, SpokenSegment
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.text.reply.sections import CONTENT
from tokenwire_router.typedefs import Json

_NEVER_EXPIRES = 2**31 - 1
# OpenAI's SDK joins the deltas before it decodes them, and base64 pads what is not a multiple of 3.
# Other clients play each alone, which takes whole 16-bit samples.
_DELTA_UNIT_BYTES = 6


class ChatAudio(SpeechOptions, kw_only=True):
    """The `audio` field of a chat request."""

    format: str
    model: str | None = None


def speech_request(fields: GenerationFields, audio: ChatAudio | None) -> SpeechRequest:
    if not audio:
        raise bad_request("Audio output needs audio, with a voice and a format.", "audio")
    if fields.n > 1:
        raise unsupported("n", "Audio output for more than one choice")
    if fields.return_token_ids or fields.prompt_logprobs is not None:
        param = "return_token_ids" if fields.return_token_ids else "prompt_logprobs"
        raise unsupported(param, f"Audio output with {param}")
    return SpeechRequest(
        audio.model, audio, audio.find_format(audio.format, "audio.format", "pcm16")
    )


async def send_spoken(
    request: web.Request,
    fields: GenerationFields,
    head: Json,
    reply: TextReply,
    speech: SpeechRequest,
) -> web.StreamResponse:
    """Sends a chat reply whose content is the transcript of its audio."""

    def run_with(sink: SpeechSink) -> Run:
        return lambda writers: speak_reply(reply, narration, writers[0], sink)

    file = io.BytesIO()  # for a whole reply's audio
    speech.file = None if fields.stream else file
    async with admit_speech(request.app[ROUTER], request[CONTEXT], speech) as narration:
        if fields.stream:
            writer = _TranscriptWriter(head, 0, fields.includes_usage)
            return await send_streamed(request, [writer], run_with(_AudioChunks(writer)))
        has_logprobs = reply.request.top_logprobs is not None
        return await send_whole(
            request,
            run_with(_SizeGuard(file)),
            partial(_spoken_completion, head, file),
            logprobs_field=ChatWriter.logprobs_field if has_logprobs else None,
        )


def _spoken_completion(
    head: Json, file: io.BytesIO, choices: Sequence[Collector], usage: Usage
) -> Json:
    completion = chat_completion(head, choices, usage)
    if transcript := choices[0].text(CONTENT):
        audio = {"id": id_of_transcript(transcript), "expires_at": _NEVER_EXPIRES}
        audio |= {"data": file.getbuffer(), "transcript": transcript}
        completion["choices"][0]["message"] |= {"content": None, "audio": audio}
    return completion


class _TranscriptWriter(ChatWriter):
    """Streams the content as the audio's transcript. Reasoning and calls stay as they are."""

    def delta_fields(self, text: str) -> Json:
        if text and self.section is CONTENT:
            return {"delta": {"audio": {"transcript": text}}}
        return super().delta_fields(text)


class _AudioChunks(SpeechSink):
    """Streams the audio, in chunks between those of its transcript."""

    def __init__(self, writer: ChatWriter) -> None:
        self._writer = writer

    def _chunk(self, **audio: object) -> bytes:
        return self._writer.chunk({"delta": {"audio": audio}})

    def start(self, header: bytes) -> None:
        self._unsent = header

    async def write_audio(self, data: bytes) -> None:
        data = self._unsent + data
        size = len(data) - len(data) % _DELTA_UNIT_BYTES
        self._unsent = data[size:]
        if size:
            await self._writer.send_paced(self._chunk(data=data[:size]))

    def report_failover(self) -> None:
        self._writer.report_failover()

    async def finish(self, transcript: str) -> None:
        rest = self._chunk(data=self._unsent) if self._unsent else b""
        naming = self._chunk(id=id_of_transcript(transcript))
        await self._writer.send_paced(rest + naming + self._chunk(expires_at=_NEVER_EXPIRES))


class _SizeGuard(SpeechSink):
    """Fails a whole reply whose audio grows past the limit."""

    def __init__(self, file: io.BytesIO) -> None:
        self._file = file

    def end_segment(self, segment: SpokenSegment) -> None:
        if self._file.tell() > MAX_WHOLE_CHAT_AUDIO_BYTES:
            limit = f"{MAX_WHOLE_CHAT_AUDIO_BYTES >> 20} MiB"
            raise bad_request(f"A whole reply is limited to {limit} of audio. Stream this one.")
