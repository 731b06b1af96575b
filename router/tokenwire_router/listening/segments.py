"""Reads a model's tokens for one window of audio into segments, for as long as they are sound."""

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.listening.model import TranscriptionModel
from tokenwire_router.listening.parts import Part
from tokenwire_router.listening.transcript import Segment, compression_ratio
from tokenwire_router.text.reply.logprobs import describe_token

_MAX_COMPRESSION_RATIO = 2.4
_MAX_CHARS_PER_SECOND = 30  # faster than anyone speaks
_TOKENS_PER_LOOP_CHECK = 16
_MIN_SPEECH_S = 0.09  # under a segment that is not invented
_MAX_SKIPPED_SPEECH_S = 0.5  # between two segments, since timestamps are rough


class SegmentReader:
    """Accepts each segment as its timestamp closes it, and stops at the first sign of trouble.

    The signs are a loop, a segment that comes twice, and times that skip speech or go backwards.
    What was accepted is final, and another pass can go on from `reached_s`.
    """

    def __init__(self, model: TranscriptionModel, window: Part, temperature: float) -> None:
        self.language: str | None = None  # if the model wrote it
        self.reached_s = 0.0
        self.is_stopped = False
        self.has_text = False
        # A first segment that is repetitive, but might have been said so.
        self.doubtful: tuple[Segment, float] | None = None
        self._model = model
        self._window = window
        self._temperature = temperature
        self._texts: set[str] = set()
        self._start_s = 0.0
        self._token_ids: list[int] = []
        self._logprobs: list[pb.TokenLogprobs] = []

    def feed(self, token_id: int, logprobs: pb.TokenLogprobs | None = None) -> Segment | None:
        """Returns the segment that this token closes, if that is accepted."""
        if self.is_stopped:
            return None
        if self._model.is_text(token_id):
            self._token_ids.append(token_id)
            self._logprobs += [logprobs] if logprobs is not None else []
            if len(self._token_ids) % _TOKENS_PER_LOOP_CHECK == 0:
                self._stop_if_looping()
        elif (time_s := self._model.time_of(token_id)) is None:
            self.language = self.language or self._model.language_of(token_id)
        elif self._token_ids:
            return self._close(time_s)
        else:
            self._start_s = max(time_s, self.reached_s)
        return None

    def finish(self, is_whole: bool) -> Segment | None:
        """Takes text with no timestamp at all for the whole window, if the model ended it so."""
        if self._token_ids and is_whole and not (self.is_stopped or self.reached_s):
            return self._close(self._window.duration_s)
        self.has_text |= bool(self._token_ids)
        return None

    @property
    def _text(self) -> str:
        return self._model.vocabulary.decode(self._token_ids, after_text=True)

    def _stop_if_looping(self) -> None:
        text = self._text
        is_too_long = len(text) > _MAX_CHARS_PER_SECOND * self._window.speech_s
        self.is_stopped = is_too_long and compression_ratio(text) > _MAX_COMPRESSION_RATIO

    def _close(self, time_s: float) -> Segment | None:
        window, start_s, end_s = self._window, self._start_s, min(time_s, self._window.duration_s)
        segment = self._make_segment(start_s, end_s)
        text, speech_s = segment.text.strip(), window.speech_between(start_s, end_s)
        self._start_s, self._token_ids, self._logprobs = max(start_s, end_s), [], []
        self.has_text |= bool(text)
        if time_s <= start_s or text in self._texts:
            self.is_stopped = True
        elif not text or speech_s < _MIN_SPEECH_S:
            pass  # words for silence are invented
        elif window.speech_between(self.reached_s, start_s) > _MAX_SKIPPED_SPEECH_S:
            self.is_stopped = True
        elif compression_ratio(text) > _MAX_COMPRESSION_RATIO:
            self.is_stopped = True
            if not self.reached_s and len(text) <= _MAX_CHARS_PER_SECOND * speech_s:
                self.doubtful = segment, end_s
        else:
            self._texts.add(text)
            self.reached_s = end_s
            return segment
        return None

    def _make_segment(self, start_s: float, end_s: float) -> Segment:
        window, vocabulary = self._window, self._model.vocabulary
        scored = zip(self._token_ids, self._logprobs, strict=False)
        return Segment(
            start_s=round(window.start_s + start_s, 3),
            end_s=round(window.start_s + end_s, 3),
            text=self._text.rstrip(),
            token_ids=self._token_ids,
            logprobs=[describe_token(vocabulary, *pair) for pair in scored],
            window_start_s=window.start_s,
            temperature=self._temperature,
            speech_probability=window.highest_probability(start_s, end_s),
        )
