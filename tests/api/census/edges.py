"""The SDKs' request types, each with the edge that reads it and a request that it serves."""

from functools import partial

from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_create_params
from openai._qs import Querystring
from openai.types import completion_create_params
from openai.types.audio import SpeechCreateParams, TranslationCreateParams
from openai.types.audio.transcription_create_params import TranscriptionCreateParamsStreaming
from openai.types.chat import completion_create_params as chat_params
from openai.types.realtime import RealtimeClientEventParam
from openai.types.responses import response_create_params
from typing_extensions import TypedDict

from tokenwire_router.api.anthropic.messages import MessagesRequest
from tokenwire_router.api.http.form import FormPart
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.openai.completions import CompletionRequest
from tokenwire_router.api.openai.responses import ResponsesRequest
from tokenwire_router.api.openai.speech import CreateSpeechRequest
from tokenwire_router.api.openai.transcript_id import id_of_transcript
from tokenwire_router.api.openai.transcription_fields import read_fields
from tokenwire_router.api.realtime import client_events as events
from tokenwire_router.api.realtime.items import to_builder
from tokenwire_router.api.realtime.options import DEFAULTS, Options, merge
from tokenwire_router.api.structs import to_struct
from tokenwire_router.conversation import Conversation
from tokenwire_router.core.image_sources import identify_images

ASK = {"role": "user", "content": "Hi"}
TOOLS = [{"type": "function", "name": name} for name in ("f", "other")]
CHAT_TOOLS = [{"type": "function", "function": tool} for tool in TOOLS]
_IMAGES = ["AAAA", "BBBB"]
_IMAGE_URLS = [f"data:image/png;base64,{data}" for data in _IMAGES]
_INPUT_IMAGES = {
    "[input_image]": {"image_url": _IMAGE_URLS[0]},
    "[input_image].image_url=": _IMAGE_URLS,
}
# The structs of these lists serve several types each, so to be declared there proves nothing.
_LISTS = ("messages[", "input[", "system[", "tools[")


class RealtimeEvents(TypedDict):
    event: RealtimeClientEventParam


def as_seen(conversation):
    """The conversation that a model which sees is given."""
    return identify_images(conversation)[0] if conversation.images else conversation


def read_text(shape, body, path):
    fields = to_struct(body, shape)
    for item in fields.items if shape is ResponsesRequest else ():
        if item.is_reference:  # as a store would answer it
            item.type, item.role, item.content = "message", "assistant", item.id
    request = fields.to_request(0)
    if isinstance(request.prompt, Conversation):
        request.prompt = as_seen(request.prompt)
    return request if path.startswith(_LISTS) else (request, fields)


def read_speech(body, path):
    return to_struct(body, CreateSpeechRequest)


def read_transcription(body, path):
    """Writes the form as the SDK does. The route itself takes the file."""
    form = {}
    for name, text in Querystring(array_format="brackets").stringify_items(body):
        form.setdefault(name, []).append(FormPart(name, "utf-8", text.encode()))
    return read_fields(form), body.get("file")


def read_realtime(body, path):
    event = events.to_event(body.get("event", {"type": "response.create"}))
    match event:
        case events.UpdateSession(given) | events.CreateResponse(given):
            fields = to_struct(given, events.ResponseFields)
            items = [item.to_item() for item in fields.input or ()]
            options = to_struct(merge(DEFAULTS | {"model": "m"}, given), Options)
            options.truncation = options.may_truncate
            return type(event), options, fields, as_seen(to_builder("", items).build(tools=["f"]))
        case events.CreateItem():
            return event, as_seen(to_builder("", [event.item.to_item()]).build(tools=["f"]))
    return event


_CHAT = {
    "": {"messages": [ASK], "tools": CHAT_TOOLS},
    "messages[]": [ASK, ..., ASK],
    "tools[]": [..., CHAT_TOOLS[0]],
    "top_logprobs:": {"logprobs": True},
    "messages[assistant].audio": {"id": id_of_transcript("Hi")},
    "audio.id=": [id_of_transcript("Hi"), id_of_transcript("Bye")],
    "[image_url]": {"image_url": {"url": _IMAGE_URLS[0]}},
    "[image_url].image_url": {"url": _IMAGE_URLS[0]},
    "image_url.url=": _IMAGE_URLS,
    "json_schema": {"schema": {}},
    "response_format[json_schema]": {"json_schema": {"name": "f", "schema": {}}},
}
_RESPONSES = {
    "": {"model": "m", "input": [ASK], "tools": TOOLS},
    "input[]": [ASK, ..., ASK],
    **_INPUT_IMAGES,
    "[input_image].file_id:": {"image_url": None},
    "[namespace].tools[]": [...],
    "tools[]": [TOOLS[0], ...],
    "tools[function]": {"name": "g"},
    "tools[custom]": {"name": "g"},
    "background=": [True],
    "prewarm=": [True],
    "input[reasoning]": {"summary": []},
    "input[function_call_output].namespace:": {"name": "f"},
}
_REMOVAL = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "other"}}
_DEFINITION = {"tool": {"type": "tool_definition", "definition": {"name": "g"}}}
_MESSAGES = {
    "": {"messages": [ASK], "tools": [{"name": "f"}, {"name": "other"}], "stream": True},
    "messages[]": [ASK, {"role": "system", "content": [_REMOVAL]}, ..., ASK],
    "messages[system]": {"content": "Hi"},
    "tools[]": [{"name": "f"}, ...],
    "[document]": {"source": {"type": "text", "data": "Hi"}},
    "[image]": {"source": {"type": "base64", "data": _IMAGES[0]}},
    "[image].source[base64]": {"data": _IMAGES[0]},
    "[image].source[base64].data=": _IMAGES,
    "[tool_addition]": _DEFINITION,
}
_REALTIME = {
    "": {},
    **_INPUT_IMAGES,
    "_text]": {"text": "Hi"},
    "_audio]": {"transcript": "Hi"},
    "[message]": {"content": []},
    "[function]": {"name": "f"},
    "[function_call]": {"call_id": "f"},
    "[conversation.item.create]": {"item": {"role": "user", "content": []}},
    "[conversation.item.truncate]": {"content_index": 0},
    "[input_audio_buffer.append]": {"audio": "AAAA"},
    "append].audio=": ["AAAA", "BBBB"],
    "idle_timeout_ms=": [5000, 6000],
    "[session.update]": {"session": {}},
}

# For each edge: how it reads a body, the setting of `Census`, and the SDK's types.
EDGES = {
    "chat": (partial(read_text, ChatRequest), _CHAT, [chat_params.CompletionCreateParamsStreaming]),
    "completions": (
        partial(read_text, CompletionRequest),
        {"": {}},
        [completion_create_params.CompletionCreateParamsStreaming],
    ),
    "responses": (
        partial(read_text, ResponsesRequest),
        _RESPONSES,
        [response_create_params.ResponseCreateParamsStreaming],
    ),
    "speech": (read_speech, {"": {}}, [SpeechCreateParams]),
    "transcriptions": (
        read_transcription,
        {"": {"stream": False}, "stream=": [True]},
        [TranscriptionCreateParamsStreaming, TranslationCreateParams],
    ),
    "realtime": (read_realtime, _REALTIME, [RealtimeEvents]),
    "messages": (
        partial(read_text, MessagesRequest),
        _MESSAGES,
        [
            message_create_params.MessageCreateParamsStreaming,
            message_count_tokens_params.MessageCountTokensParams,
            beta_create_params.MessageCreateParamsStreaming,
            beta_count_params.MessageCountTokensParams,
        ],
    ),
}
