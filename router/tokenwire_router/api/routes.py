"""Every HTTP route of the API. The router is built from this table, and so is `/openapi.json`."""

from functools import cache

import msgspec
from aiohttp import web

from tokenwire_common.version import VERSION
from tokenwire_router.api.anthropic import messages
from tokenwire_router.api.http import status
from tokenwire_router.api.http.body import json_response
from tokenwire_router.api.openai import (
    chat,
    completions,
    responses,
    speech,
    stored_responses,
    tokenize,
    transcriptions,
    voices,
)
from tokenwire_router.api.openai.transcription_fields import TranscriptionFields
from tokenwire_router.api.openapi import JSON, Form, Route, describe_routes
from tokenwire_router.api.realtime import route as realtime

_EVENTS = "text/event-stream"
_STREAMABLE = (JSON, _EVENTS)
_RECORDING = Form(TranscriptionFields, "file")
_TRANSCRIPTS = (*_STREAMABLE, "text/plain", "text/vtt")


async def get_version(request: web.Request) -> web.Response:
    return json_response({"version": VERSION})


async def get_openapi(request: web.Request) -> web.Response:
    return web.Response(body=_encode_document(), content_type=JSON)


@cache
def _encode_document() -> bytes:
    return msgspec.json.encode(describe_routes(ROUTES))


# fmt: off
ROUTES = (
    Route("POST", "/v1/chat/completions", chat.create_chat_completion,
          "Reply to a chat", chat.ChatRequest, replies=_STREAMABLE),
    Route("POST", "/v1/completions", completions.create_completion,
          "Continue or score a prompt", completions.CompletionRequest, replies=_STREAMABLE),
    Route("POST", "/v1/responses", responses.create_response,
          "Create a response", responses.ResponsesRequest, replies=_STREAMABLE),
    Route("GET", "/v1/responses/{id}", stored_responses.get_response, "Get a stored response"),
    Route("DELETE", "/v1/responses/{id}", stored_responses.delete_response,
          "Delete a stored response"),
    Route("POST", "/v1/messages", messages.create_message,
          "Reply to Anthropic's messages", messages.MessagesRequest, replies=_STREAMABLE),
    Route("POST", "/v1/messages/count_tokens", messages.count_tokens,
          "Count the tokens of such messages", messages.MessagesRequest),
    Route("POST", "/tokenize", tokenize.tokenize,
          "Turn a prompt or a chat into token IDs", tokenize.TokenizeRequest),
    Route("POST", "/detokenize", tokenize.detokenize,
          "Turn token IDs into text", tokenize.DetokenizeRequest),

    Route("POST", "/v1/audio/speech", speech.create_speech,
          "Speak a text", speech.CreateSpeechRequest, replies=("audio/*", _EVENTS)),
    Route("POST", "/v1/audio/transcriptions", transcriptions.create_transcription,
          "Transcribe a recording", form=_RECORDING, replies=_TRANSCRIPTS),
    Route("POST", "/v1/audio/translations", transcriptions.create_translation,
          "Translate a recording into English", form=_RECORDING, replies=_TRANSCRIPTS),
    Route("GET", "/v1/audio/models", status.list_speech_models, "List the models that speak"),
    Route("POST", "/v1/audio/voices", voices.create_voice, "Clone, design or import a voice",
          voices.VoiceRequest, Form(voices.VoiceRequest, "audio_sample")),
    Route("GET", "/v1/audio/voices", voices.list_voices, "List the voices"),
    Route("GET", "/v1/audio/voices/{name:.+}", voices.export_voice, "Export a voice"),
    Route("DELETE", "/v1/audio/voices/{name:.+}", voices.delete_voice, "Delete a voice"),
    Route("GET", "/v1/realtime", realtime.open_session,
          "Open a Realtime session, over a WebSocket", replies=(), status=101),

    Route("GET", "/v1/models", status.list_models, "List the models"),
    Route("GET", "/v1/models/{name:.+}", status.get_model, "Describe a model"),
    Route("GET", "/v1/workers", status.list_workers, "List the workers and the queues"),
    Route("GET", "/version", get_version, "Give the router's version"),
    Route("GET", "/openapi.json", get_openapi, "Give this document"),
    Route("GET", "/metrics", status.metrics, "Give Prometheus metrics", replies=("text/plain",)),
    Route("GET", "/health", status.health, "Tell that the router is alive", needs_key=False),
    Route("GET", "/ready", status.ready, "Tell whether it can serve", needs_key=False),
)
# fmt: on
