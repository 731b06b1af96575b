"""Chooses a model's dialect: the one that reads back a call which its own template has written."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from tokenwire_router.text.conversation import Render, with_call_ids, with_text_arguments
from tokenwire_router.text.probe.quirks import ARGUMENTS, NAME, TOOLS, answer, calling, user
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate
from tokenwire_router.text.reply.dialects.syntax import (
    Dialect,
    JsonArguments,
    Syntax,
    Tags,
    TurnMarks,
)
from tokenwire_router.text.reply.dialects.table import DIALECTS, THINK_TAGS
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.text.reply.spec import ReplyFormat, ReplyParser
from tokenwire_router.typedefs import Json


class Proof:
    def __init__(self, render: Render, source: str, added_tokens: Collection[str]) -> None:
        self._render = render
        self._source = source
        self._added_tokens = added_tokens
        self._written: Callable[[str, bool], str] = cache(self._write_call)
        self.start_of_turn = self._after_question([user("Q")], add_generation_prompt=True)
        self._ending = (
            self._after_question([user("Q"), answer("A")]).partition("probe-A")[2].strip()
        )

    def choose(self) -> Dialect | None:
        clued = [row for row in DIALECTS.values() if any(c in self._source for c in row.clues)]
        if overruling := [row for row in clued if row.overrules_probe]:
            return overruling[0]
        if proven := self.best_of(DIALECTS.values()):
            return proven
        styles = ("any", "nine characters")
        calls = (self._written(style, as_text) for style in styles for as_text in (False, True))
        return None if any(NAME in text for text in calls) else next(iter(clued), None)

    def best_of(self, rows: Collection[Dialect]) -> Dialect | None:
        """Rows that differ in layout read each other, so the one that also writes it wins."""
        proven = [row for row in rows if self._reads(row, False) or self._reads(row, True)]
        return max(proven, key=self._likeness, default=None)

    def needs_text_arguments(self, dialect: Dialect) -> bool:
        return not self._reads(dialect, False) and self._reads(dialect, True)

    def is_read_by(self, template: ResponseTemplate) -> bool:
        return self._is_read(ReplyFormat(TOOLS, template=template), self._written("any", False))

    def imitate(self) -> Dialect | None:
        """A row for a family that has none, if its template writes a name and then JSON."""
        turn = self._alone(self._written("any", False)).strip().removesuffix(self._ending).strip()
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
        return self.best_of([row])

    def find_turn_marks(self, dialect: Dialect | None) -> TurnMarks | None:
        if dialect and dialect.turn_marks:
            return dialect.turn_marks
        for row in DIALECTS.values():
            if row.turn_marks and row.turn_marks.opener.strip() in self._source:
                return row.turn_marks
        for tags in THINK_TAGS:
            if any(
                t in self._source or t in self._added_tokens for t in (tags.opener, tags.closer)
            ):
                return tags
        return None

    def _reads(self, row: Dialect, as_text: bool) -> bool:
        marked = tuple(syntax for syntax in row.also_reads if not syntax.starts_with)
        dialect = replace(row, also_reads=marked)
        reply = ReplyFormat(TOOLS, dialect=dialect, turn_marks=row.turn_marks)
        return self._is_read(reply, self._call_of(row, as_text))

    def _is_read(self, reply: ReplyFormat, turn: str) -> bool:
        """The start of the turn may have cut into the call, so the whole is tried as well."""
        alone = self._alone(turn)
        return NAME in turn and any(self._reads_exactly(reply, text) for text in (alone, turn))

    def _alone(self, turn: str) -> str:
        """Without what the template writes before every reply."""
        pairs = enumerate(zip(turn, self.start_of_turn, strict=False))
        return turn[next((n for n, (a, b) in pairs if a != b), len(self.start_of_turn)) :]

    def _reads_exactly(self, reply: ReplyFormat, text: str) -> bool:
        parser = ReplyParser(reply)
        events = parser.finish(text)
        endings = (*self._added_tokens, *filter(None, [self._ending]))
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
        if isinstance(syntax.codec, Tags):
            start += syntax.codec.key_mark
        return len(start) * any(start in self._call_of(row, as_text) for as_text in (False, True))

    def _call_of(self, row: Dialect, as_text: bool) -> str:
        return self._written(row.call_ids, as_text)

    def _write_call(self, call_ids: str, as_text: bool) -> str:
        messages = with_call_ids([user("Q"), calling("1")], call_ids)
        return self._after_question(with_text_arguments(messages) if as_text else messages)

    def _after_question(self, messages: list[Json], **variables: bool) -> str:
        prompt = self._render(messages, TOOLS, {"add_generation_prompt": False} | variables)
        return (prompt or "").rpartition("probe-Q")[2]
