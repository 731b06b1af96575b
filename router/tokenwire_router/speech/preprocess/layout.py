"""Follows a document's block structure, to find what is left out and where speech pauses."""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from tokenwire_router.speech.preprocess.boundaries import BLOCK_END_TAG, BLOCK_MARK, PAUSE_TAG
from tokenwire_router.speech.preprocess.code import is_prose, is_statement

PARAGRAPH_PAUSE_S = 0.7
HEADING_PAUSE_S = 1.0

_BREAK_STRENGTHS_S = {"none": 0, "x-weak": 0.1, "weak": 0.25, "strong": 0.7, "x-strong": 1.0}
_PLAIN_BREAK_S = 0.5

_LINE = re.compile(rf"(?!\Z)(.*?)(\n|{BLOCK_END_TAG}|{PAUSE_TAG}|\Z)")
_HEADING = re.compile(r" {0,3}#{1,6}[ \t]")
_RULE = re.compile(r"\s*([-=*_~^#+`])(?: ?\1){2,}\s*")
_BLOCK_MARKS = re.compile(r"^\s*(?:(?:#{1,6}|[-*+•]|\[[ xX]\])[ \t]+|>(?![=\d])[ \t]*)*")
_TARGET = r"<?(?:[a-z]+://|mailto:|\.{0,2}/|#|www\.|[\w-]+/\S*\.(?=\w))\S*(?<![.,!?])"
# A link's definition, and a target or a directive of reStructuredText that has no words to say.
_NOT_PROSE = re.compile(
    rf"""\s*(?:\[[^\]^]+\]: +{_TARGET}(?: +"[^"]*")?|\.\. _[^:]+:(?: +\S+)?|\.\. (?:\|.+\| )?"""
    r"(?:code|code-block|sourcecode|highlight|image|figure|\w*include|toctree|contents):: *\S*)\s*"
)
_DIRECTIVE = re.compile(r"\s*\.\. [\w| -]+::")
_DIRECTIVE_OPTION = re.compile(r"\s+:[\w-]+:(?:\s|$)")
_PYTHON_PROMPT = re.compile(r"\s*>>> (.*)")
# People indent prose too, so an indented block is code only if something else says so.
_ANNOUNCES_CODE = re.compile(r"^(?!\s*\.\. ).*::\s*$|^\s*\.\. (?:code|code-block|sourcecode)::")
# The end of a sentence can cut a link's long target in two.
_LINK_AT_END = re.compile(r"\]\((?:[a-z]+:|/)[^\s()]*$")
_REST_OF_LINK = re.compile(r"[!-(*-~]*\)?")


@dataclass(frozen=True)
class ProseLine:
    """A line to be spoken, or the part of it that one sentence has, with its inline markup."""

    text: str
    is_item: bool  # of a list or a table, or a heading
    ends_line: bool


@dataclass(frozen=True)
class Pause:
    """A silence that the layout or a `<break>` tag calls for."""

    seconds: float
    is_explicit: bool = False  # by a tag, and not by the layout


class LayoutParser:
    """Reads the block structure of one text in Markdown, HTML or reStructuredText.

    A library's parser needs the whole document, whereas this gets a sentence at a time.
    """

    def __init__(self) -> None:
        self._at_line_start = True
        self._after_blank_line = True
        self._in_heading = False
        self._in_item = False
        self._in_directive = False
        self._skips = False  # the line is code or markup
        self._indent = 0
        self._code_indent = 0  # of the statement that began an indented block
        self._announced_at: int | None = None  # the indent of a line that announces code
        self._in_link_target = False

    def read(self, sentence: str) -> Iterator[ProseLine | Pause]:
        """Gives the prose and the pauses of the next sentence, and skips code and the like."""
        for text, end in _LINE.findall(sentence):
            starts_line = self._at_line_start
            is_break = end.startswith("<break")
            self._at_line_start = bool(end) and not is_break
            if starts_line:
                text = yield from self._begin_line(text, end)
            elif self._skips and not is_prose(text):
                text = ""
            text = self._without_cut_off_link(text, end)
            if end and _ANNOUNCES_CODE.search(text):
                self._announced_at = self._indent
            yield ProseLine(text, self._in_item, self._at_line_start)
            if is_break:
                yield Pause(_length_of_break(end), is_explicit=True)
            elif end.startswith("</h") or (end and self._in_heading):
                yield Pause(HEADING_PAUSE_S)
            elif end in ("</p>", "</blockquote>"):
                yield Pause(PARAGRAPH_PAUSE_S)

    def _begin_line(self, line: str, end: str) -> Generator[Pause, None, str]:
        """Notes what kind of line this is, yields its pause, and returns it without block marks."""
        follows_text, self._after_blank_line = not self._after_blank_line, not line.strip(" \t\r>")
        self._in_heading, self._in_item = bool(_HEADING.match(line)), bool(BLOCK_MARK.match(line))
        is_option = bool(self._in_directive and _DIRECTIVE_OPTION.match(line))
        self._in_directive = is_option or bool(_DIRECTIVE.match(line))
        is_code = self._is_code(line, follows_text)
        self._skips = is_code or is_option or bool(_NOT_PROSE.fullmatch(line))
        if self._skips:
            if self._in_directive and _ANNOUNCES_CODE.search(line):
                self._announced_at = self._indent
            return ""
        if _RULE.fullmatch(line):
            yield Pause(HEADING_PAUSE_S)
            return ""
        if self._in_heading or (self._after_blank_line and end == "\n"):
            yield Pause(PARAGRAPH_PAUSE_S)
        return _BLOCK_MARKS.sub("", line)

    def _is_code(self, line: str, follows_text: bool) -> bool:
        """Whether a line is indented code, or follows Python's prompt. Prose never is."""
        if not line.strip():
            return False
        self._indent = len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
        if self._announced_at is not None and self._indent <= self._announced_at:
            self._announced_at = None
        if prompt := _PYTHON_PROMPT.match(line):
            return is_statement(prompt[1])
        if self._announced_at is not None:
            return not is_prose(line)
        if self._indent >= 4 and (self._skips or 0 < self._code_indent < self._indent):
            return not is_prose(line)
        begins = self._indent >= 4 and not follows_text and is_statement(line)
        self._code_indent = self._indent if begins else 0
        return begins

    def _without_cut_off_link(self, text: str, end: str) -> str:
        """Drops the rest of a link's target that the last sentence began, and notes a new one."""
        if self._in_link_target and (rest := _REST_OF_LINK.match(text)):
            text = text[rest.end() :]
            if not (text or end or rest[0].endswith(")")):
                return ""
        link = None if end else _LINK_AT_END.search(text)
        self._in_link_target = bool(link)
        return text[: link.start()] if link else text


def _length_of_break(tag: str) -> float:
    """The seconds that an SSML `<break>` tag asks for."""
    if time := re.search(r"time=\W?(\d+(?:\.\d+)?)(m?)s", tag):
        return float(time[1]) / (1000 if time[2] else 1)
    strength = re.search(r"strength=\W?([\w-]+)", tag)
    return _BREAK_STRENGTHS_S.get(strength[1] if strength else "", _PLAIN_BREAK_S)
