"""Takes code blocks, comments and long tags out of a text, if they turn out to be closed."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from tokenwire_router.speech.preprocess.code import has_sign_of_code, is_prose
from tokenwire_router.speech.preprocess.tags import TAG_WITH_ATTRIBUTES

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# After tildes, anything but a language's name makes the line a title or an ornament.
_FENCE = re.compile(
    r"[\s>\ufeff]*(?:(?:[-*+]|\d+\.) +)?(?:(`{3,6}+)([^`]*)"
    r"|(~{3,6}+)( ?[a-z][\w+#-]*(?: \w+=.*)?| ?\{[^}]*\}|)\s*)$"
)
_HIDDEN_ELEMENT = re.compile(r"[\s\ufeff]*<(script|style|pre|head|svg|!--)(?:(?<=-)|(?=[\s>]|$))")
_CUT_OFF_TAG = re.compile(r"(?<!`)<(?:[a-z][\w-]*\s+[\w:-]+=[^<>]*|(?:a|img|div|source)\s*)$")


@dataclass
class _Line:
    """A line, or the part of it that one sentence has."""

    text: str
    starts_line: bool
    sentence: str = ""  # the one that it is the last part of


class _Block:
    """What an opening mark has begun. A subclass says how that kind of block ends."""

    before = ""  # what stands in place of the first line, if the block is left out

    def is_refuted_by(self, line: _Line) -> bool:
        """Whether this line shows that the opening mark was a stray one.

        Another opening mark of its kind always does, so that no line is scanned many times.
        """
        raise NotImplementedError

    def find_end(self, line: _Line) -> int:
        """Where the block ends in this line, or 0."""
        raise NotImplementedError

    def is_markup(self, text: str) -> bool:
        """Whether the whole of the closed block is surely not prose."""
        return True


class _FencedCode(_Block):
    """A fenced code block. Bare fences may instead be scene breaks, or stand around prose."""

    before = "\n"

    def __init__(self, mark: str, info: str, line_before: str) -> None:
        self._mark = mark
        self._end = re.compile(rf"^[\s>]*{mark}+\s*$|(?<=[^\s`~\"']){mark}\s*$")
        self._is_bare = self._needs_content = not info
        self._is_doubtful = not info and (mark[0] == "~" or 0 < len(line_before) <= len(mark))
        self._has_code = self._follows_colon = line_before.endswith((":", "："))

    def is_refuted_by(self, line: _Line) -> bool:
        needs_content, self._needs_content = self._needs_content, False
        if needs_content and not line.text.strip():
            return True
        if not line.starts_line or self.find_end(line):
            return False
        if (fence := _FENCE.match(line.text)) and (fence[1] or fence[3]).startswith(self._mark):
            return True
        if self._is_doubtful and is_prose(line.text):
            return not (self._has_code and line.text[0].isspace())  # as a docstring is
        self._has_code = self._has_code or has_sign_of_code(line.text)
        return False

    def find_end(self, line: _Line) -> int:
        return len(line.text) if self._end.search(line.text) else 0

    def is_markup(self, text: str) -> bool:
        if not self._is_bare:
            return True
        if self._is_doubtful:
            return self._has_code
        lines = text.splitlines()[1:]
        others = [line for line in lines if not is_prose(line)]
        num_prose = len(lines) - len(others)
        num_code = sum(map(has_sign_of_code, others))
        return num_code > num_prose or (self._follows_colon and not num_prose)


class _HiddenElement(_Block):
    """An HTML comment, or an element whose content is not prose."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._end = "-->" if name == "!--" else f"</{name}>"

    def is_refuted_by(self, line: _Line) -> bool:
        another = line.starts_line and _HIDDEN_ELEMENT.match(line.text)
        return bool(another and another[1] == self._name)

    def find_end(self, line: _Line) -> int:
        start = line.text.find(self._end)
        return 0 if start < 0 else start + len(self._end)


class _CutOffTag(_Block):
    """A tag that the end of a line or of a sentence cuts in two."""

    def __init__(self, before: str) -> None:
        self.before = before

    def is_refuted_by(self, line: _Line) -> bool:
        return "<" in line.text.partition(">")[0] or (line.starts_line and not line.text.strip())

    def find_end(self, line: _Line) -> int:
        return line.text.find(">") + 1

    def is_markup(self, text: str) -> bool:
        return bool(re.fullmatch(TAG_WITH_ATTRIBUTES, text[len(self.before) :]))


class BlockFilter:
    """Gives each sentence of one text, with what is left of it once closed blocks are taken out.

    From an opening mark on, it holds the sentences until the block closes. If it does not, they are
    all read as prose. The limit on a request's text bounds what is held.
    """

    def __init__(self) -> None:
        self._unread: deque[_Line] = deque()
        self._block: _Block | None = None
        self._held: list[_Line] = []  # the lines of that block
        self._passed: list[str] = []  # what is left of the current sentence so far
        self._starts_line = True
        self._line_before = ""

    def feed(self, sentence: str) -> Iterator[tuple[str, str]]:
        for text in _LINE.findall(sentence):
            self._unread.append(_Line(text, self._starts_line))
            self._starts_line = text.endswith(("\n", ">"))
        self._unread[-1].sentence = sentence
        return self._read(is_final=False)

    def finish(self) -> Iterator[tuple[str, str]]:
        """Gives up all that is held. More may be fed afterwards."""
        return self._read(is_final=True)

    def _read(self, *, is_final: bool) -> Iterator[tuple[str, str]]:
        while self._unread or (is_final and self._block):
            for line in self._read_line() if self._unread else self._abandon_block():
                self._passed.append(line.text)
                if line.text:
                    self._line_before = line.text.strip()
                if line.sentence:
                    text, self._passed = "".join(self._passed), []
                    yield line.sentence, text

    def _read_line(self) -> list[_Line]:
        """Takes the next line, and gives those that are settled by it."""
        line = self._unread.popleft()
        is_first = not self._block
        block = self._block = self._block or self._open_block(line)
        if not block:
            return [line]
        self._held.append(line)
        if is_first and not isinstance(block, _HiddenElement):
            return []
        if not is_first and block.is_refuted_by(line):
            return self._abandon_block()
        if not (end := block.find_end(line)):
            return []
        *hidden, _ = self._held
        if not block.is_markup("".join(each.text for each in hidden) + line.text[:end]):
            if isinstance(block, _FencedCode):  # its closing backticks must not open another
                line.text = re.sub(r"^[\s>]*`{3,}", "---", line.text)
            return self._abandon_block()
        self._block, self._held = None, []
        self._unread.appendleft(_Line(line.text[end:], not block.before, line.sentence))
        return [_Line(block.before, False), *(_Line("", False, each.sentence) for each in hidden)]

    def _open_block(self, line: _Line) -> _Block | None:
        if line.starts_line and (fence := _FENCE.match(line.text)):
            info = fence[2] or fence[4] or ""
            return _FencedCode(fence[1] or fence[3], info.strip(), self._line_before)
        if line.starts_line and (element := _HIDDEN_ELEMENT.match(line.text)):
            return _HiddenElement(element[1])
        tag = _CUT_OFF_TAG.search(line.text)
        return _CutOffTag(line.text[: tag.start()]) if tag else None

    def _abandon_block(self) -> list[_Line]:
        """Gives the block's first line as prose, and has the others read again."""
        first, *others = self._held
        if isinstance(self._block, _FencedCode):  # a bare one becomes a horizontal rule
            first.text = re.sub(r"[`~]{3,}(?=\s*$)", "---", first.text, count=1)
            first.text = re.sub(r"[`~]{3,}", "", first.text, count=1)
        self._unread.extendleft(reversed(others))
        self._block, self._held = None, []
        return [first]
