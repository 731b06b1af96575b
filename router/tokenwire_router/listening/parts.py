"""Cuts a recording at its pauses into parts that fit a model's window, and leaves out silence."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tokenwire_router.listening.vad import FRAME_SAMPLES, SAMPLE_RATE, Floats, Samples

Span = tuple[int, int]  # of frames, without the last

_FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
_END_OF_SPEECH = 0.7  # of the threshold at which it begins
_MIN_SPEECH_FRAMES = 6  # a model makes words of any click that it is given
_MIN_PAUSE_FRAMES = 5
_LONG_PAUSE_FRAMES = 125  # 4 s, in which a model would invent words or give up
_PADDING_FRAMES = 16
_TIMESTAMP_ERROR_FRAMES = 16  # how far a model's timestamp may be from the pause that it means
# Whisper often rounds to a whole second, and the detector hears speech a little past its end.
_LAST_WORD_FRAMES = _TIMESTAMP_ERROR_FRAMES + 6
_PAUSE_SHAPE = np.hanning(17) / np.hanning(17).sum()


@dataclass(frozen=True, slots=True)
class Part:
    """Audio that holds speech, with the detector's verdict. Its methods' times count within it."""

    first_frame: int  # in the recording
    samples: Samples
    probabilities: Floats
    speech: list[Span]

    @property
    def start_s(self) -> float:
        return self.first_frame * _FRAME_S

    @property
    def duration_s(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def speech_s(self) -> float:
        return self.speech_between(0, self.duration_s)

    def speech_between(self, start_s: float, end_s: float) -> float:
        """How many seconds of speech lie between two times."""
        overlaps = (min(b * _FRAME_S, end_s) - max(a * _FRAME_S, start_s) for a, b in self.speech)
        return sum(overlap for overlap in overlaps if overlap > 0)

    def highest_probability(self, start_s: float, end_s: float) -> float:
        return float(self.probabilities[_frame(start_s) : _frame(end_s) + 1].max(initial=0))

    def after(self, time_s: float) -> "Part | None":
        """What is left once a model has come as far as `time_s`, or None if that is not speech."""
        frame = max(_frame(time_s), 1)
        previous_end = 0
        for index, (start, end) in enumerate(self.speech):
            # Given the rest of a word that it wrote, a model would repeat it or invent another.
            is_begun = frame - start > _TIMESTAMP_ERROR_FRAMES
            if end - frame > (_LAST_WORD_FRAMES if is_begun else _TIMESTAMP_ERROR_FRAMES):
                if frame - start <= (_TIMESTAMP_ERROR_FRAMES if index else 0):
                    frame = max(previous_end, start - _PADDING_FRAMES, 1)  # in the pause before
                return Part(
                    self.first_frame + frame,
                    self.samples[frame * FRAME_SAMPLES :],
                    self.probabilities[frame:],
                    [(max(a - frame, 0), b - frame) for a, b in self.speech[index:]],
                )
            previous_end = end
        return None

    def first_half(self) -> "Part | None":
        """All up to the pause that is nearest the middle, or None if it has no pause."""
        if len(self.speech) < 2:
            return None
        middle = len(self.probabilities) // 2
        last = min(range(len(self.speech) - 1), key=lambda n: abs(self.speech[n][1] - middle))
        end = min(self.speech[last][1] + _PADDING_FRAMES, self.speech[last + 1][0] - 1)
        samples, probabilities = self.samples[: end * FRAME_SAMPLES], self.probabilities[:end]
        return Part(self.first_frame, samples, probabilities, self.speech[: last + 1])

    @property
    def first_pause_s(self) -> float:
        return self.speech[0][1] * _FRAME_S


class PartCutter:
    """Makes parts of a recording as it is read. Any split of the input gives the same parts."""

    def __init__(self, window_samples: int, threshold: float) -> None:
        self._window = window_samples // FRAME_SAMPLES
        self._threshold = threshold
        self._first_frame = 0
        self._samples: Samples = np.zeros(0, np.int16)
        self._probabilities: Floats = np.zeros(0, np.float32)

    def feed(self, samples: Samples, probabilities: Floats) -> list[Part]:
        """Takes more audio, and the probabilities of the frames that it completes."""
        self._samples = np.concatenate([self._samples, samples])
        self._probabilities = np.concatenate([self._probabilities, probabilities])
        return self._cut_down_to(self._window)

    def finish(self) -> list[Part]:
        return self._cut_down_to(0)

    def _cut_down_to(self, num_frames: int) -> list[Part]:
        parts = []
        while len(self._probabilities) > num_frames:
            is_last = len(self._probabilities) <= self._window
            speech = self._find_speech(self._window)
            if not speech:  # though some may be just beginning
                self._drop(self._window if is_last else self._window - 2 * _PADDING_FRAMES)
            elif speech[0][0] > _PADDING_FRAMES:
                self._drop(speech[0][0] - _PADDING_FRAMES)
            else:
                parts.append(self._take(self._choose_cut(speech, is_last), speech))
        return parts

    def _find_speech(self, num_frames: int) -> list[Span]:
        probabilities = self._probabilities[:num_frames]
        is_voiced = probabilities >= self._threshold * _END_OF_SPEECH
        edges = np.flatnonzero(np.diff(is_voiced, prepend=False, append=False)).tolist()
        spans: list[Span] = []
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if spans and start - spans[-1][1] < _MIN_PAUSE_FRAMES:
                start = spans.pop()[0]
            spans.append((start, end))
        return [
            (start, end)
            for start, end in spans
            if end - start >= _MIN_SPEECH_FRAMES
            and probabilities[start:end].max() >= self._threshold
        ]

    def _choose_cut(self, speech: list[Span], is_last: bool) -> int:
        """The first long pause, or else the clearest in the second half of the window."""
        for (_, end), (start, _) in pairwise([*speech, (self._window, 0)]):
            if start - end >= _LONG_PAUSE_FRAMES:
                return end + _PADDING_FRAMES
        if is_last:
            return self._window
        half = self._window // 2
        frames = self._samples[half * FRAME_SAMPLES : self._window * FRAME_SAMPLES]
        loudness = frames.reshape(-1, FRAME_SAMPLES).std(axis=1, dtype=np.float32)
        # Loudness decides where the detector finds no pause. Of equal pauses, the last is best.
        cost = self._probabilities[half : self._window] + 0.3 * loudness / (loudness.max() + 1)
        cost = np.convolve(cost + np.linspace(0.05, 0, len(cost)), _PAUSE_SHAPE, "valid")
        return half + len(_PAUSE_SHAPE) // 2 + int(cost.argmin())

    def _take(self, cut: int, speech: list[Span]) -> Part:
        speech = [(start, min(end, cut)) for start, end in speech if start < cut]
        end = min(cut, speech[-1][1] + _PADDING_FRAMES)
        samples, probabilities = self._samples[: end * FRAME_SAMPLES], self._probabilities[:end]
        part = Part(self._first_frame, samples.copy(), probabilities.copy(), speech)
        self._drop(end)
        return part

    def _drop(self, num_frames: int) -> None:
        self._first_frame += num_frames
        self._samples = self._samples[num_frames * FRAME_SAMPLES :]
        self._probabilities = self._probabilities[num_frames:]


def _frame(time_s: float) -> int:
    return round(time_s / _FRAME_S)
