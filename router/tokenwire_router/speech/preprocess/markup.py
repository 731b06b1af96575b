"""Takes what is not speech out of a sentence: Markdown's marks, tags and emoji.

A sentence has to be spoken while its closing marks are still unwritten. So each mark is recognised
alone, by what stands beside it.
"""

import html

import regex

from tokenwire_router.speech.preprocess.rewrites import Rewrites

_ATTRIBUTES = r"""(?:\s+[\w:-]+=(?:"[^"]*"|'[^']*'|[^\s<>]+)[^<>]*)?\s*/?"""
_WITHIN_A_WORD = "a|b|i|u|s|em|strong|code|sub|sup|span|mark|small|kbd"
_EMOJI = regex.compile(
    r"(?:[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]"
    r"[\u200d\U000e0020-\U000e007f]*|[\u2500-\u25ff✓✗★☆•])+"
)

_strip_marks = Rewrites(
    (r"<!--.*?-->|<[!?][A-Za-z][^<>]*>", ""),
    (r"`</?([A-Za-z][\w-]*) ?/?>`", r"\1"),
    (r"(?<=\w) <https?://[^\s<>]+>`_+", ""),  # a link of reStructuredText
    (r"<((?:https?://|[\w.+-]+@)[^\s<>]+)>", r"\1"),
    (r"</t[dh]>", "|"),
    (rf"</?(?:{_WITHIN_A_WORD}){_ATTRIBUTES}>", ""),
    (r"(?<=[A-Za-z])<([A-Z]\w*|int|str|string|bool|float)>", r" \1"),  # List<int>
    (rf"</?[A-Za-z][\w:-]*{_ATTRIBUTES}>", " "),
    (r"<([A-Za-z]+(?: [A-Za-z]+)+)>(?!\w)", r"\1"),  # <your name>
    (r"&#?\w{1,8};", lambda entity: html.unescape(entity[0])),
    (r"\s#+\s*$|^[\s|:*_=+-]+$", ""),
    (r"\]\([^\s()]*(?:\([^\s()]*\)[^\s()]*)?(?: \"[^\"]*\")?\)?", ""),  # where links lead
    (r"(?<=[A-Za-z`*])\]\[[\w -]*\]|\[\^\w+\]| ?\[\d+\]_|\[![A-Z]+\]", ""),
    (r"(?:(?<=\w\w)|(?<=[.,;”\"。，]))(?:\[[1-9]\d{0,2}(?:[,–-] ?\d+)*\])+", ""),  # footnotes
    (r"(?<=[A-Za-z\d)])\[", " "),
    (r"(?<=\d)\*\*(?=\d)", "^"),
    (r"!?\[|\]", ""),
    (r":[a-z:]+:`~?|`_+(?!\w)|~~|`|(?<!\S):[a-z_]{3,}:(?!\S)", ""),
    (r"::$", ":"),
    (r"\\(?=[^\w\s])", ""),
    # Emphasis touches a word on at least one side. In 2 * 3, 2*3 and snake_case it is none.
    (r"\*{2,}|(?<![\d\s])\*|\*(?![\d\s])|(?<!\d)\*(?=\d)|(?<=\d)\*(?!\d)", ""),
    (r"(?<![A-Za-z0-9_])_+|_+(?![A-Za-z0-9_])", ""),
    (r"^[\s|]+|(?<!<)\|[\s|]*$", ""),  # the bars of a table
    (r"\s*(?<!<)\|(?!>)[\s|]*", ", "),
)
_tidy_punctuation = Rewrites(
    (r"(?<=[a-z]) *\0[\0 ]*(?=[A-Z][a-z])", ", "),  # an emoji often stands for a full stop
    (r" *\0[\0 ]*(?=[.,!?;:。，！？\u3400-\u9fff]|$)", ""),
    (r"\0", " "),
    (r",(?: *,)+ *$|,(?= *,)", ""),  # cells that had only an emoji
    (r"^[\s,]+|(?<=\w) +(?=[.,!?](?: |$))", ""),
)


def strip_markup(text: str) -> str:
    """Takes inline marks, tags and emoji out of a sentence."""
    return _tidy_punctuation(_EMOJI.sub("\0", _strip_marks(text))).strip()
