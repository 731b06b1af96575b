"""The transcription of one turn of live audio, which may begin before the turn is known to end."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenwire_router.context import RequestContext
from tokenwire_router.core.catalog import Catalog
from tokenwire_router.core.version import Task
from tokenwire_router.errors import Failure
from tokenwire_router.listening.transcript import Transcript, TranscriptionOptions
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.tracebacks import drop_tracebacks_soon

if TYPE_CHECKING:
    from tokenwire_router.listening.turn_audio import Clip

_MAX_DRAFT_S = 29  # a longer clip is cut into parts, which take a place each
_UNSPACED_LANGUAGES = ("zh", "yue", "ja", "th", "lo", "my", "km")


@dataclass(frozen=True)
class Transcriber:
    """The model and options for a stream's turns. `serving` gives each its request context."""

    catalog: Catalog
    serving: Callable[[], AbstractContextManager[RequestContext]]
    model: str | None
    options: TranscriptionOptions

    @property
    def has_free_place(self) -> bool:
        return self.catalog.find(self.model, Task.TRANSCRIBE).pool.has_free_place

    def check_options(self) -> TranscriptionOptions:
        model = self.catalog.find(self.model, Task.TRANSCRIBE).transcriber
        assert model
        return model.check_options(self.options)

    async def transcribe(self, clip: "Clip") -> Transcript:
        with self.serving() as context:
            version = self.catalog.find(self.model, Task.TRANSCRIBE)
            assert version.transcriber
            from tokenwire_router.listening.transcription import Transcription  # needs numpy

            with version.admit(context, self.model) as permit:
                transcription = Transcription(permit, version.transcriber, self.options)
                return await transcription.of_clip(clip.samples, probabilities=clip.probabilities)


class Utterance:
    """A turn's words. When `task` is done they are here, or else its `failure` is.

    Until it is confirmed it is a draft, which runs only in a free place and cannot fail.
    `earlier` is the turn's beginning, if that was cut off to be transcribed meanwhile.
    """

    def __init__(self, transcriber: Transcriber, clip: "Clip", earlier: "Utterance | None") -> None:
        self.text = ""
        self.language: str | None = None
        self.logprobs: list[TokenLogprob] = []
        self.failure: Failure | None = None
        self.duration_s: float = clip.duration_s + (earlier.duration_s if earlier else 0)
        self._confirmed = asyncio.Event()
        self._earlier = earlier
        self.task = asyncio.create_task(self._run(transcriber, clip))

    def confirm(self) -> None:
        self._confirmed.set()

    def cancel(self) -> None:
        """Gives up the whole turn. Cancelling `task` would spare its earlier parts."""
        self.task.cancel()
        if self._earlier:
            self._earlier.cancel()

    async def _run(self, transcriber: Transcriber, clip: "Clip") -> None:
        while True:
            try:
                if clip.duration_s > _MAX_DRAFT_S or not transcriber.has_free_place:
                    await self._confirmed.wait()
                transcript = await transcriber.transcribe(clip)
                break
            except Exception as error:
                if self._confirmed.is_set():
                    self.failure = Failure.of(error)
                    drop_tracebacks_soon(error)  # they hold the audio
                    return
            await self._confirmed.wait()
        self.text, self.language = transcript.text, transcript.language
        self.logprobs = [logprob for segment in transcript.segments for logprob in segment.logprobs]
        if self._earlier:
            await asyncio.wait([self._earlier.task])
            self._prepend(self._earlier)
            self._earlier = None

    def _prepend(self, earlier: "Utterance") -> None:
        self.failure = earlier.failure
        self.language = self.language or earlier.language
        space = "" if self.language in _UNSPACED_LANGUAGES else " "
        self.text = space.join(filter(None, (earlier.text, self.text)))
        self.logprobs = earlier.logprobs + self.logprobs
