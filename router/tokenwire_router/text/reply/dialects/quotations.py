"""Tells a quoted call from one that is meant, where a dialect's clue for it has no token."""

from functools import lru_cache

from tokenwire_router.text.reply.decoder import MarkTokens
from tokenwire_router.text.reply.dialects.fences import FENCE_MARKS, Fences
from tokenwire_router.text.reply.dialects.scanner import (
    Match,
    Reading,
    Scanner,
    TryCalls,
    as_listed,
    marks_of,
)
from tokenwire_router.text.reply.dialects.syntax import Syntax
from tokenwire_router.text.reply.sections import SectionBuilder


class Quotations:
    """Copies the calls that a reply quotes: in a code fence, or in a wrapper that is only spelt.

    The second is for calls that are read even without their wrapper, whose token is no help then.
    """

    def __init__(
        self,
        sections: SectionBuilder,
        syntaxes: tuple[Syntax, ...],
        layout: tuple[str, ...],
        tokens: MarkTokens,
    ) -> None:
        self._write = sections.write_content
        self._fences = Fences(sections)
        self._tokenless, self._spelt = _sort_clues(syntaxes, tokens)
        self._syntaxes = syntaxes
        self._layout = layout
        self._tokens = tokens
        self._spelt_closer: tuple[str, ...] = ()  # of the wrapper that is being spelt

    @property
    def marks(self) -> tuple[str, ...]:
        """The marks that `read` has to see, besides the clues."""
        return (*FENCE_MARKS, *self._spelt, *self._spelt_closer) if self._tokenless else ()

    def read(self, scanner: Scanner, found: Match, try_calls: TryCalls) -> Reading[bool]:
        """Copies what was found as content. False if it is neither a quotation nor of `marks`."""
        mark = as_listed(found)
        if mark in FENCE_MARKS and self._tokenless:
            yield from self._fences.read_mark(scanner, found)
        elif syntax := self._spelt.get(mark):
            self._write(scanner.skip(found))
            self._write((yield from scanner.take_space()))
            if syntax.closing_mark and (yield from scanner.peek(syntax.head)):
                self._spelt_closer = (self._tokens.escape(syntax.closing_mark),)
        elif mark in self._spelt_closer:
            self._spelt_closer = ()
            self._write(scanner.skip(found))
        elif mark not in self._tokenless:
            self._spelt_closer = ()
            return False
        elif self._spelt_closer:
            self._write(scanner.skip(found))
        else:
            clues = (syntax.clue for syntax in self._syntaxes if not syntax.only_at_start)
            marks = marks_of(*clues, *self._layout, *FENCE_MARKS)
            return (
                yield from self._fences.read_quotation(
                    scanner, marks, lambda clue: as_listed(clue) not in self._layout, try_calls
                )
            )
        return True


@lru_cache(64)
def _sort_clues(
    syntaxes: tuple[Syntax, ...], tokens: MarkTokens
) -> tuple[set[str], dict[str, Syntax]]:
    """The clues that have no token, and the others as ordinary tokens would spell them."""
    anywhere = [syntax for syntax in syntaxes if not syntax.only_at_start]
    if any(syntax.clue.startswith(FENCE_MARKS) for syntax in anywhere):
        return set(), {}  # a fence is then how the model makes a call
    tokenless = {syntax.clue for syntax in anywhere if not tokens.are_in(syntax.clue)}
    return tokenless, {tokens.escape(s.clue): s for s in anywhere if s.clue not in tokenless}
