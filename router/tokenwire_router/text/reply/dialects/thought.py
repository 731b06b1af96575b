"""Reads reasoning, in which a call is only a draft unless it is the last thing in the reply."""

from collections.abc import Container

from tokenwire_router.text.reply.dialects.pending_call import Damaged
from tokenwire_router.text.reply.dialects.scanner import (
    AT_END,
    MarkPattern,
    Reading,
    Scanner,
    TryCalls,
)
from tokenwire_router.text.reply.sections import REASONING, SectionBuilder

_NO_MARKS = MarkPattern.of()


class Thought:
    """One stretch of reasoning. It holds back the calls at its end, until it is clear what follows.

    `clues` are the marks at which `try_calls` may find calls.
    """

    def __init__(
        self,
        sections: SectionBuilder,
        tools: Container[str],
        clues: MarkPattern,
        try_calls: TryCalls,
    ) -> None:
        self._sections = sections
        self._tools = tools
        self._clues = clues
        self._try_calls = try_calls
        self._drafts: list[tuple[str, str]] = []
        self._held: list[str] = []  # the text of the drafts

    def read(
        self, scanner: Scanner, closing: MarkPattern, layout: MarkPattern = _NO_MARKS
    ) -> Reading[bool]:
        """Reads past the closing mark, and returns whether that came. `layout` is not content."""
        sections = self._sections
        if self._tools:
            closer = yield from scanner.pass_until(closing, Scanner(self._read_drafts))
        else:
            closer = yield from scanner.until(closing, sections.write_reasoning)
        are_offered = bool(self._drafts) and all(name in self._tools for name, _ in self._drafts)
        are_calls = are_offered and not scanner.is_cut
        if closer:
            scanner.skip(closer)
            sections.is_reasoning = False
            are_calls = are_offered and (yield from _is_at_end(scanner, layout))
        if are_calls:
            for draft in self._drafts:
                sections.write_call(*draft)
        else:
            self._release()
        if closer:
            sections.end_reasoning()
        return bool(closer)

    def _read_drafts(self, scanner: Scanner) -> Reading[None]:
        while True:
            write = self._write if self._held else self._sections.write_reasoning
            if not (found := (yield from scanner.until(self._clues, write))):
                return
            scanner.keep()
            try:
                drafts = yield from self._try_calls(scanner, found)
            except Damaged:
                drafts = []
            if not (text := scanner.take_kept() or scanner.skip(found)):
                self._clues = _NO_MARKS  # a mark of no length would be found for ever
            elif drafts:
                self._drafts += drafts
                self._held.append(text)
            else:
                self._write(text)

    def _write(self, text: str) -> None:
        if self._held:
            if text.isspace():
                self._held.append(text)
                return
            self._release()
        self._sections.write(REASONING, text)

    def _release(self) -> None:
        """Writes the drafts as the reasoning that they have turned out to be."""
        if self._held:
            self._sections.write(REASONING, "".join(self._held))
        self._held, self._drafts = [], []


def _is_at_end(scanner: Scanner, layout: MarkPattern) -> Reading[bool]:
    """Looks ahead for whether the model stops after nothing but whitespace and `layout`."""
    scanner.keep()
    yield from scanner.take_space()
    while (yield from scanner.take(layout.pattern)):
        yield from scanner.take_space()
    is_at_end = yield from scanner.peek(AT_END)
    scanner.rewind()
    return bool(is_at_end)
