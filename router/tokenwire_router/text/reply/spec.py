"""What one request's replies may hold besides plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenwire_router.conversation import Tool
from tokenwire_router.text.reply.dialects.json_schema.validator import StrictParameters
from tokenwire_router.text.reply.dialects.reader import ReasoningState
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate
from tokenwire_router.text.reply.dialects.schemas import Parameters
from tokenwire_router.text.reply.dialects.syntax import Dialect, Syntax, TurnMarks


@dataclass(frozen=True)
class ReplySpec:
    """Tells the parser which marks to look for in a reply, and the grammar which to allow."""

    tools: Sequence[Tool] = ()  # those that may be called
    allows_parallel_calls: bool = True
    is_constrained: bool = False  # by a grammar, so a mark inside a JSON answer is only text
    has_text_grammar: bool = False  # the constrained answer is not JSON
    streams_calls: bool = False
    dialect: Dialect | None = None
    turn_marks: TurnMarks | None = None
    reasoning: ReasoningState = "off"
    response_template: ResponseTemplate | None = None  # reads the reply in place of the dialect
    start_of_reply: str = ""  # what the prompt holds of a section that the reply is to finish

    @property
    def syntaxes(self) -> tuple[Syntax, ...]:
        """The ways in which the reply may write calls."""
        return self.dialect.syntaxes if self.dialect and self.tools else ()

    @property
    def has_strict_tools(self) -> bool:
        return any(tool.is_strict for tool in self.tools)

    @property
    def has_layout(self) -> bool:
        """Whether there may be marks around the answer."""
        return bool((marks := self.turn_marks) and (marks.layout or marks.prefix or marks.suffix))

    @property
    def is_plain(self) -> bool:
        """Whether all of the reply is content, so that it needs no parser."""
        return self.reasoning == "off" and not (
            self.has_layout or self.syntaxes or self.response_template
        )

    @property
    def reasoning_closer(self) -> str:
        """What the model writes to stop reasoning. Empty if it cannot reason in this reply."""
        marks = self.turn_marks
        return marks.closer + marks.after_closer if marks and self.reasoning != "off" else ""

    @property
    def starts_in_reasoning(self) -> bool:
        """Whether the prompt has opened the reasoning."""
        if template := self.response_template:
            return template.opens_reasoning(self.start_of_reply)
        return self.reasoning in ("opened", "begun")

    @cached_property
    def held_tools(self) -> frozenset[str]:
        """The names of the tools that `streams_calls` does not apply to."""
        return frozenset(tool.name for tool in self.tools if tool.holds_calls)

    @cached_property
    def parameters(self) -> dict[str, Parameters]:
        """Each tool's parameters, by its name."""
        return {
            tool.name: (StrictParameters if tool.is_strict else Parameters)(tool.parameters)
            for tool in self.tools
        }

    @property
    def mark_text(self) -> str:
        """A text that holds every mark which matters in the reply."""
        literals = [literal for syntax in self.syntaxes for literal in syntax.literals]
        if marks := self.turn_marks:
            literals += (*marks.layout, marks.prefix, marks.suffix)
            literals += () if self.reasoning == "off" else (marks.opener, marks.closer)
        if self.response_template:
            literals.append(self.response_template.mark_text)
        return "\0".join(literals)

    def mark_ids(self, added_token_ids: Mapping[str, int]) -> dict[str, int]:
        return find_mark_ids(self.mark_text, added_token_ids)


def find_mark_ids(mark_text: str, added_token_ids: Mapping[str, int]) -> dict[str, int]:
    """The added tokens that are marks. Some vocabularies also add words, or runs of spaces."""
    found = ((text, n) for text, n in added_token_ids.items() if text in mark_text)
    return {text: n for text, n in found if len(text.strip()) > 1 and not text.isalnum()}


PLAIN_TEXT = ReplySpec()
