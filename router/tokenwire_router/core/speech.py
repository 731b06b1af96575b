"""A speech request from admission to its last sample, whichever protocol brought it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from tokenwire_router.context import RequestContext
from tokenwire_router.core.catalog import Catalog
from tokenwire_router.core.requests import SpeechRequest

if TYPE_CHECKING:
    from tokenwire_router.speech.narration import Narration


@asynccontextmanager
async def admit_speech(
    catalog: Catalog, context: RequestContext, request: SpeechRequest
) -> AsyncIterator["Narration"]:
    """Entering raises every refusal that the router can foresee, and waits for no worker."""
    context.operation = context.operation or "generate_content"
    version = catalog.find_speech(request.model, request.options.voice_name)
    assert version.speech
    from tokenwire_router.speech.narration import Narration  # loaded with the model

    speaker = await version.speech.find_speaker(request.options)
    is_owed = catalog.has_heir(version, request.model)  # it was replaced in the meantime
    with version.admit(context, request.model, is_owed=is_owed) as permit:
        options, file, is_live = request.options, request.file, request.is_live and not request.file
        yield Narration(permit, speaker, options, request.audio_format, file, is_live=is_live)
