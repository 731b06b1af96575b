"""Reads one choice's tokens: the text stages in a row, and the memory of what they gave."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tokenwire_router.text.reply.decoder import BREAK, MarkTokens, TextDecoder
from tokenwire_router.text.reply.detokenizer import Detokenizer
from tokenwire_router.text.reply.dialects.scanner import ALWAYS, Find
from tokenwire_router.text.reply.parser import ReplyParser
from tokenwire_router.text.reply.sections import Event, SectionBuilder
from tokenwire_router.text.reply.spec import ReplySpec, find_mark_ids
from tokenwire_router.text.reply.stops import ContentStops

_MAX_KNOWN_TEXTS = 1 << 15

NO_TEXTS: dict[int, str] = {}  # never added to


class TokenTables:
    """What is known of single tokens, shared by the choices that read a model's tokens alike.

    `mark_text` holds the marks. The parser also sees `shown_tokens`, which decoding would skip.
    """

    def __init__(
        self,
        added_token_ids: Mapping[str, int],
        mark_text: str,
        shown_tokens: dict[int, str],
        end_token_ids: frozenset[int],
    ) -> None:
        mark_ids = find_mark_ids(mark_text, added_token_ids)
        self.marks = MarkTokens(mark_ids)
        needed = shown_tokens | {n: text for text, n in mark_ids.items()}
        self.token_texts = needed | dict.fromkeys(end_token_ids, "")  # overrides, for a decoder
        # By whether they are reasoning, and what the parser is looking for.
        self.known_texts: dict[tuple[bool, tuple[Find, ...]], dict[int, str]] = defaultdict(dict)


class TokenReader:
    """Turns each token into events: through the decoder, the parser and the stop strings.

    The stages are idle when they hold nothing back. A token that finds them idle, comes out as
    content or reasoning and leaves them idle would do the same again. So while they are idle,
    `known_texts` has the text of such tokens, and these need not be fed. That is the reply's one
    fast path.
    """

    __slots__ = ("_decoder", "_parser", "_stops", "_tables", "known_texts", "sections")

    def __init__(
        self,
        detokenizer: Detokenizer,
        spec: ReplySpec,
        tables: TokenTables,
        stops: Sequence[str] = (),
        min_tokens: int = 0,
    ) -> None:
        self.known_texts = NO_TEXTS
        self._decoder = TextDecoder(detokenizer, tables.token_texts, tables.marks)
        self._parser = None if spec.is_plain else ReplyParser(spec, tables.marks)
        self._tables = tables
        self.sections = self._parser.sections if self._parser else SectionBuilder()
        self._stops = ContentStops(stops, min_tokens, self.sections) if stops else None

    @property
    def stop_string(self) -> str | None:
        return self._stops.matcher.matched if self._stops else None

    def feed(self, token_id: int) -> list[Event]:
        """The events that one more token makes final. Feed no more once the sections are closed."""
        decoder, parser, stops, known = self._decoder, self._parser, self._stops, self.known_texts
        text = decoder.feed(token_id)
        is_plain = known is not NO_TEXTS and (not parser or parser.is_plain(text))
        events: list[Event] = parser.feed(text) if parser else [text] if text else []
        if decoder.has_breaks:
            events = _without_breaks(events)
        if stops:
            is_last_early_token = stops.num_early_tokens == 1
            events = stops.feed(events + parser.release_space() if parser else events)
            if is_last_early_token and parser:
                stops.exempt_held(parser.num_held)

        finders = parser.mark_finders if parser else ()
        if ALWAYS in finders or not decoder.is_idle or (stops and not stops.is_idle):
            self.known_texts = NO_TEXTS
            return events
        state, tables = (self.sections.is_reasoning, finders), self._tables.known_texts
        if is_plain and tables[state] is known and events == [text]:
            if len(known) == _MAX_KNOWN_TEXTS:
                known = tables[state] = {}  # others may yet `count` by the old one
            known[token_id] = text
        self.known_texts = tables[state]
        return events

    def count(self, token_ids: Sequence[int]) -> None:
        """Takes note of known tokens that were not fed. Only reasoning needs this."""
        if self._parser:
            self._parser.count(map(self.known_texts.__getitem__, token_ids), len(token_ids))

    @property
    def holds_text(self) -> bool:
        """Whether the last token ended in the middle of a character or a mark."""
        return not self._decoder.is_idle or bool(self._parser and self._parser.holds_text)

    def finish(self, is_too_long: bool, last_token: str, *, owes_answer: bool) -> list[Event]:
        """Returns what was held. `last_token` is the text of the last, which may close a call.

        If the model `owes_answer`, and never closed the reasoning, that is also its content.
        """
        if self.stop_string:
            if self._parser:
                self._parser.close()
            return []
        text = self._decoder.finish()
        events: list[Event] = [text] if text else []
        if parser := self._parser:
            events = parser.finish(text, is_cut=is_too_long, end_token=last_token)
            events += parser.repeat_unclosed_reasoning() if owes_answer else []
            events = _without_breaks(events)
        return self._stops.finish(events) if self._stops else events


def _without_breaks(events: list[Event]) -> list[Event]:
    mended = (event.replace(BREAK, "") if isinstance(event, str) else event for event in events)
    return [event for event in mended if event]
