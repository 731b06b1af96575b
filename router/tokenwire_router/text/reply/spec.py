"""What one request's replies may hold besides plain text, and the parser that finds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenwire_router.text.reply.dialects.reader import DialectReader, Thinking
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate, TemplateReader
from tokenwire_router.text.reply.dialects.scanner import ALWAYS, Find, Scanner
from tokenwire_router.text.reply.dialects.schemas import Parameters
from tokenwire_router.text.reply.dialects.syntax import Dialect, Syntax, TurnMarks
from tokenwire_router.text.reply.sections import CONTENT, Event, SectionWriter


@dataclass(frozen=True)
class ReplyFormat:
    tools: Sequence[dict[str, Any]] = ()  # those that may be called, as OpenAI lays them out
    allows_parallel_calls: bool = True
    is_constrained: bool = False  # by a grammar, so a mark inside a JSON answer is only text
    streams_calls: bool = False
    dialect: Dialect | None = None
    turn_marks: TurnMarks | None = None
    thinking: Thinking = "off"
    template: ResponseTemplate | None = None  # reads the reply in place of the dialect
    start_of_reply: str = ""  # what the prompt holds of a section that the reply is to finish

    @property
    def syntaxes(self) -> tuple[Syntax, ...]:
        return self.dialect.syntaxes if self.dialect and self.tools else ()

    @property
    def is_plain(self) -> bool:
        has_layout = self.turn_marks and self.turn_marks.layout
        return self.thinking == "off" and not (has_layout or self.syntaxes or self.template)

    @property
    def reasoning_closer(self) -> str:
        """What the model writes to stop reasoning. Empty if it cannot reason in this reply."""
        marks = self.turn_marks
        return marks.closer + marks.after_closer if marks and self.thinking != "off" else ""

    @cached_property
    def parameters(self) -> dict[str, Parameters]:
        functions = (tool["function"] for tool in self.tools)
        return {function["name"]: Parameters(function.get("parameters")) for function in functions}

    @property
    def spelling(self) -> str:
        """A text that holds every mark which matters in the reply."""
        literals = [literal for syntax in self.syntaxes for literal in syntax.literals]
        if marks := self.turn_marks:
            literals += marks.layout
            literals += () if self.thinking == "off" else (marks.opener, marks.closer)
        return "\0".join(literals)

    def mark_ids(self, added_token_ids: Mapping[str, int]) -> dict[str, int]:
        """Those that are marks. Some vocabularies also add words, or runs of spaces."""
        spelling = self.spelling
        found = ((text, n) for text, n in added_token_ids.items() if text in spelling)
        return {text: n for text, n in found if len(text.strip()) > 1 and not text.isalnum()}


PLAIN_TEXT = ReplyFormat()


class ReplyParser:
    """Takes the text of one token at a time, and gives the events that it makes final."""

    __slots__ = ("_reader", "_scanner", "find_mark", "num_reasoning_tokens", "writer")

    def __init__(self, reply: ReplyFormat) -> None:
        self.num_reasoning_tokens = 0
        self.find_mark: Find = ALWAYS  # until content flows, and then what would stop it
        self.writer = SectionWriter(stops_at_first_call=not reply.allows_parallel_calls)
        self._reader = _new_reader(reply, self.writer)
        self._scanner = Scanner(self._reader.read)
        if reply.start_of_reply:
            self._scanner.feed(reply.start_of_reply)
            self.writer.leave_prompt(self._scanner.num_held)

    @property
    def has_cut_call(self) -> bool:
        """Whether the last call was streamed, and then cut short or found damaged."""
        return self.writer.has_cut_call

    @property
    def num_unread_calls(self) -> int:
        return self.writer.num_unread_calls

    def passes(self, text: str) -> bool:
        """Whether `feed` would only give this back as content, so that it need not be fed."""
        return self.find_mark(text) is None and text[-1:].strip() != ""

    def feed(self, text: str) -> list[Event]:
        scanner, writer = self._scanner, self.writer
        if text:
            scanner.feed(text)
            is_flowing = writer.flowing is CONTENT
            self.find_mark = scanner.bypass_to(writer.write_content) if is_flowing else ALWAYS
        if writer.is_reasoning:
            self.num_reasoning_tokens += 1
        events, writer.events = writer.events, []
        return events

    def finish(self, text: str = "", *, is_cut: bool = False, end_token: str = "") -> list[Event]:
        """`is_cut` unless the model chose to stop, in which case `end_token` spells how."""
        if text:
            self._scanner.feed(text)
        if isinstance(self._reader, TemplateReader):
            self._reader.end_token = end_token
        self._scanner.finish(is_cut=is_cut)
        self.writer.finish()
        events, self.writer.events = self.writer.events, []
        return events


def _new_reader(reply: ReplyFormat, writer: SectionWriter) -> DialectReader | TemplateReader:
    if reply.template:
        return TemplateReader(writer, reply.template, reply.parameters)
    return DialectReader(
        writer,
        reply.syntaxes,
        reply.parameters,
        reply.turn_marks,
        reply.thinking,
        answer_is_json=reply.is_constrained,
        streams_calls=reply.streams_calls,
    )
