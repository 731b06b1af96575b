"""The one reader of every dialect: finds the reasoning, the content and the calls of a reply.

Every character ends up in one of them, or is a mark. Text that began as a call and cannot be read
as one is content, unless its start has been streamed already; then the reply ends there.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Literal

from tokenwire_router.text.reply.decoder import MarkTokens
from tokenwire_router.text.reply.dialects import (
    element_arguments,
    json_arguments,
    literal_arguments,
    tag_arguments,
)
from tokenwire_router.text.reply.dialects.notations import Elements, Literals, Objects, Tags
from tokenwire_router.text.reply.dialects.pending_call import Damaged, PendingCall, expect
from tokenwire_router.text.reply.dialects.quotations import Quotations
from tokenwire_router.text.reply.dialects.scanner import (
    Match,
    Reading,
    Scanner,
    as_listed,
    marks_of,
)
from tokenwire_router.text.reply.dialects.schemas import Parameters
from tokenwire_router.text.reply.dialects.syntax import Syntax, TurnMarks
from tokenwire_router.text.reply.dialects.thought import Thought
from tokenwire_router.text.reply.sections import REASONING, SectionBuilder

# Where the prompt leaves the model: "opened" is just after the opening mark, "begun" further on.
ReasoningState = Literal["off", "possible", "opened", "begun"]


class DialectReader:
    """Reads one reply into sections, by the syntaxes of its model's dialect."""

    def __init__(
        self,
        sections: SectionBuilder,
        syntaxes: tuple[Syntax, ...],
        tools: Mapping[str, Parameters],
        turn_marks: TurnMarks | None,
        reasoning: ReasoningState,
        tokens: MarkTokens,
        *,
        answer_is_json: bool,
        streams_calls: bool,
        held_tools: Collection[str],
    ) -> None:
        self._sections = sections
        self._write = sections.write_content
        self._syntaxes = {syntax.clue: syntax for syntax in syntaxes}
        self._tools = tools
        self._turn_marks = turn_marks
        self._layout = turn_marks.layout if turn_marks else ()
        self._awaits_prefix = bool(turn_marks and turn_marks.prefix)
        self._suffix = turn_marks.suffix.split()[:1] if turn_marks else []  # its first word
        self._reasoning = reasoning
        self._answer_is_json = answer_is_json
        self._streams_calls = streams_calls
        self._held_tools = held_tools
        self._call: PendingCall | None = None
        quotable = () if answer_is_json else syntaxes
        self._quotations = Quotations(sections, quotable, self._layout, tokens)

    def read(self, scanner: Scanner) -> Reading[None]:
        while (yield from self._read_message(scanner)):
            self._sections.mark()

    def _read_message(self, scanner: Scanner) -> Reading[bool]:
        """Reads to the next mark after which the model starts afresh. False if there is none."""
        space = yield from scanner.take_space()
        if (marks := self._turn_marks) and self._reasoning != "off":
            is_open = self._reasoning != "possible"
            if marks.may_skip_opener and (yield from scanner.peek(marks.closing.pattern)):
                is_open = True
            if (yield from scanner.take(marks.opening)) or is_open:
                if self._reasoning == "begun":
                    self._sections.write(REASONING, space)
                else:
                    self._sections.mark()
                self._reasoning = "possible" if self._layout else "off"
                clues, layout = marks_of(*self._clues_anywhere()), marks_of(*self._layout)
                tools = self._tools if self._syntaxes else ()
                thought = Thought(self._sections, tools, clues, self._try_calls)
                return (yield from thought.read(scanner, marks.closing, layout))
        if marks and self._awaits_prefix and (yield from scanner.take(marks.before_answer)):
            self._awaits_prefix = False
            return True
        self._write(space)

        found = yield from scanner.peek(marks_of(*self._syntaxes, *self._layout).pattern)
        while not self._sections.is_closed:
            mark = as_listed(found) if found else ""
            if found and mark in self._layout:
                scanner.skip(found)
                return True
            if found and (yield from self._quotations.read(scanner, found, self._try_calls)):
                pass
            elif mark in self._syntaxes:
                yield from self._read_block(scanner, self._syntaxes[mark])
            elif found and marks:  # the suffix, if nothing follows it
                if (yield from scanner.take(marks.after_answer)):
                    return True
                self._write(scanner.skip(found))
            marks_ahead = (*self._marks_in_content(), *self._suffix)
            if self._answer_is_json:
                yield from self._copy_json(scanner, marks_ahead)
            if not (found := (yield from scanner.until(marks_of(*marks_ahead), self._write))):
                break
        return False

    def _clues_anywhere(self) -> list[str]:
        """The marks that begin a call even in the middle of a message."""
        return [clue for clue, syntax in self._syntaxes.items() if not syntax.only_at_start]

    def _marks_in_content(self) -> tuple[str, ...]:
        return (*self._clues_anywhere(), *self._layout, *self._quotations.marks)

    def _try_calls(self, scanner: Scanner, clue: Match) -> Reading[list[tuple[str, str]]]:
        calls: list[tuple[str, str]] = []
        syntax = self._syntaxes[as_listed(clue)]
        yield from self._read_calls(scanner, syntax, lambda *call: calls.append(call))
        return calls

    def _read_block(self, scanner: Scanner, syntax: Syntax) -> Reading[None]:
        """Reads the calls after one opener, or copies enough as content to get past it."""
        sections = self._sections
        has_calls = False

        def accept(name: str, arguments: str) -> None:
            nonlocal has_calls
            has_calls, self._call = True, None
            if self._streams_calls and name not in self._held_tools:
                sections.end_call("}")
            else:
                sections.write_call(name, arguments)
            scanner.keep()

        scanner.keep()
        is_damaged = False
        try:
            if (yield from self._read_calls(scanner, syntax, accept, self._streams_calls)):
                scanner.forget()
                return
        except Damaged:
            is_damaged = True
            is_named = bool(self._call and self._call.name)
            # A call that fails after its opener is tried again without it, and counts once.
            is_new = is_named and not sections.num_damaged_calls
            sections.num_damaged_calls += is_new or not syntax.starts_with
            if is_named and self._call and self._call.is_streamed:
                sections.cut_call()
            elif is_named and not syntax.is_json:
                self._syntaxes = {}  # where its values end is unknown, and they may quote calls
        scanner.rewind()
        if not has_calls and (clue := (yield from scanner.take(marks_of(syntax.clue).pattern))):
            self._write(clue[0])
        if syntax.is_json and not sections.is_closed:
            closers = [syntax.closing_mark] if syntax.closing_mark else []
            yield from self._copy_json(scanner, (*self._marks_in_content(), *closers))
            closer = yield from scanner.take(marks_of(*closers).pattern)
            if closer and is_damaged:
                self._write(closer[0])

    def _read_calls(
        self,
        scanner: Scanner,
        syntax: Syntax,
        accept: Callable[[str, str], None],
        streams: bool = False,
    ) -> Reading[bool]:
        """Reads from an opener to its closer, and tells whether that was there."""
        self._call = None
        yield from scanner.take(syntax.opening)
        head = yield from expect(scanner, syntax.head)
        while True:
            is_unmarked = bool(syntax.starts_with) or bool(head.groupdict().get("is_unclosed"))
            call = self._call = PendingCall(
                self._tools, is_unmarked, self._sections if streams else None, self._held_tools
            )
            yield from _read_call(scanner, call, syntax, head["name"])
            accept(call.name, call.checked_arguments())
            if self._sections.is_closed:
                return True
            yield from scanner.take_space()
            if not (following := (yield from scanner.take(syntax.head))):
                return bool((yield from scanner.take(syntax.closing)))
            head = following

    def _copy_json(self, scanner: Scanner, marks: tuple[str, ...]) -> Reading[None]:
        """Copies text up to the first of `marks` that is outside a JSON string."""
        while found := (yield from scanner.until(marks_of('"', *marks), self._write)):
            if found[0] != '"':
                return
            self._write(scanner.skip(found))
            yield from json_arguments.copy_string(scanner, self._write)


def _read_call(
    scanner: Scanner, call: PendingCall, syntax: Syntax, name: str | None
) -> Reading[None]:
    """Reads one call from its arguments to its end. `name` is its name, if that came before."""
    notation = syntax.notation
    if name:
        call.begin(name)
    if isinstance(notation, Elements):
        yield from element_arguments.read_arguments(scanner, call, notation)
    elif isinstance(notation, Tags) and (yield from scanner.take(notation.json_start)):
        yield from json_arguments.read_arguments(scanner, call)
        yield from expect(scanner, notation.json_end)
    elif isinstance(notation, Tags):
        yield from tag_arguments.read_arguments(scanner, call, syntax, notation)
    elif isinstance(notation, Literals):
        yield from literal_arguments.read_arguments(scanner, call, syntax.before_arguments[-1])
    elif isinstance(notation, Objects) and not name:
        yield from json_arguments.read_call_object(scanner, call, notation.name_key)
    else:
        yield from json_arguments.read_arguments(scanner, call)

    if syntax.is_json:  # which shows by itself where it ends
        yield from json_arguments.refuse_more_members(scanner)
        yield from scanner.take(syntax.tail)
    elif (yield from expect(scanner, syntax.tail))["is_unclosed"] and not call.is_offered:
        raise Damaged
