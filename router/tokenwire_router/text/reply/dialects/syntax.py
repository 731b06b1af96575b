"""What a row of the table is made of, and the patterns that follow from its literals."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tokenwire_router.text.reply.dialects.notations import (
    NAME_PATTERN,
    JsonArguments,
    Literals,
    Objects,
    Tags,
    first_literal,
    loosely,
)
from tokenwire_router.text.reply.dialects.scanner import END, MarkPattern, Pattern, any_of, pattern

_BEFORE_A_CALL = r"(?:\]\s*)?(?:[;,]\s*)?(?:\[\s*)?"


def _loosely_spaced(text: str) -> str:
    return r"\s*".join(map(re.escape, text.split()))


@dataclass(frozen=True, eq=False)
class Syntax:
    """One way to write calls: `opener`, each `call` with `separator` between, and `closer`."""

    notation: JsonArguments | Objects | Literals | Tags
    opener: str
    call: str
    closer: str = ""
    separator: str | None = ""  # None: a reply has one call at most
    wraps_each: bool = False  # every call has an opener and a closer of its own
    head_pattern: str = ""  # where what comes before the arguments varies more than `call` shows

    # With no mark to open it, a call is known by how it starts, and by a name that was offered.
    starts_with: str = ""
    only_at_start: bool = False

    @cached_property
    def opening_mark(self) -> str:
        return self.opener.rstrip("[ \n")

    @cached_property
    def closing_mark(self) -> str:
        return self.closer.lstrip(" \n" if isinstance(self.notation, Tags) else "] \n")

    @cached_property
    def clue(self) -> str:
        """The text by which a reader first notices a call."""
        return self.starts_with or self.opening_mark

    @cached_property
    def call_mark(self) -> str:
        """What stands right before a call's name."""
        return first_literal(self.before_arguments) or self.opening_mark

    @cached_property
    def is_json(self) -> bool:
        return isinstance(self.notation, JsonArguments | Objects)

    @cached_property
    def before_arguments(self) -> str:
        return self.call.partition("ARGUMENTS")[0]

    @cached_property
    def after_arguments(self) -> str:
        return self.call.partition("ARGUMENTS")[2]

    @cached_property
    def literals(self) -> tuple[str, ...]:
        """Every literal of the syntax, which together hold all its marks."""
        notation = self.notation
        marks = [self.opener, self.call, self.closer]
        if isinstance(notation, Objects):
            marks += ["[CALL_ID]", "[ARGS]"]
        elif isinstance(notation, Tags):
            marks.append(notation.argument)
        elif isinstance(notation, Literals):
            marks.append(notation.raw_quote)
        return tuple(marks)

    @cached_property
    def opening(self) -> Pattern:
        return pattern(any_of(self.opening_mark) if self.opening_mark else "")

    @cached_property
    def head(self) -> Pattern:
        """The pattern from the opener, or from the last call, up to the arguments."""
        head = self.head_pattern or loosely(self.before_arguments)
        if isinstance(self.notation, Objects):
            head = rf"(?:{NAME_PATTERN}(?:\s*\[CALL_ID\]\s*\w+)?(?:\s*\[ARGS\]\s*)?)?\{{"
        elif isinstance(self.notation, JsonArguments):
            head += r"\s*\{"
        elif isinstance(self.notation, Tags):
            starts = re.escape(self.notation.key_mark), self.notation.json_start.pattern
            head += rf"(?P<ahead>\s*(?:{'|'.join(starts)}|{self._end_of_tags}))"
        return pattern(_BEFORE_A_CALL + head)

    @cached_property
    def tail(self) -> Pattern:
        """The pattern that ends one call. Bare text may hold it, so what follows counts too."""
        if isinstance(self.notation, Tags):
            return pattern(self._end_of_tags)
        if isinstance(self.notation, Literals):
            return pattern(rf"(?P<ahead>\s*(?:[,\]]|{self._block_end}))")
        tail = loosely(self.after_arguments) if isinstance(self.notation, JsonArguments) else ""
        return pattern(tail and rf"\s*{tail}")

    @cached_property
    def closing(self) -> Pattern:
        if mark := re.escape(self.closing_mark):
            return pattern(rf"(?:\]\s*)?(?:[;,]\s*)?(?:{mark}|(?P<ahead>{END}))")
        return pattern(rf"\]|[;,]\s*(?P<ahead>{any_of(END, self.opening_mark)})")

    @cached_property
    def value_marks(self) -> MarkPattern:
        """The marks that matter inside a value between tags."""
        tags = self.notation
        assert isinstance(tags, Tags)
        after_name = re.findall("<[^<>]+>", self.before_arguments.partition("NAME")[2])
        another_call = (
            rf"{re.escape(self.call_mark)}[^<>]+{any_of('>', *after_name)}?"
            rf"(?P<ahead>\s*{re.escape(tags.key_mark)})"
        )
        source = f"(?P<end>{tags.value_end})|{tags.key.pattern}|{another_call}"
        firsts = any_of(tags.closer.strip()[0], tags.key_mark[0], self.call_mark[0])
        return MarkPattern(source, rf"{firsts}|\n(?={firsts}|\Z)")

    @cached_property
    def after_value(self) -> Pattern:
        assert isinstance(self.notation, Tags)
        return pattern(rf"\s*(?:{self.notation.key.pattern}|{self._end_of_tags})")

    @property
    def _block_end(self) -> str:
        return f"(?:{any_of(self.closing_mark)}|(?P<is_unclosed>{END}))"

    @property
    def _end_of_tags(self) -> str:
        next_call = any_of(first_literal(self.before_arguments))
        return rf"{loosely(self.after_arguments)}(?P<ahead>\s*(?:{next_call}|{self._block_end}))"


@dataclass(frozen=True, eq=False)
class TurnMarks:
    """What sets a model's reasoning apart from its answer."""

    opener: str  # empty if the model does not reason
    closer: str
    after_closer: str = ""
    answer_opener: str = ""
    answer_closer: str = ""
    other_layout: tuple[str, ...] = ()
    end_of_turn: str = ""  # follows the answer and the calls, before the end token
    may_skip_opener: bool = False  # a reply without reasoning may begin with the closer alone

    # Layout that has no token, and so is a mark only at the answer's very start or end.
    prefix: str = ""
    suffix: str = ""

    @cached_property
    def layout(self) -> tuple[str, ...]:
        """Marks that no client gets. A new message of the model's may begin after each."""
        marks = (self.after_closer, self.answer_opener, self.answer_closer, self.end_of_turn)
        return tuple(filter(None, (*marks, *self.other_layout)))

    @cached_property
    def opening(self) -> Pattern:
        return pattern(any_of(self.opener.strip()))

    @cached_property
    def before_answer(self) -> Pattern:
        """What may stand between the reasoning, if there is any, and the answer."""
        return pattern(_loosely_spaced(self.prefix) + "(?P<ahead>\\W)" * self.prefix[-1:].isalnum())

    @cached_property
    def after_answer(self) -> Pattern:
        return pattern(rf"{_loosely_spaced(self.suffix)}\s*(?P<ahead>{END})")

    @cached_property
    def closing(self) -> MarkPattern:
        return MarkPattern.of(self.closer)


@dataclass(frozen=True, eq=False)
class Dialect:
    """A row of the table: how one family of models writes calls and reasoning."""

    name: str
    syntax: Syntax  # as the model writes calls, and as a grammar has them written
    also_reads: tuple[Syntax, ...] = ()
    turn_marks: TurnMarks | None = None  # if they are not among the usual think tags
    before_reasoning: str = ""
    call_ids: Literal["any", "nine characters", "ten characters", "name and index"] = "any"
    efforts: tuple[str, ...] = ()  # the levels that the model knows, if its template takes any

    # Names the dialect when a template whose source holds one renders no call.
    clues: tuple[str, ...] = ()
    overrules_probe: bool = False  # these templates do not write what the model writes

    @cached_property
    def syntaxes(self) -> tuple[Syntax, ...]:
        return (self.syntax, *self.also_reads)
