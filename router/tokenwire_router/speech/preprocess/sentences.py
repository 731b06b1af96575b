"""Cuts text, which may still be arriving, into sentences."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import accumulate

from tokenwire_router.speech.preprocess.boundaries import LOOKAHEAD, POSSIBLE_BOUNDARY, is_boundary

# In letters of English, or about 20 seconds. The model loses its place in much longer ones.
MAX_SPOKEN_LENGTH = 300

_CLAUSE_END = re.compile(r"[,;:](?=\s)|[，；：、—–]")
# Not within a date or a number, nor just before the sentence ends anyway.
_EARLY_CLAUSE_END = re.compile(r"(?<!\d)(?:[,;](?= [^\W\d])|[，；])(?=[^.!?…。！？।॥؟\n<]{10})")
_MIN_EARLY_LENGTH = 50
_OPEN_MARKUP = re.compile(r"[<\[`]")
_WORD_END = re.compile(r"\S(?=\s)")


def spoken_length(text: str) -> int:
    """Estimates how long a text takes to say, in letters of English."""
    return sum(map(_spoken_length, text))


def _spoken_length(character: str) -> int:
    if character.isdigit():
        return 5
    return 3 if character >= "\u2e80" else 1  # from there on, scripts write whole syllables


class SentenceSplitter:
    """Cuts text into sentences, and cuts again any that is longer than `max_length`.

    They join to exactly the text that was fed, and do not depend on how it arrives. One of
    `closing_tags` stays with the sentence before it. With `cuts_first_clause`, the first may end at
    a clause, so that speech need not wait for all of a long sentence.
    """

    def __init__(
        self,
        max_length: int = MAX_SPOKEN_LENGTH,
        closing_tags: Collection[str] = (),
        *,
        cuts_first_clause: bool = False,
    ) -> None:
        self._max_length = max_length
        self._closing_tags = closing_tags
        self._cuts_first_clause = cuts_first_clause
        self._text = ""
        self._start = 0
        self._line = ""  # how the line that the next sentence continues began

    def feed(self, text: str) -> Iterator[str]:
        """Gives the sentences that are now complete.

        They are cut lazily, so that a long text costs nothing up front.
        """
        self._text = self._text[self._start :] + text
        self._start = 0
        return self._sentences(is_final=False)

    def finish(self) -> Iterator[str]:
        return self._sentences(is_final=True)

    def _sentences(self, *, is_final: bool) -> Iterator[str]:
        while length := self._next_length(is_final):
            sentence = self._text[self._start : self._start + length]
            self._start += length
            self._cuts_first_clause = False
            self._line = self._last_line(sentence)[:MAX_SPOKEN_LENGTH]
            yield sentence

    def _last_line(self, text: str) -> str:
        return (self._line + text).rpartition("\n")[2]

    def _next_length(self, is_final: bool) -> int:
        """The length of the next sentence, or 0 if more text must arrive to tell."""
        window = self._text[self._start : self._start + self._max_length + LOOKAHEAD]
        lengths = list(accumulate(map(_spoken_length, window)))
        limit = bisect_right(lengths, self._max_length)
        clause_end = _early_clause_end(window, lengths, limit) if self._cuts_first_clause else 0
        limit = clause_end or limit
        for mark in POSSIBLE_BOUNDARY.finditer(window, 0, limit + 1):
            if mark.end() > limit:
                break
            before, after = window[: mark.start()], window[mark.end() : mark.end() + LOOKAHEAD]
            if mark[0] == "\n" and not before.strip():
                continue
            is_complete = is_final or len(after) == LOOKAHEAD
            is_end = is_boundary(self._last_line(before), mark[0], after, is_complete=is_complete)
            if is_end is None:
                return 0
            if is_end:
                return self._end_of_tag(mark.end(), after, is_complete=is_complete)

        if clause_end:
            return clause_end
        if len(window) < limit + LOOKAHEAD and not is_final:
            return 0
        return limit if limit == len(window) else _best_cut(window, limit)

    def _end_of_tag(self, end: int, after: str, *, is_complete: bool) -> int:
        """Where a sentence ends with its closing tag, if it has one. 0 until that is known."""
        rest = after.lstrip(" ")
        for tag in self._closing_tags:
            if rest.startswith(tag):
                return end + after.index(tag) + len(tag)
        may_come = not is_complete and any(tag.startswith(rest) for tag in self._closing_tags)
        return 0 if may_come else end


def _early_clause_end(window: str, lengths: list[int], limit: int) -> int:
    """Where the first sentence may end at a clause, or 0."""
    clause = _EARLY_CLAUSE_END.search(window, bisect_right(lengths, _MIN_EARLY_LENGTH))
    if clause and clause.end() <= limit and not _OPEN_MARKUP.search(window, 0, clause.end()):
        return clause.end()
    return 0


def _best_cut(window: str, limit: int) -> int:
    """Where to cut a sentence that is too long: after a clause, or else after a word."""
    for pattern, start in ((_CLAUSE_END, limit // 3), (_WORD_END, 0)):
        if ends := [pause.end() for pause in pattern.finditer(window, start, limit)]:
            return ends[-1]
    return limit
