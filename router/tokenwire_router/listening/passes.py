"""Transcribes one part of a recording, in as many passes of the model as its speech needs."""

import asyncio
from collections.abc import Callable

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.generation import Generation, Listener
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.listening.model import TranscriptionModel
from tokenwire_router.listening.parts import Part
from tokenwire_router.listening.segments import SegmentReader
from tokenwire_router.listening.transcript import Segment, TranscriptionOptions

_WARMER_BY = (0, 0.2, 0.4, 0.6, 0.8, 1)
_SURE_PROBABILITY = 0.98
_MAX_WORDLESS_S = 5  # how much to pass over at once, where the model hears no word


class PartTranscription(Listener):
    """Runs the model on a part, and again from its last closed timestamp while speech remains.

    A pass that gets nowhere is tried again with less audio, and once no pause is left to cut at,
    warmer, which costs accuracy. `on_segment` is called as `segments` grows.
    """

    def __init__(
        self,
        permit: Permit,
        model: TranscriptionModel,
        options: TranscriptionOptions,
        language: str | None,
        on_segment: Callable[[], None],
    ) -> None:
        self.language = language
        self.language_is_settled = asyncio.Event()
        self.segments: list[Segment] = []
        self.is_done = False
        self.input_tokens = self.output_tokens = 0
        self._permit = permit
        self._model = model
        self._options = options
        self._on_segment = on_segment
        self._session = b""
        self._reading: tuple[Generation, SegmentReader] | None = None

    async def run(self, part: Part) -> None:
        window: Part | None = part
        while window and await self._probe_if_needed(window):
            window = window.after(await self._advance(window))
        self.is_done = True
        self.language_is_settled.set()

    async def _probe_if_needed(self, window: Part) -> bool:
        """Finds the language, if no pass can, and returns whether the window holds speech."""
        model, options = self._model, self._options
        # The detector takes some music and clatter for speech, but is never quite sure of those.
        is_unsure = window.probabilities.max() < _SURE_PROBABILITY
        checks_speech = is_unsure and options.threshold >= TranscriptionOptions().threshold
        if not checks_speech and (self.language or model.finds_language(options)):
            return True
        # The same worker gets the next pass, since it may have kept the audio's encoding.
        self._session = f"{self._permit.context.id} {window.first_frame}".encode()
        with self._generate(model.probe(options), window, Listener()) as generation:
            await generation.wait()
        self._count(generation)
        if checks_speech and not all(map(model.hears_speech, generation.logprobs)):
            return False
        self._settle_language(next(map(model.language_of, generation.token_ids), None))
        return True

    async def _advance(self, window: Part) -> float:
        """Transcribes as much of a window as one good pass gives, and returns how far that is."""
        doubtful = None
        for attempt, warmer_by in enumerate(_WARMER_BY):
            temperature = min(self._options.temperature + warmer_by, 1)
            had_language = bool(self.language)
            request = self._model.request(self._options, self.language)
            request.sampling.temperature = temperature
            if attempt:
                request.sampling.seed = attempt  # so that the same file gives the same text
            reader = await self._run_pass(request, window)
            if reader.reached_s:
                return reader.reached_s
            if self.language and not had_language:
                return await self._advance(window)  # a prompt that names it may do better
            if not (reader.has_text or attempt):
                return min(window.first_pause_s, _MAX_WORDLESS_S)  # a warm pass would invent some
            if half := window.first_half():
                return await self._advance(half)
            doubtful = doubtful or reader.doubtful
        if not doubtful:
            message = (
                f"The model could not transcribe the speech at {window.start_s:.0f} s: it looped "
                "or lost its place in every try."
            )
            raise Failure(Kind.INTERNAL, message, code="transcription_failed")
        segment, reached_s = doubtful  # no pass says otherwise, so the speaker does repeat
        self._accept(segment)
        return reached_s

    async def _run_pass(self, request: pb.GenerateRequest, window: Part) -> SegmentReader:
        if self._options.has_logprobs:
            request.logprobs = 0
        reader = SegmentReader(self._model, window, request.sampling.temperature)
        generation = self._generate(request, window, self)
        self._reading = generation, reader
        try:
            with generation:
                finish_reason = await generation.wait()
        finally:
            self._reading = None  # it holds the audio
        self._count(generation)
        self._accept(reader.finish(is_whole=finish_reason == pb.FINISH_REASON_STOP))
        return reader

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        assert self._reading
        generation, reader = self._reading
        for index, token_id in enumerate(token_ids, len(generation.token_ids) - len(token_ids)):
            logprobs = generation.logprobs[index] if self._options.has_logprobs else None
            self._accept(reader.feed(token_id, logprobs))
        self._settle_language(reader.language)
        if reader.is_stopped:
            generation.stop()

    def _generate(
        self, request: pb.GenerateRequest, window: Part, listener: Listener
    ) -> Generation:
        request.audio = window.samples.astype("<i2", copy=False).tobytes()
        return self._permit.generate(request, listener, session=self._session)

    def _count(self, generation: Generation) -> None:
        self.input_tokens += len(generation.request.prompt_ids)
        self.output_tokens += len(generation.token_ids)

    def _settle_language(self, language: str | None) -> None:
        if language and not self.language:
            self.language = language
            self.language_is_settled.set()

    def _accept(self, segment: Segment | None) -> None:
        if segment:
            self.segments.append(segment)
            self._on_segment()
