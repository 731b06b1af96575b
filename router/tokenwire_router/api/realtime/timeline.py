"""Where each sentence lies in a message's audio, and so how much of it a listener has heard."""

import re

from tokenwire_router.speech.events import SpokenSegment
from tokenwire_router.speech.preprocess.sentences import spoken_length

# For a sentence whose end is not known yet.
_LETTERS_PER_SECOND = 15
# From U+2E80 on, scripts have no spaces, and each character is a syllable.
_WORD = re.compile(r"\s*(?:[^\s\u2e80-\U0010ffff]+|\S)")


class Timeline:
    """The times of the sentences of one spoken message."""

    def __init__(self, speed: float) -> None:
        self.sent_s = 0.0
        self._speed = speed
        self._segments: list[SpokenSegment] = []
        self._is_last_open = False

    def begin(self, text: str, start_s: float) -> None:
        likely_s = spoken_length(text) / _LETTERS_PER_SECOND / self._speed
        self._segments.append(SpokenSegment(text, start_s, start_s + likely_s))
        self._is_last_open = True

    def end(self, segment: SpokenSegment) -> None:
        if self._is_last_open:
            self._segments.pop()
        self._segments.append(segment)
        self._is_last_open = False

    def count_heard(self, transcript: str, heard_s: float) -> int:
        """How many characters were heard by `heard_s`, if a sentence's words are evenly paced."""
        heard_s, num_heard, position = min(heard_s, self.sent_s), 0, 0
        for segment in self._segments:
            text, start_s, end_s = segment
            if self._is_last_open and segment is self._segments[-1]:
                end_s = max(end_s, self.sent_s)
            start = max(transcript.find(text, position), position)  # code, say, is not spoken
            position = start + len(text)
            if heard_s < end_s:
                share = (heard_s - start_s) / (end_s - start_s) if heard_s > start_s else 0
                num_chars = _count_words_begun(text, share)
                return start + num_chars if num_chars else num_heard
            num_heard = position
        return num_heard


def _count_words_begun(text: str, share: float) -> int:
    """The characters of the words of which at least half lies within that share of the text."""
    left, num_chars = share * spoken_length(text), 0
    for word in _WORD.finditer(text):
        length = spoken_length(word[0])
        if left < length / 2:
            break
        left, num_chars = left - length, word.end()
    return num_chars
