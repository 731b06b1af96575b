"""Reads one choice's tokens: the text stages in a row, and the memory of what they gave."""

from collections import defaultdict
from collections.abc import Sequence

from tokenwire_router.text.reply.decoder import TextDecoder
from tokenwire_router.text.reply.detokenizer import Detokenizer
from tokenwire_router.text.reply.dialects.scanner import ALWAYS, Find
from tokenwire_router.text.reply.parser import ReplyParser
from tokenwire_router.text.reply.sections import Event, SectionBuilder
from tokenwire_router.text.reply.spec import ReplySpec

_MAX_KNOWN_TEXTS = 1 << 15

NO_TEXTS: dict[int, str] = {}  # never added to


class TokenTables:
    """What is known of single tokens, shared by the choices that read a model's tokens alike.

    `mark_text` holds the special tokens that the parser has to see. None stands for all of them.
    """

    def __init__(
        self, special_tokens: dict[int, str], mark_text: str | None, end_token_ids: frozenset[int]
    ) -> None:
        needed = {
            n: text for n, text in special_tokens.items() if mark_text is None or text in mark_text
        }
        self.token_texts = needed | dict.fromkeys(end_token_ids, "")  # overrides, for a decoder
        # By what the parser is looking for, if there is a parser.
        self.known_texts: dict[Find | None, dict[int, str]] = defaultdict(dict)


class TokenReader:
    """Turns each token into events: through the decoder, and then the parser if there are marks.

    The stages are idle when they hold nothing back. A token that finds them idle, comes out as
    content and leaves them idle would do the same again. So while they are idle, `known_texts` has
    the text of such tokens, and these need not be fed. That is the reply's one fast path.
    """

    __slots__ = ("_decoder", "_parser", "_tables", "known_texts", "sections")

    def __init__(
        self, detokenizer: Detokenizer, stops: Sequence[str], spec: ReplySpec, tables: TokenTables
    ) -> None:
        self.known_texts = NO_TEXTS
        self._decoder = TextDecoder(detokenizer, stops, tables.token_texts)
        self._parser = None if spec.is_plain else ReplyParser(spec)
        self._tables = tables
        self.sections = self._parser.sections if self._parser else SectionBuilder()

    @property
    def has_stopped(self) -> bool:
        """Whether the reply is over: at a stop string, or after the last call that it may have."""
        return self._decoder.stopped or self.sections.is_closed

    @property
    def stop_string(self) -> str | None:
        return self._decoder.stop_string

    def feed(self, token_id: int) -> list[Event]:
        parser, known = self._parser, self.known_texts
        text = self._decoder.feed(token_id)
        is_content = known is not NO_TEXTS and (not parser or parser.is_plain_content(text))
        events: list[Event] = parser.feed(text) if parser else [text] if text else []

        find_mark = parser.find_mark if parser else None
        is_idle = find_mark is not ALWAYS and self._decoder.is_idle
        self.known_texts = self._tables.known_texts[find_mark] if is_idle else NO_TEXTS
        if text and is_content and self.known_texts is known:
            if len(known) == _MAX_KNOWN_TEXTS:
                known.clear()
            known[token_id] = text
        return events

    @property
    def holds_text(self) -> bool:
        """Whether the last token ended in the middle of a character, a stop string or a mark."""
        return not self._decoder.is_idle or bool(self._parser and self._parser.holds_text)

    def finish(self, is_too_long: bool, last_token: str) -> list[Event]:
        """Returns what was held. `last_token` is the text of the last, which may close a call."""
        text = self._decoder.finish()
        if not self._parser:
            return [text] if text else []
        is_cut = is_too_long or self._decoder.stopped
        return self._parser.finish(text, is_cut=is_cut, end_token=last_token)
