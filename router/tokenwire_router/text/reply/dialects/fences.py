"""Follows the code fences of the content, to tell a quoted call from one that is meant.

This is only for calls whose opening mark has no token. Any other shows by its token that it is
meant.
"""

from collections.abc import Callable

from tokenwire_router.text.reply.dialects.pending_call import Damaged
from tokenwire_router.text.reply.dialects.scanner import (
    END,
    MarkPattern,
    Match,
    Reading,
    Scanner,
    TryCalls,
    marks_of,
    pattern,
)
from tokenwire_router.text.reply.sections import SectionBuilder

FENCE_MARKS = ("```", "~~~")
_MOST_DAMAGED_CALLS = 8  # each may be read to the reply's end before it shows the damage
_FENCE_LINE = pattern(rf"(?P<run>`++|~++)(?P<ahead>(?P<info>[^`\n{END}]*)[\n{END}])")


class Fences:
    """The fence that is open in a reply's content, by the rules of Markdown."""

    def __init__(self, sections: SectionBuilder) -> None:
        self._sections = sections
        self._run = ""  # the backticks or tildes that opened it
        self._indent = 0
        self._may_close = False
        self._num_damaged_calls = 0

    @property
    def opening_line(self) -> str:
        """A line that would open the same fence. Empty if none is open."""
        return self._run and f"{' ' * self._indent}{self._run}\n"

    def read_mark(self, scanner: Scanner, found: Match) -> Reading[None]:
        """Copies one of `FENCE_MARKS`, and notes if it opens or closes a fence."""
        line = yield from scanner.peek(_FENCE_LINE)
        _, starts_line, indent = self._sections.space_before.rpartition("\n")
        if line and self._run:
            if starts_line and len(indent) < self._indent + 4 and self._is_closer(line):
                self._run, self._may_close = "", False
        # Models also open a fence after a list's bullet, or at the end of a sentence.
        elif line and (starts_line or (indent and " " not in line["info"].strip())):
            self._run, self._indent, self._may_close = line["run"], len(indent), True
        self._sections.write_content(scanner.skip(line or found))

    def read_quotation(
        self,
        scanner: Scanner,
        marks: MarkPattern,
        is_clue: Callable[[Match], bool],
        try_calls: TryCalls,
    ) -> Reading[bool]:
        """Copies the call that comes next as content, if an open fence closes after it.

        Otherwise it reads nothing, and returns False. `marks` holds `FENCE_MARKS`, the clues of
        calls, and any marks that end the message.
        """
        if not self._may_close:
            return False
        held: list[str] = []
        are_calls_whole = self._num_damaged_calls < _MOST_DAMAGED_CALLS
        while found := (yield from scanner.until(marks, held.append)):
            if found[0] in FENCE_MARKS:
                line = yield from scanner.peek(_FENCE_LINE)
                held.append(scanner.skip(line or found))
                if line and line["run"].startswith(self._run) and not line["info"][:1].isalnum():
                    self._run = ""
                    break
            elif not (found[0] and is_clue(found)):
                break
            elif are_calls_whole:  # skipped whole, since a fence among its values closes nothing
                scanner.keep()
                try:
                    yield from try_calls(scanner, found)
                    held.append(scanner.take_kept())
                except Damaged:
                    scanner.rewind()
                    are_calls_whole = False
                    self._num_damaged_calls += 1
            else:
                held.append(scanner.skip(found))
        self._may_close = False
        # A reply that was cut might have closed the fence yet.
        if is_quoted := bool(held) and (not self._run or scanner.is_cut):
            self._sections.write_content("".join(held))
        else:
            scanner.put_back("".join(held))
        return is_quoted

    def _is_closer(self, line: Match) -> bool:
        return line["run"].startswith(self._run) and not line["info"].strip()


def find_open_fence(text: str) -> str:
    """A line that opens the fence in which `text` ends. Empty if it ends in none."""
    if not any(mark in text for mark in FENCE_MARKS):
        return ""
    sections = SectionBuilder()
    fences = Fences(sections)

    def read(scanner: Scanner) -> Reading[None]:
        while found := (yield from scanner.until(marks_of(*FENCE_MARKS), sections.write_content)):
            yield from fences.read_mark(scanner, found)

    scanner = Scanner(read)
    scanner.feed(text)
    scanner.finish(is_cut=False)
    return fences.opening_line
