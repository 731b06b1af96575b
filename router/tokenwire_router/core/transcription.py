"""The life of a request to transcribe a file: find the model, admit, check the file, and run."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from tokenwire_router.context import RequestContext
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Task
from tokenwire_router.listening.model import TranscriptionModel
from tokenwire_router.listening.transcript import OnSegment, Transcript, TranscriptionOptions

# What FFmpeg and a block of samples take while a file is read, at most, for each of its bytes.
_DECODER_BYTES, _DECODER_BYTES_PER_BYTE = 8 << 20, 8


@dataclass(frozen=True, slots=True)
class AdmittedRecording:
    """A sound file that has its place at the workers. `transcribe` runs it."""

    model: TranscriptionModel
    duration_s: float
    transcribe: Callable[[OnSegment | None], Awaitable[Transcript]]


@asynccontextmanager
async def admit_recording(
    router: Router,
    context: RequestContext,
    model_name: str | None,
    options: TranscriptionOptions,
    file: bytes,
) -> AsyncIterator[AdmittedRecording]:
    """Admits a request. Entering reads the whole file, and raises all that is wrong with it."""
    context.operation = "generate_content"
    version = router.catalog.find(model_name, Task.TRANSCRIBE)
    assert version.transcriber
    # These were loaded with the model.
    from tokenwire_router.audio.decoder import RecordingDecoder
    from tokenwire_router.listening.transcription import Transcription, on_thread
    from tokenwire_router.listening.vad import SAMPLE_RATE

    with version.admit(context, model_name) as permit:
        transcription = Transcription(permit, version.transcriber, options)
        router.budget.add(context, min(_DECODER_BYTES, _DECODER_BYTES_PER_BYTE * len(file)))
        decoder = RecordingDecoder(file)
        async for _ in on_thread(decoder.check(), context.tenant):
            pass
        router.budget.add(context, transcription.memory_for(decoder.duration_s))
        transcribe = partial(transcription.of_blocks, decoder.samples(SAMPLE_RATE))
        yield AdmittedRecording(version.transcriber, decoder.duration_s, transcribe)
