"""Sorts the text of a reply into reasoning, content and tool calls, as it comes."""

from collections.abc import Iterable

from tokenwire_router.text.reply.decoder import NO_MARK_TOKENS, MarkTokens
from tokenwire_router.text.reply.dialects.reader import DialectReader
from tokenwire_router.text.reply.dialects.response_template import TemplateReader
from tokenwire_router.text.reply.dialects.scanner import ALWAYS, Find, Scanner
from tokenwire_router.text.reply.sections import CONTENT, Event, SectionBuilder
from tokenwire_router.text.reply.spec import ReplySpec

_MAX_TOKENS_OF_LAYOUT = 16


class ReplyParser:
    """Takes the text of one token at a time, and returns the events that it makes final.

    A scanner passes the text to the reader of the model's format, which fills `sections`.
    """

    __slots__ = ("_max_spaces", "_reader", "_scanner", "_thought", "mark_finders", "sections")

    def __init__(self, spec: ReplySpec, tokens: MarkTokens = NO_MARK_TOKENS) -> None:
        # These find what may begin a mark in plain content or reasoning. `ALWAYS` matches any text,
        # so that elsewhere no text can skip the parser.
        self.mark_finders: tuple[Find, ...] = (ALWAYS,)
        self.sections = SectionBuilder(stops_at_first_call=not spec.allows_parallel_calls)
        self._reader = _new_reader(spec, self.sections, tokens)
        # The reasoning that the prompt opened, which may turn out to be the answer.
        self._thought: list[Event] | None = [] if spec.starts_in_reasoning else None
        has_layout = spec.response_template or spec.has_layout
        self._max_spaces = _MAX_TOKENS_OF_LAYOUT if spec.tools or has_layout else 0
        self._scanner = Scanner(self._reader.read)
        if spec.start_of_reply:
            self._scanner.feed(spec.start_of_reply)
            self.sections.leave_prompt(self._scanner.num_held)

    @property
    def holds_text(self) -> bool:
        """Whether the text so far ends in what may be the start of a mark."""
        return bool(self._scanner.num_held)

    def is_plain(self, text: str) -> bool:
        """Whether `feed` would return `text` as it is, and change no more than `count` does."""
        return text[-1:].strip() != "" and not any(find(text) for find in self.mark_finders)

    def count(self, events: Iterable[Event], num_tokens: int) -> None:
        """Takes note of tokens that may be reasoning. Plain ones need no more than this."""
        if self.sections.is_reasoning:
            self.sections.num_reasoning_tokens += num_tokens
            if self._thought is not None:
                self._thought += events

    def feed(self, text: str) -> list[Event]:
        scanner, sections = self._scanner, self.sections
        if text:
            scanner.feed(text)
            if sections.flowing is CONTENT:
                self.mark_finders = scanner.bypass_to(sections.write_content)
            elif sections.flowing:
                self.mark_finders = scanner.bypass_to(sections.write_reasoning)
            else:
                self.mark_finders = (ALWAYS,)
        events, sections.events = sections.events, []
        if sections.is_reasoning:
            self.count(events, 1)
        return events

    def release_space(self) -> list[Event]:
        """The content's last whitespace, for the stop strings, if no mark is likely to drop it."""
        return self.sections.release_space(self._max_spaces)

    @property
    def num_held(self) -> int:
        """How many of the characters so far may yet come out as content."""
        num_reasoned = len(self._unclosed_reasoning)
        return num_reasoned + len(self.sections.held_space) + self._scanner.num_held

    def finish(self, text: str = "", *, is_cut: bool = False, end_token: str = "") -> list[Event]:
        """Returns what was held. `is_cut` unless the model chose to stop, with `end_token`."""
        if text:
            self._scanner.feed(text)
        if isinstance(self._reader, TemplateReader):
            self._reader.end_token = end_token
        self._scanner.finish(is_cut=is_cut)
        self.sections.finish()
        events, self.sections.events = self.sections.events, []
        if self._thought is not None:
            self._thought += events
        return events

    def close(self) -> None:
        """Takes the place of `finish` if nothing more of the reply is wanted."""
        self._scanner.close()

    def repeat_unclosed_reasoning(self) -> list[Event]:
        """After `finish`, the reasoning again as content, if the model never closed it."""
        text = self._unclosed_reasoning
        return [CONTENT, text] if text else []

    @property
    def _unclosed_reasoning(self) -> str:
        sections = self.sections
        if not (self._thought and sections.is_reasoning) or sections.has_ended_reasoning:
            return ""
        return "".join(event for event in self._thought if isinstance(event, str))


def _new_reader(
    spec: ReplySpec, sections: SectionBuilder, tokens: MarkTokens
) -> DialectReader | TemplateReader:
    if spec.response_template:
        return TemplateReader(sections, spec.response_template, spec.parameters, tokens)
    return DialectReader(
        sections,
        spec.syntaxes,
        spec.parameters,
        spec.turn_marks,
        spec.reasoning,
        tokens,
        answer_is_json=spec.is_constrained and not spec.has_text_grammar,
        streams_calls=spec.streams_calls,
        held_tools=spec.held_tools if spec.streams_calls else (),
    )
