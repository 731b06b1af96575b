"""The routes under `/v1/audio/voices`, which create, list, export and delete voices."""

import asyncio
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from tokenwire_router.api.http.body import json_response, read_json
from tokenwire_router.api.http.form import read_form
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.structs import to_struct
from tokenwire_router.context import RequestContext
from tokenwire_router.core import voices
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Task, Version
from tokenwire_router.errors import Failure, Kind, bad_request, quoted, unsupported
from tokenwire_router.speech.voice_store import (
    BUILT_IN_VOICES,
    Gender,
    GlobalCodes,
    Level,
    Voice,
    VoiceAttributes,
    VoiceStore,
    VoiceStyle,
    check_compatible,
    no_such_voice,
)
from tokenwire_router.typedefs import Json

if TYPE_CHECKING:
    from tokenwire_router.speech.model import VoiceMaker

_ANY_STORED_VOICE = ""  # no model has it, so one that can store voices is preferred


class VoiceRequest(msgspec.Struct, kw_only=True):
    """The body of a request to create a voice: attributes to design it from, or its codes."""

    name: str
    model: str | None = None
    type: str | None = None

    gender: Gender | None = None
    pitch: Level = "moderate"
    speed: Level = "moderate"
    seed: int | None = None

    # An exported voice has all four.
    global_codes: GlobalCodes | None = None
    style: VoiceStyle | None = None
    codec: str | None = None
    version: int | None = None


async def create_voice(request: web.Request) -> web.Response:
    if request.content_type == "multipart/form-data":
        fields, sample = await _read_form(request)
    else:
        fields, sample = await read_json(request, VoiceRequest), None
    if fields.type == "prompt":
        raise unsupported("type", "Creating a voice from a description")
    if sum(source is not None for source in (sample, fields.global_codes, fields.gender)) != 1:
        raise bad_request("Give exactly one of audio_sample (a file), global_codes and gender.")

    router = request.app[ROUTER]
    if await asyncio.to_thread(_store(request).exists, fields.name):
        raise _name_taken(fields.name)
    version = router.catalog.find(fields.model, Task.SPEAK, _ANY_STORED_VOICE)
    voice = await _make_voice(version, request[CONTEXT], fields, sample)
    if not await asyncio.to_thread(_store(request).add, fields.name, voice):
        raise _name_taken(fields.name)
    return json_response(_export(fields.name, voice))


async def list_voices(request: web.Request) -> web.Response:
    router = request.app[ROUTER]
    listed = list(map(_describe, await voices.list_voices(router, request[CONTEXT].tenant)))
    custom_models = {
        v.model.name for v in router.catalog.versions if v.speech and v.speech.voice_maker
    }
    return json_response({"voices": listed, "custom_voice_models": sorted(custom_models)})


async def export_voice(request: web.Request) -> web.Response:
    """Gives a stored voice's file. A built-in voice is designed first, if it has none yet."""
    router, name = request.app[ROUTER], request.match_info["name"]
    voice = await asyncio.to_thread(_store(request).load, name)
    if not voice and name not in BUILT_IN_VOICES:
        raise _not_stored(request.app[ROUTER], name)
    if not voice:
        version = router.catalog.find(None, Task.SPEAK, _ANY_STORED_VOICE)
        maker = _voice_maker(version, "Exporting a voice", "name")
        with version.admit(request[CONTEXT], None) as permit:
            voice = await maker.create_built_in(permit, name)
    return json_response(_export(name, voice))


async def delete_voice(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    was_stored = await asyncio.to_thread(_store(request).delete, name)
    if not was_stored and name not in BUILT_IN_VOICES:
        raise _not_stored(request.app[ROUTER], name)
    return json_response({"id": name, "object": "audio.voice.deleted", "deleted": True})


def _store(request: web.Request) -> VoiceStore:
    return request.app[ROUTER].voices.of(request[CONTEXT].tenant)


async def _make_voice(
    version: Version, context: RequestContext, fields: VoiceRequest, sample: bytes | None
) -> Voice:
    """Makes a voice from the source that the request gave: codes, attributes or a recording."""
    assert version.speech
    if fields.global_codes:
        maker = _voice_maker(version, "A voice of codes", "global_codes")
        check_compatible(
            fields.name, fields.version, fields.codec, [version.speech.codec.fingerprint]
        )
        return maker.from_codes(fields.global_codes, fields.style)
    with version.admit(context, fields.model) as permit:
        if fields.gender:
            maker = _voice_maker(version, "Designing a voice", "gender")
            attributes = VoiceAttributes(fields.gender, fields.pitch, fields.speed)
            return await maker.design(permit, attributes, fields.seed)
        return await _voice_maker(version, "Cloning", "audio_sample").clone(
            sample or b"", permit.context.tenant
        )


def _voice_maker(version: Version, purpose: str, param: str) -> "VoiceMaker":
    """Gives the model's voice maker, or refuses `purpose` if it has none."""
    if not (version.speech and version.speech.voice_maker):
        name = quoted(version.model.name)
        raise unsupported(param, f"{purpose} with {name}, which has only its built-in voices,")
    return version.speech.voice_maker


async def _read_form(request: web.Request) -> tuple[VoiceRequest, bytes | None]:
    form = await read_form(request)
    texts = {name: form[name][0].text for name in VoiceRequest.__struct_fields__ if name in form}
    sample = form.get("audio_sample")
    return to_struct(texts, VoiceRequest), sample[0].data if sample else None


def _name_fields(name: str) -> Json:
    return {"id": name, "object": "audio.voice", "name": name}


def _describe(voice: voices.ListedVoice) -> Json:
    fields = _name_fields(voice.name) | {"created_at": voice.created_at, "models": voice.models}
    return fields | {"error": voice.error} if voice.error else fields


def _export(name: str, voice: Voice) -> Json:
    """A voice as JSON. Posting it to any router with the same codec creates the same voice."""
    return _name_fields(name) | {"type": "audio_sample"} | msgspec.structs.asdict(voice)


def _not_stored(router: Router, name: str) -> Failure:
    """The error for a name with no file, which is a model's own voice or is unknown."""
    if any(v.speech and name in v.speech.voice_names for v in router.catalog.versions):
        return bad_request(f"The voice {quoted(name)} is part of its model, and has no file.")
    return no_such_voice(name)


def _name_taken(name: str) -> Failure:
    message = f"The voice {quoted(name)} exists already. Delete it first."
    return Failure(Kind.CONFLICT, message, param="name", code="voice_exists")
