"""A reply as a row of sections: reasoning, content and tool calls."""

import secrets
from typing import Literal, NamedTuple

from tokenwire_router.text.reply.decoder import BREAK


class Section(NamedTuple):
    """A stretch of a reply: its reasoning, its content, or one call with its name and ID."""

    kind: Literal["content", "reasoning", "call"]
    name: str = ""
    call_id: str = ""


CONTENT = Section("content")
REASONING = Section("reasoning")

# Text belongs to the last section named, or to the content. A call's text is its arguments.
Event = Section | str


def new_call(name: str) -> Section:
    return Section("call", name, f"call_{secrets.token_hex(12)}")


class SectionBuilder:
    """Gathers what a reader finds as `events`, and keeps count of it.

    It drops the whitespace that only sets marks apart. Text with no marks comes out unchanged.
    """

    __slots__ = (
        "_begun",
        "_follows_mark",
        "_num_to_drop",
        "_section",
        "_stops_at_first_call",
        "_whitespace",
        "events",
        "flowing",
        "has_calls",
        "has_cut_call",
        "has_ended_reasoning",
        "is_closed",
        "is_reasoning",
        "num_damaged_calls",
        "num_marks",
        "num_reasoning_tokens",
    )

    def __init__(self, *, stops_at_first_call: bool = False) -> None:
        self.events: list[Event] = []
        self.has_calls = False
        self.has_cut_call = False  # the last was streamed, and then cut short or found damaged
        self.has_ended_reasoning = False  # with a closing mark
        self.num_damaged_calls = 0
        self.num_marks = 0
        self.num_reasoning_tokens = 0
        self.is_closed = False  # nothing more may follow
        self.is_reasoning = False
        self._stops_at_first_call = stops_at_first_call
        self._section = CONTENT
        self.flowing: Section | None = None  # the section, while nothing is held or to be dropped
        self._begun: set[Section] = set()
        self._follows_mark = False
        self._whitespace: list[str] = []
        self._num_to_drop = 0

    def write(self, section: Section, text: str) -> None:
        if section is self.flowing and text[-1:].strip():
            self.events.append(text)
            return
        if count := self._num_to_drop:
            text, self._num_to_drop = text[count:], max(0, count - len(text))
        body = text.rstrip()
        trailing = text[len(body) :]
        if body and not self.is_closed:
            if section is not self._section:
                self._section = section
                self.events.append(section)
            if self._follows_mark and section not in self._begun:
                self.events.append(body.lstrip())
            else:
                self.events.append("".join(self._whitespace) + body)
            self._begun.add(section)
            self._follows_mark = False
            self._whitespace.clear()
            self.flowing = section
            self.is_reasoning = section is REASONING
        if trailing:
            self._whitespace.append(trailing)
            self.flowing = None

    def write_content(self, text: str) -> None:
        self.write(CONTENT, text)

    def write_reasoning(self, text: str) -> None:
        self.write(REASONING, text)

    @property
    def held_space(self) -> str:
        """The whitespace at the end of the text so far, which a mark would still drop."""
        return "".join(self._whitespace)

    @property
    def space_before(self) -> str:
        """The whitespace before the next content. After a mark, as at first, that starts a line."""
        return "\n" * (self._follows_mark or CONTENT not in self._begun) + self.held_space

    def release_space(self, max_pieces: int) -> list[Event]:
        """Gives up the whitespace that ends the content, if more than `max_pieces` are held."""
        is_in_content = self._section is CONTENT and not self._follows_mark
        if len(self._whitespace) <= max_pieces or not is_in_content:
            return []
        space = self.held_space
        self._whitespace.clear()
        return [space]

    def mark(self) -> None:
        """Notes that the model wrote a mark here, such as a think tag, which no client gets."""
        self.num_marks += 1
        self._follows_mark = True
        self.flowing = None
        self._num_to_drop = 0
        self._whitespace.clear()
        self.is_reasoning = False

    def end_reasoning(self) -> None:
        self.mark()
        self.has_ended_reasoning = True

    def write_call(self, name: str, arguments: str) -> None:
        if not self.is_closed:
            self.begin_call(name, arguments)
            self.end_call("")

    def begin_call(self, name: str, start_of_arguments: str) -> None:
        self.mark()
        self._section = new_call(name.replace(BREAK, ""))
        self.events += (self._section, start_of_arguments)

    def end_call(self, end_of_arguments: str) -> None:
        if end_of_arguments:
            self.events.append(end_of_arguments)
        self.has_calls = True
        self.is_closed = self._stops_at_first_call

    def cut_call(self) -> None:
        """Ends the reply in a damaged call, whose start was streamed and cannot be taken back."""
        self.has_cut_call = self.is_closed = True

    def stop(self, *, has_calls: bool) -> None:
        """Ends the reply at a stop string. No call that was read after that counts."""
        self.has_calls, self.has_cut_call, self.is_closed = has_calls, False, True

    def leave_prompt(self, num_held: int) -> None:
        """Drops what was read so far, and the next `num_held` characters: they are the prompt's."""
        if self._section.kind == "call" and not self.has_calls:  # the reply is to finish this one
            del self.events[: self.events.index(self._section)]
            return
        self.events.clear()
        self._whitespace.clear()
        self._begun.discard(CONTENT)
        self._section, self.flowing, self._num_to_drop = CONTENT, None, num_held
        self.has_calls = self.is_closed = False

    def finish(self) -> None:
        if self._whitespace and not self._follows_mark:
            self.events.append(self.held_space)
