"""The life of a speech request, whichever protocol brought it: find the voice, and admit."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from tokenwire_router.context import RequestContext
from tokenwire_router.core.requests import SpeechRequest
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Task
from tokenwire_router.fleet.generation import Superseded
from tokenwire_router.fleet.permit import Permit

if TYPE_CHECKING:
    from tokenwire_router.speech.model import Speaker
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
    name = version.model.name  # not an alias, since no other model may go on with this narration

    async def find_successor() -> tuple[Permit, "Speaker"]:
        successor = router.catalog.find(name, Task.SPEAK)
        assert successor.speech
        has_other_rate = successor.speech.codec.spec.sample_rate != speaker.codec.spec.sample_rate
        if has_other_rate or successor.pool.adapter != version.pool.adapter:  # or another voice
            raise Superseded
        next_permit = successor.admit(context, name, skip_admission=True)
        next_permit.history = permit.history
        permits.enter_context(next_permit)
        next_speaker = await successor.speech.find_speaker(request.options, context.tenant)
        await next_speaker.prepare(next_permit)
        return next_permit, next_speaker

    with ExitStack() as permits:
        permit = permits.enter_context(version.admit(context, name, skip_admission=was_replaced))
        options, file, is_live = request.options, request.file, request.is_live and not request.file
        yield Narration(
            permit, speaker, find_successor, options, request.audio_format, file, is_live=is_live
        )
