"""The life of a speech request, whichever protocol brought it: find the voice, and admit."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from tokenwire_router.context import RequestContext
from tokenwire_router.core.requests import SpeechRequest
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Task

if TYPE_CHECKING:
    from tokenwire_router.speech.narration import Narration


@asynccontextmanager
async def admit_speech(
    router: Router, context: RequestContext, request: SpeechRequest
) -> AsyncIterator["Narration"]:
    """Admits a request, and yields the narration that will speak it.

    Entering raises every refusal that the router can foresee, and waits for no worker.
    """
    context.operation = context.operation or "generate_content"
    version = router.catalog.find(request.model, Task.SPEAK, request.options.voice_name)
    assert version.speech
    from tokenwire_router.speech.narration import Narration  # loaded with the model

    speaker = await version.speech.find_speaker(request.options, context.tenant)
    was_replaced = router.catalog.has_successor(version, request.model)  # in the meantime
    with version.admit(context, request.model, skip_admission=was_replaced) as permit:
        options, file, is_live = request.options, request.file, request.is_live and not request.file
        yield Narration(permit, speaker, options, request.audio_format, file, is_live=is_live)
