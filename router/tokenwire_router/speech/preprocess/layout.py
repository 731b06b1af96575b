"""Follows a document's block structure, to find what is left out and where speech pauses."""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from tokenwire_router.speech.preprocess.boundaries import BLOCK_END_TAG, BLOCK_MARK, PAUSE_TAG

PARAGRAPH_PAUSE_S = 0.7
HEADING_PAUSE_S = 1.0

_BREAK_STRENGTHS_S = {"none": 0, "x-weak": 0.1, "weak": 0.25, "strong": 0.7, "x-strong": 1.0}
_PLAIN_BREAK_S = 0.5

_LINE = re.compile(rf"(?!\Z)(.*?)(\n|{BLOCK_END_TAG}|{PAUSE_TAG}|\Z)")
_HEADING = re.compile(r" {0,3}#{1,6}[ \t]")
_RULE = re.compile(r"\s*([-=*_~^#+`])(?: ?\1){2,}\s*")
_BLOCK_MARKS = re.compile(r"^\s*(?:(?:#{1,6}|[-*+•]|\[[ xX]\])[ \t]+|>(?![=\d])[ \t]*)*")
# Link definitions, and reStructuredText's directives and their options.
_NOT_PROSE = re.compile(
    r"\s*(?:\[[^\]^]+\]: +\S*[/#.]\S|\.\. [\w| :-]+::(?! [A-Z])|\.\. _|:[\w-]+:(?:\s|$)|>>> )"
)
# People indent prose too, so an indented block is code only if something else says so.
_ANNOUNCES_CODE = re.compile(r"^(?!\s*\.\. ).*::\s*$|^\s*\.\. (?:code|code-block|sourcecode)::")
_INDENTED_CODE = re.compile(
    r"(?: {4}|\t)(?!\s*(?:[-*+]|\d+\.) )\s*"
    r"(?:(?:\$|>>>|import|def|pip3?|python3?|git|npm|sudo) |from \S+ import|[\w.]+(?:\(| = ))"
)
_FENCE = re.compile(r"[\s>]*(?:(?:[-*+]|\d+\.) +)?(`{3,4}(?=[^`]*$)|~~~(?!~))(.*)")
_HIDDEN_ELEMENT = re.compile(r"\s*<(?:(script|style|pre|head|svg)(?=[\s>]|$)|!--)")
# What the end of a line or a sentence can cut in two, and where its second half ends.
_CUT_OFF = [
    (re.compile(start), re.compile(end))
    for start, end in (
        (r"(?<!`)<(?:[a-z][\w-]*\s+[\w:-]+=[^<>]*|(?:a|img|div|source)\s*)$", r">|^\s*$"),
        (r"\]\([^\s()]*$", r"\)|(?=\s)|^$"),
    )
]
_ADDRESS_AT_END = re.compile(r"://[!-~]{40,}$")
_ADDRESS_END = re.compile(r"(?=[^!-~])")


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
        self._code_is_announced = False
        self._code_indent = 0  # of the indented code that is being skipped
        self._skips_line = False
        self._skip_until: re.Pattern[str] | None = None

    def read(self, sentence: str) -> Iterator[ProseLine | Pause]:
        """Gives the prose and the pauses of the next sentence, and skips code and the like."""
        for text, end in _LINE.findall(sentence):
            starts_line = self._at_line_start
            is_break = end.startswith("<break")
            self._at_line_start = bool(end) and not is_break
            if not self._skip_until and starts_line:
                text = yield from self._begin_line(text, end)
            if self._skips_line:
                self._skips_line = end != "\n"
                continue
            if self._skip_until:
                if not (closer := self._skip_until.search(text + "\n" * (end == "\n"))):
                    continue
                text, self._skip_until = text[closer.end() :], None
            if text.strip():
                self._code_is_announced = bool(_ANNOUNCES_CODE.search(text))
            yield ProseLine(
                self._without_cut_off_end(text, end), self._in_item, self._at_line_start
            )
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
        if self._is_indented_code(line, follows_text) or _NOT_PROSE.match(line):
            self._code_is_announced = bool(_ANNOUNCES_CODE.search(line)) or (
                self._code_is_announced and line.lstrip().startswith(":")
            )
            self._skips_line = True
            return ""
        fence = _FENCE.match(line)
        if fence and not (fence[1] == "~~~" and follows_text and _RULE.fullmatch(line)):
            self._skip_until = re.compile(rf"^[\s>]*{fence[1]}+\s*$|(?<=[^\s`\"'])```\s*$")
            yield Pause(PARAGRAPH_PAUSE_S)
            return ""
        if hidden := _HIDDEN_ELEMENT.match(line):
            self._skip_until = re.compile(f"</{hidden[1]}>" if hidden[1] else "-->")
            return line
        if _RULE.fullmatch(line):
            yield Pause(HEADING_PAUSE_S)
            return ""
        if self._in_heading or (self._after_blank_line and end == "\n"):
            yield Pause(PARAGRAPH_PAUSE_S)
        return _BLOCK_MARKS.sub("", line)

    def _is_indented_code(self, line: str, follows_text: bool) -> bool:
        if not line.strip():
            return False
        indent = len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
        if not 0 < self._code_indent <= indent:
            begins = not follows_text and (self._code_is_announced or _INDENTED_CODE.match(line))
            self._code_indent = indent if begins else 0
        return bool(self._code_indent)

    def _without_cut_off_end(self, text: str, end: str) -> str:
        """Drops a tag or a link that is cut off at the end, and arranges to skip its other half."""
        for start, closer in _CUT_OFF:
            if cut := start.search(text):
                self._skip_until = closer
                return text[: cut.start()]
        if not end and _ADDRESS_AT_END.search(text):
            self._skip_until = _ADDRESS_END
        return text


def _length_of_break(tag: str) -> float:
    """The seconds that an SSML `<break>` tag asks for."""
    if time := re.search(r"time=\W?(\d+(?:\.\d+)?)(m?)s", tag):
        return float(time[1]) / (1000 if time[2] else 1)
    strength = re.search(r"strength=\W?([\w-]+)", tag)
    return _BREAK_STRENGTHS_S.get(strength[1] if strength else "", _PLAIN_BREAK_S)
