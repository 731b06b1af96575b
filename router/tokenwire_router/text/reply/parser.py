"""Sorts the text of a reply into reasoning, content and tool calls, as it comes."""

from tokenwire_router.text.reply.dialects.reader import DialectReader
from tokenwire_router.text.reply.dialects.response_template import TemplateReader
from tokenwire_router.text.reply.dialects.scanner import ALWAYS, Find, Scanner
from tokenwire_router.text.reply.sections import CONTENT, Event, SectionBuilder
from tokenwire_router.text.reply.spec import ReplySpec


class ReplyParser:
    """Takes the text of one token at a time, and returns the events that it makes final.

    A scanner passes the text to the reader of the model's format, which fills `sections`.
    """

    __slots__ = ("_reader", "_scanner", "find_mark", "sections")

    def __init__(self, spec: ReplySpec) -> None:
        # Finds what may begin a mark in plain content. `ALWAYS` matches any text, so that outside
        # plain content no text can skip the parser.
        self.find_mark: Find = ALWAYS
        self.sections = SectionBuilder(stops_at_first_call=not spec.allows_parallel_calls)
        self._reader = _new_reader(spec, self.sections)
        self._scanner = Scanner(self._reader.read)
        if spec.start_of_reply:
            self._scanner.feed(spec.start_of_reply)
            self.sections.leave_prompt(self._scanner.num_held)

    @property
    def holds_text(self) -> bool:
        """Whether the text so far ends in what may be the start of a mark."""
        return bool(self._scanner.num_held)

    def is_plain_content(self, text: str) -> bool:
        """Whether `feed` would return `text` as content, and change nothing."""
        return self.find_mark(text) is None and text[-1:].strip() != ""

    def feed(self, text: str) -> list[Event]:
        scanner, sections = self._scanner, self.sections
        if text:
            scanner.feed(text)
            is_flowing = sections.flowing is CONTENT
            self.find_mark = scanner.bypass_to(sections.write_content) if is_flowing else ALWAYS
        if sections.is_reasoning:
            sections.num_reasoning_tokens += 1
        events, sections.events = sections.events, []
        return events

    def finish(self, text: str = "", *, is_cut: bool = False, end_token: str = "") -> list[Event]:
        """Returns what was held. `is_cut` unless the model chose to stop, with `end_token`."""
        if text:
            self._scanner.feed(text)
        if isinstance(self._reader, TemplateReader):
            self._reader.end_token = end_token
        self._scanner.finish(is_cut=is_cut)
        self.sections.finish()
        events, self.sections.events = self.sections.events, []
        return events


def _new_reader(spec: ReplySpec, sections: SectionBuilder) -> DialectReader | TemplateReader:
    if spec.response_template:
        return TemplateReader(sections, spec.response_template, spec.parameters)
    return DialectReader(
        sections,
        spec.syntaxes,
        spec.parameters,
        spec.turn_marks,
        spec.reasoning,
        answer_is_json=spec.is_constrained,
        streams_calls=spec.streams_calls,
    )
