"""Tells a line of code from one of prose, where the layout does not."""

import re

from tokenwire_router.speech.preprocess.boundaries import HAN

_STATEMENT = re.compile(
    r"\s*(?:(?:\$|pip3?|python3?|git|npm|sudo) |import [\w.]+(?:(?:,| as) [\w.]+)*\s*$"
    r"|from \S+ import |(?:def |class )?\w+(?:\.\w+)*(?:\((?!e?s\))| = ))"
)
_SIGN_OF_CODE = re.compile(
    r"[{}=]|\w[(\[](?!e?s\))|[a-z]_[a-z]|\s--?[a-z]|</\w|^\s*(?:#!|#include|//|\./|>>> |[a-z]+: "
    r"|(?:make|cd|ls|rm|cat|echo|curl|docker|cargo|apt|brew|SELECT)\b)"
)
_ARGUMENTS_STRINGS_AND_COMMENTS = re.compile(
    r"""(?<=\w)\([^)]*\)?|"[^"]*"|(?<!\w)'[^']*'(?!\w)|(?<!\S)(?:#|//).*"""
)
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?:['’]\w+)?[,;:]?(?!\S)")
_END_OF_SENTENCE = re.compile(r"\w[.!?…][”’)*_]*\s*$")


def is_prose(line: str) -> bool:
    """Whether a line ends as a sentence does, has five plain words, or is Chinese."""
    line = _ARGUMENTS_STRINGS_AND_COMMENTS.sub("~", line)
    has_words = len(_PLAIN_WORD.findall(line)) >= 5 or re.search(HAN, line)
    return bool(has_words or _END_OF_SENTENCE.search(line))


def is_statement(line: str) -> bool:
    """Whether a line is surely a command, an import, an assignment or a call."""
    return bool(_STATEMENT.match(line)) and not is_prose(line)


def has_sign_of_code(line: str) -> bool:
    return bool(_STATEMENT.match(line) or _SIGN_OF_CODE.search(line))
