"""The routes `POST /v1/audio/transcriptions` and `/v1/audio/translations`."""

import math
import time
from collections.abc import Iterable
from statistics import fmean

from aiohttp import web

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.form import read_form
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.stream import ClientStream
from tokenwire_router.api.http.whole import send_when_done
from tokenwire_router.api.openai.transcription_fields import TranscriptionFields, read_fields
from tokenwire_router.core.transcription import AdmittedRecording, admit_recording
from tokenwire_router.errors import Failure, Kind, bad_request
from tokenwire_router.listening.subtitles import to_srt, to_vtt
from tokenwire_router.listening.transcript import Segment, Transcript, compression_ratio
from tokenwire_router.runtime.limits import MAX_RECORDING_BYTES, MAX_RECORDING_FORM_BYTES
from tokenwire_router.runtime.offload import offload
from tokenwire_router.typedefs import Json

_SEEKS_PER_SECOND = 100
_JSON_BYTES_PER_SEGMENT = 256


async def create_transcription(request: web.Request) -> web.StreamResponse:
    return await _transcribe(request, translates=False)


async def create_translation(request: web.Request) -> web.StreamResponse:
    return await _transcribe(request, translates=True)


async def _transcribe(request: web.Request, *, translates: bool) -> web.StreamResponse:
    fields, file = await _read_request(request)
    router, context = request.app[ROUTER], request[CONTEXT]
    options = fields.to_options(translates=translates)
    async with admit_recording(router, context, fields.model, options, file) as recording:
        if fields.stream:
            return await _send_events(request, recording, has_logprobs=options.has_logprobs)
        if not fields.response_format.endswith("json"):
            return _to_text(await recording.transcribe(None), fields.response_format)

        async def generate() -> Json:
            transcript = await recording.transcribe(None)
            size = _JSON_BYTES_PER_SEGMENT * len(transcript.segments)
            return await offload(
                size, lambda: _to_json(transcript, recording, fields, translates), context.tenant
            )

        return await send_when_done(request, generate)


async def _read_request(request: web.Request) -> tuple[TranscriptionFields, bytes]:
    if request.content_type != "multipart/form-data":
        raise bad_request("Send the recording as the field 'file' of a multipart form.", "file")
    form = await read_form(request, MAX_RECORDING_FORM_BYTES)
    fields, files = read_fields(form), form.get("file", [])
    if len(files) != 1:
        raise bad_request(f"The form needs one field 'file', and has {len(files)}.", "file")
    if len(files[0].data) > MAX_RECORDING_BYTES:
        message = f"The file is larger than the limit of {MAX_RECORDING_BYTES >> 20} MiB."
        raise Failure(Kind.TOO_LARGE, message, param="file", code="request_too_large")
    return fields, files[0].data


def _to_text(transcript: Transcript, response_format: str) -> web.Response:
    if response_format == "vtt":
        return web.Response(text=to_vtt(transcript.segments), content_type="text/vtt")
    is_srt = response_format == "srt"
    return web.Response(text=to_srt(transcript.segments) if is_srt else transcript.text + "\n")


def _to_json(
    transcript: Transcript,
    recording: AdmittedRecording,
    fields: TranscriptionFields,
    translates: bool,
) -> Json:
    usage = {"type": "duration", "seconds": math.ceil(round(transcript.duration_s, 3))}
    body: Json = {"text": transcript.text, "languages": _languages(transcript), "usage": usage}
    if fields.include:
        body["logprobs"] = _logprobs(transcript.segments)
    if fields.response_format == "verbose_json":
        language = "en" if translates else transcript.language
        body |= {
            "task": "translate" if translates else "transcribe",
            "language": recording.model.language_names.get(language or "", ""),
            "duration": round(transcript.duration_s, 3),
            "segments": [_describe(*pair) for pair in enumerate(transcript.segments)],
        }
    return body


def _describe(index: int, segment: Segment) -> Json:
    return {
        "id": index,
        "seek": round(segment.window_start_s * _SEEKS_PER_SECOND),
        "start": segment.start_s,
        "end": segment.end_s,
        "text": segment.text,
        "tokens": segment.token_ids,
        "temperature": round(segment.temperature, 3),
        "avg_logprob": fmean(token.logprob for token in segment.logprobs),
        "compression_ratio": compression_ratio(segment.text),
        "no_speech_prob": 1 - segment.speech_probability,
    }


def _languages(transcript: Transcript) -> list[Json]:
    return [{"code": transcript.language}] if transcript.language else []


def _logprobs(segments: Iterable[Segment]) -> list[Json]:
    return [
        {"token": token.token, "logprob": token.logprob, "bytes": token.bytes}
        for segment in segments
        for token in segment.logprobs
    ]


async def _send_events(
    request: web.Request, recording: AdmittedRecording, *, has_logprobs: bool
) -> web.StreamResponse:
    """Sends a delta for each segment, with heartbeats between them. A failure is an event."""
    idle_event = sse.event({"type": "transcript.text.delta", "delta": ""})
    style = request.app[ROUTER].settings.heartbeat_style
    heartbeat = {"comment": sse.COMMENT, "chunk": idle_event, "off": b""}[style]

    def event(kind: str, segments: list[Segment], **fields: object) -> bytes:
        logprobs = {"logprobs": _logprobs(segments)} if has_logprobs else {}
        return sse.event({"type": f"transcript.text.{kind}", **fields, **logprobs})

    def send_delta(segment: Segment) -> None:
        times = {"start": segment.start_s, "end": segment.end_s, "duration": duration_s}
        stream.write(event("delta", [segment], delta=segment.text, **times), time.monotonic())

    def done_event(transcript: Transcript) -> bytes:
        counts = {
            "input_tokens": transcript.input_tokens,
            "output_tokens": transcript.output_tokens,
        }
        usage = {"type": "tokens", **counts, "total_tokens": sum(counts.values())}
        text, languages = transcript.text, _languages(transcript)
        return event("done", transcript.segments, text=text, languages=languages, usage=usage)

    context, duration_s = request[CONTEXT], round(recording.duration_s, 3)
    async with ClientStream(request, sse.CONTENT_TYPE, lambda: heartbeat) as stream:
        stream.write(heartbeat, time.monotonic())
        try:
            with context.raising_interruption():
                transcript = await recording.transcribe(send_delta)
                size = _JSON_BYTES_PER_SEGMENT * len(transcript.segments)
                ending = await offload(size, lambda: done_event(transcript), context.tenant)
            ending += sse.DONE
        except Exception as error:
            ending = sse.event({"type": "error", **error_json(context.fail(error))})
        await stream.end(ending)
    return stream.response
