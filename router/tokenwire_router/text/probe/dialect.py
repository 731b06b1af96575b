"""Chooses a model's dialect: the one that reads back a call which its own template has written."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from tokenwire_router.text.probe.samples import (
    ARGUMENTS,
    TOOL,
    TOOLS,
    Render,
    answer,
    calling,
    user,
)
from tokenwire_router.text.probe.switches import SwitchProbe
from tokenwire_router.text.prompt.reshape import with_call_ids, with_text_arguments
from tokenwire_router.text.reply.dialects.notations import JsonArguments, Tags
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate
from tokenwire_router.text.reply.dialects.syntax import Dialect, Syntax, TurnMarks
from tokenwire_router.text.reply.dialects.table import DIALECTS, THINK_TAGS
from tokenwire_router.text.reply.parser import ReplyParser
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.text.reply.spec import ReplySpec
from tokenwire_router.typedefs import Json

NAME = TOOL.name


class DialectProbe:
    """Has a chat template write a tool call, and tries the rows of the table on it."""

    def __init__(self, render: Render, source: str, added_tokens: dict[str, bool]) -> None:
        """`added_tokens` tells for each whether it is special."""
        self.render = render
        self.source = source
        self.added_tokens = added_tokens
        self.switches = SwitchProbe(render, source)
        self._written: Callable[[str, bool], str] = cache(self._write_call)
        self.start_of_turn = self._after_question([user("Q")], add_generation_prompt=True)
        self._ending = (
            self._after_question([user("Q"), answer("A")]).partition("probe-A")[2].strip()
        )

    def choose(self) -> Dialect | None:
        """The row that reads the call. If the template writes none, its source may give a clue."""
        clued = [row for row in DIALECTS.values() if any(c in self.source for c in row.clues)]
        if overruling := [row for row in clued if row.overrules_probe]:
            return overruling[0]
        if proven := self._best_of(DIALECTS.values()):
            return proven
        styles = ("any", "nine characters")
        calls = (self._written(style, as_text) for style in styles for as_text in (False, True))
        return None if any(NAME in text for text in calls) else next(iter(clued), None)

    def confirms(self, dialect: Dialect | None) -> bool:
        """Whether `dialect` reads back the call that the template writes."""
        return bool(dialect and self._best_of([dialect]))

    def _best_of(self, rows: Collection[Dialect]) -> Dialect | None:
        """The row that reads the call. Of several, the one whose layout is most like it wins."""
        proven = [row for row in rows if self._reads(row, False) or self._reads(row, True)]
        return max(proven, key=self._likeness, default=None)

    def needs_text_arguments(self, dialect: Dialect) -> bool:
        """Whether the template writes a readable call only from arguments that are JSON text."""
        return not self._reads(dialect, False) and self._reads(dialect, True)

    def is_read_by(self, template: ResponseTemplate) -> bool:
        """Whether a model's response template reads back the call that its chat template writes."""
        return self._is_read(
            ReplySpec([TOOL], response_template=template), self._written("any", False)
        )

    def imitate(self) -> Dialect | None:
        """A row for a family that has none, if its template writes a name and then JSON."""
        turn = (
            self._without_header(self._written("any", False))
            .strip()
            .removesuffix(self._ending)
            .strip()
        )
        parts = re.fullmatch(
            rf"([^{{]+?)({{.*)?{NAME}(.*){re.escape(json.dumps(ARGUMENTS))}(}}*)(.*)",
            turn,
            re.DOTALL,
        )
        if not parts:
            return None
        opener, before_name, after_name, braces, closer = parts.groups("")
        call = f"{before_name}NAME{after_name}ARGUMENTS{braces}"
        row = Dialect("imitated", Syntax(JsonArguments(), opener, call, closer, wraps_each=True))
        return self._best_of([row])

    def find_turn_marks(self, dialect: Dialect | None) -> TurnMarks | None:
        """The marks around the model's reasoning, if its template or vocabulary has any."""
        if dialect and dialect.turn_marks:
            return dialect.turn_marks
        for row in DIALECTS.values():
            marks = row.turn_marks
            if marks and marks.opener.strip() in self.source and marks.closer in self.source:
                return marks
        for tags in THINK_TAGS:
            if any(t in self.source or t in self.added_tokens for t in (tags.opener, tags.closer)):
                return tags
        return None

    def _reads(self, row: Dialect, as_text: bool) -> bool:
        marked = tuple(syntax for syntax in row.also_reads if not syntax.starts_with)
        dialect = replace(row, also_reads=marked)
        spec = ReplySpec([TOOL], dialect=dialect, turn_marks=row.turn_marks)
        return self._is_read(spec, self._call_of(row, as_text))

    def _is_read(self, spec: ReplySpec, turn: str) -> bool:
        """Whether `spec` finds the call in `turn`: with its header too, which may overlap it."""
        alone = self._without_header(turn)
        return NAME in turn and any(self._reads_exactly(spec, text) for text in (alone, turn))

    def _without_header(self, turn: str) -> str:
        """The turn without what the template writes before every reply."""
        pairs = enumerate(zip(turn, self.start_of_turn, strict=False))
        return turn[next((n for n, (a, b) in pairs if a != b), len(self.start_of_turn)) :]

    def _reads_exactly(self, spec: ReplySpec, text: str) -> bool:
        parser = ReplyParser(spec)
        events = parser.finish(text)
        endings = (*self.added_tokens, *filter(None, [self._ending]))
        for index, event in enumerate(events):
            if isinstance(event, Section) and event.kind == "call":
                arguments, *others = events[index + 1 :]
                rest = "".join(other for other in others if isinstance(other, str)).strip()
                is_same = event.name == NAME and json.loads(str(arguments)) == ARGUMENTS
                return is_same and (not rest or rest.startswith(endings))
        return False

    def _likeness(self, row: Dialect) -> int:
        """The length of a call's start as the row writes it, if the template writes the same."""
        if row.overrules_probe:
            return -1
        syntax = row.syntax
        start = syntax.opener + syntax.before_arguments.partition("NINE")[0].replace("NAME", NAME)
        if isinstance(syntax.notation, Tags):
            start += syntax.notation.key_mark
        return len(start) * any(start in self._call_of(row, as_text) for as_text in (False, True))

    def _call_of(self, row: Dialect, as_text: bool) -> str:
        return self._written(row.call_ids, as_text)

    def _write_call(self, call_ids: str, as_text: bool) -> str:
        messages = with_call_ids([user("Q"), calling("1")], call_ids)
        return self._after_question(with_text_arguments(messages) if as_text else messages)

    def _after_question(self, messages: list[Json], **variables: bool) -> str:
        prompt = self.render(messages, TOOLS, {"add_generation_prompt": False} | variables)
        return (prompt or "").rpartition("probe-Q")[2]
