"""Lets a reader be written as if it had the whole text, though the text comes in pieces.

A reader is a generator, which yields whenever it needs more. What it sees never depends on how the
text was grouped, and it looks at most `_WINDOW` characters ahead, which keeps reading linear.
"""

import re
from collections.abc import Callable, Generator
from functools import lru_cache, partial
from typing import TypeVar

import regex

T = TypeVar("T")
Reading = Generator[None, None, T]
Write = Callable[[str], object]
Find = Callable[[str], object]  # gives None if a text holds nothing of note

# No pattern that a reader peeks at may have a match that begins a longer one: the shorter would win
# in a stream. What only has to follow a match goes in a group named `ahead`.
Pattern = regex.Pattern[str]
Match = regex.Match[str]
# Reads the calls at a mark that was just found, and writes nothing. Gives each name and arguments.
TryCalls = Callable[["Scanner", Match], Reading[list[tuple[str, str]]]]

END = "\ud800"  # stands, for patterns, where the model chose to stop; no decoded text holds it
_WINDOW = 1024
_BEHIND = 32  # kept for a model's own patterns, which may look back
# Models slip after a word inside a mark, as in `<|channel|>commentary?<|message|>`.
_STRAY = r"[?!.,:;*]{0,3}"
_WORD_IN_MARK = re.compile(rf"(?<=>)(\w+){_STRAY}(?=[< ])")
_NOT_SPACE = re.compile(r"\S")
ALWAYS = re.compile("").search
_NEVER = re.compile("(?!)").search


def pattern(source: str) -> Pattern:
    return regex.compile(source, regex.DOTALL)


AT_END = pattern(f"(?P<ahead>{END})")


class MarkPattern:
    """The marks that end a run of text. Text in which `hint` finds nothing is not examined."""

    def __init__(self, source: str, hint: str | None = None) -> None:
        self.pattern = pattern(source)
        self.may_grow = hint is None  # a model's own pattern, of which nothing is known
        self.find: Callable[..., re.Match[str] | Match | None] = (
            partial(self.pattern.search, partial=True) if hint is None else re.compile(hint).search
        )

    @classmethod
    def of(cls, *literals: str) -> "MarkPattern":
        firsts = sorted({literal[0] for literal in literals})
        return cls(any_of(*literals), any_of(*firsts))


marks_of = lru_cache(1024)(MarkPattern.of)  # its arguments come from the models alone


def any_of(*literals: str) -> str:
    return f"(?:{'|'.join(map(_spelling, filter(None, literals))) or '(?!)'})"


def _spelling(literal: str) -> str:
    parts = enumerate(_WORD_IN_MARK.split(literal))
    return "".join(re.escape(part) + _STRAY * (index % 2) for index, part in parts)


def as_listed(found: Match) -> str:
    """The literal that `any_of` matched, without the stray punctuation that it allows."""
    return _WORD_IN_MARK.sub(r"\1", found[0])


def discard(text: str) -> None:
    """A `Write` for text that nobody is to get."""


class Scanner:
    """Holds the unread text of one reader, and resumes the reader whenever more is fed."""

    __slots__ = (
        "_at",
        "_find",
        "_inner",
        "_kept",
        "_kept_from",
        "_reading",
        "_text",
        "_write",
        "has_ended",
        "is_cut",
    )

    def __init__(self, read: Callable[["Scanner"], Reading[object]]) -> None:
        self.has_ended = False
        self.is_cut = False
        self._text = ""
        self._at = 0
        self._kept: list[str] | None = None
        self._kept_from = 0
        # While the reader only copies text, a piece in which `_find` sees nothing bypasses it.
        self._find: Find = ALWAYS
        self._write: Write = discard
        self._inner: Scanner | None = None  # the scanner that it copies to, if any
        self._reading = self._run(read)

    def feed(self, piece: str) -> None:
        if self._kept is not None:
            self._kept.append(piece)
        if self._find(piece) is None:
            self._write(piece)
        else:
            start = max(0, self._at - _BEHIND)
            self._text, self._at = self._text[start:] + piece, self._at - start
            next(self._reading, None)

    def bypass_to(self, write: Write) -> tuple[Find, ...]:
        """Searches that find nothing in a piece which `feed` would now just pass to `write`."""
        if self._kept is not None:
            return (ALWAYS,)
        if self._inner:
            return self._find, *self._inner.bypass_to(write)
        return (self._find if self._write == write else ALWAYS,)

    def finish(self, *, is_cut: bool) -> None:
        self.has_ended, self.is_cut = True, is_cut
        next(self._reading, None)

    def close(self) -> None:
        """Drops the reader where it is. While it waits, it holds the scanner in a cycle."""
        self._reading.close()
        self._write = discard
        if self._inner:
            self._inner.close()

    def _run(self, read: Callable[["Scanner"], Reading[object]]) -> Reading[None]:
        yield from read(self)
        self._find, self._write, self._kept = _NEVER, discard, None

    def until(self, marks: MarkPattern, write: Write) -> Reading[Match | None]:
        """Copies text up to the first of `marks`, and stops before it. None at the end."""
        while True:
            text, start = self._text, self._at
            self._at, match = self._search(marks)
            if self._at > start:
                write(text[start : self._at])
            if match or self.has_ended:
                return match
            if self._at == len(text) and not marks.may_grow:
                self._find, self._write = marks.find, write
            yield
            self._find = ALWAYS

    def pass_until(self, marks: MarkPattern, inner: "Scanner") -> Reading[Match | None]:
        """Feeds `inner` the text up to the first of `marks`, and ends it there."""
        self._inner = inner
        found = yield from self.until(marks, inner.feed)
        self._inner = None
        inner.finish(is_cut=bool(found) or self.is_cut)
        return found

    def _search(self, marks: MarkPattern) -> tuple[int, Match | None]:
        """Where the first mark is, or where one may yet turn out to be."""
        text, at = self._text, self._at
        while (hint := marks.find(text, at)) and (at := hint.start()) < len(text):
            may_go_on = not self.has_ended and len(text) < at + _WINDOW
            if match := marks.pattern.match(text, at, at + _WINDOW, partial=may_go_on):
                may_grow = marks.may_grow and may_go_on and match.end() == len(text)
                return at, None if match.partial or may_grow else match
            at += 1
        return len(text), None

    def peek(self, wanted: Pattern) -> Reading[Match | None]:
        """Matches `wanted` at the present place, without moving past it."""
        while True:
            window = self._text[self._at : self._at + _WINDOW]
            if len(window) == _WINDOW or self.is_cut:
                return wanted.match(window)
            if self.has_ended:
                return wanted.match(window + END)
            match = wanted.match(window, partial=True)
            if not (match and match.partial):
                return match
            yield

    def take(self, wanted: Pattern) -> Reading[Match | None]:
        """Moves past `wanted`, if that is what comes next."""
        if match := (yield from self.peek(wanted)):
            self.skip(match)
        return match

    def skip(self, match: Match) -> str:
        """Moves past what was just found, and gives its text."""
        ahead = match.start("ahead") if "ahead" in match.re.groupindex else -1
        start = self._at
        self._at += (match.end() if ahead < 0 else ahead) - match.start()
        return self._text[start : self._at]

    def take_space(self) -> Reading[str]:
        """Moves past any whitespace, and returns it."""
        spaces = []
        while True:
            found = _NOT_SPACE.search(self._text, self._at)
            end = found.start() if found else len(self._text)
            spaces.append(self._text[self._at : end])
            self._at = end
            if found or self.has_ended:
                return "".join(spaces)
            yield

    def keep(self) -> None:
        """Remembers the text from here on, in case it is not what it seems to be."""
        self._kept, self._kept_from = [self._text], self._at

    def forget(self) -> None:
        self._kept = None

    def rewind(self) -> None:
        """Goes back to the last `keep`."""
        kept, self._kept = self._kept, None
        assert kept
        if len(kept) == 1:
            self._text, self._at = kept[0], self._kept_from
        else:
            self._text, self._at = kept[0][self._kept_from :] + "".join(kept[1:]), 0

    def take_kept(self) -> str:
        """Gives what was read since the last `keep`."""
        num_unread = len(self._text) - self._at
        self.rewind()
        start, self._at = self._at, len(self._text) - num_unread
        return self._text[start : self._at]

    def put_back(self, text: str) -> None:
        """Has `text`, which was the last to be read, come next again."""
        self._text, self._at = text + self._text[self._at :], 0

    @property
    def num_held(self) -> int:
        """How many of the characters fed may still be written."""
        if self._kept is None:
            return len(self._text) - self._at
        return sum(map(len, self._kept)) - self._kept_from
