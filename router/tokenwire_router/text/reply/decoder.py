"""Decodes one choice's tokens to text in which only a mark's own token reads as that mark.

Where ordinary tokens spell such a mark, `BREAK` goes before its last character, so that no reader
matches it and no text has to wait. The token reader takes the breaks out of the events again.
"""

import re
from collections.abc import Iterable, Mapping

from tokenwire_router.text.reply.detokenizer import Detokenizer

BREAK = "\udbfe"  # half a surrogate pair, which no decoded text holds


class MarkTokens:
    """The added tokens that a reply's marks are made of."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.texts = tuple(texts)
        firsts = {re.escape(text[0]) for text in self.texts}
        self.first_char = re.compile("|".join(sorted(firsts)) or "(?!)")
        ends = (f"{re.escape(text[-1])}(?<={re.escape(text)})" for text in self.texts)
        self._last_char = re.compile("|".join(ends) or "(?!)")
        self._starts = {text[:end] for text in self.texts for end in range(1, len(text))}

    def are_in(self, mark: str) -> bool:
        """Whether a mark has a token, which may be just a part of it."""
        return any(text in mark for text in self.texts)

    def escape(self, text: str) -> str:
        """Breaks each of the tokens that `text` spells."""
        return self._last_char.sub(lambda char: BREAK + char[0], text)

    def find_unfinished(self, text: str) -> str:
        """The longest end of `text` that more text could make into one of the tokens."""
        for first in self.first_char.finditer(text):
            if (end := text[first.start() :]) in self._starts:
                return end
        return ""


NO_MARK_TOKENS = MarkTokens()


class TextDecoder:
    """A detokenizer, with breaks in the marks that ordinary tokens spell."""

    __slots__ = ("_detokenizer", "_find", "_marks", "_token_texts", "_unfinished", "has_breaks")

    def __init__(
        self,
        detokenizer: Detokenizer,
        token_texts: Mapping[int, str] | None = None,
        marks: MarkTokens = NO_MARK_TOKENS,
    ) -> None:
        """`token_texts` overrides the detokenizer: for end tokens, and the tokens of `marks`."""
        self.has_breaks = False  # in any text so far
        self._detokenizer = detokenizer
        self._token_texts = token_texts or {}
        self._marks = marks
        self._find = marks.first_char.search
        self._unfinished = ""  # the start of a mark, which ordinary tokens have spelt

    @property
    def is_idle(self) -> bool:
        """Whether the tokens so far have no bearing on the text of the next."""
        return self._detokenizer.is_idle and not self._unfinished

    def feed(self, token_id: int) -> str:
        """The text that one more token releases."""
        if token_id in self._token_texts:
            held, text = self.finish(), self._detokenizer.feed_text(self._token_texts[token_id])
            if text:
                self._unfinished = ""
            return held + text
        text = self._detokenizer.feed(token_id)
        return self._escape(text) if self._unfinished or self._find(text) else text

    def finish(self) -> str:
        text = self._detokenizer.finish()
        return text and self._escape(text)

    def _escape(self, text: str) -> str:
        marks, before = self._marks, self._unfinished
        self._unfinished = marks.find_unfinished(joined := before + text)
        if (escaped := marks.escape(joined)) == joined:
            return text
        self.has_breaks = True
        return escaped[len(marks.escape(before)) :]
