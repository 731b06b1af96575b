"""Takes what is not speech out of a sentence: Markdown's marks, tags and emoji.

A sentence has to be spoken while its closing marks are still unwritten. So each mark is recognised
alone, by what stands beside it.
"""

from html import unescape
from html.entities import html5

import regex

from tokenwire_router.speech.preprocess.rewrites import Rewrites
from tokenwire_router.speech.preprocess.tags import strip_tags

# Where a link leads. A plain word in its place may be an aside, as in [Ann](laughing).
_LINK_TARGET = r"(?:(?=[^\s()]*(?:/|#|\w[.:]\w))[^\s()]*(?:\([^\s()]*\)[^\s()]*)?)?"
# As in Pandoc, a dollar sign that closes a formula has no space before it and no digit after it.
_FORMULA = (
    r"(?<![A-Za-z\d$])\$(?![\s$])((?:\\[A-Za-z]++|sin|cos|tan|log"
    r"|(?!or|to|in|is|at|of|vs)[A-Za-z]{1,2}+(?![A-Za-z])|[^$\\A-Za-z\u3400-\u9fff])+)"
    r"(?<![\s(/–-])\$(?![A-Za-z$]| ?\d)"
)
# Only after punctuation is such a number surely a footnote's. After a word it may be an index.
_FOOTNOTES = (
    r"(?:(?<=[\w)][.。，])|(?<=\w\w[,;])|(?<=\w[.,。][”\")]))"
    r"(?:\[[1-9]\d{0,2}(?:[,–-] ?\d+)*\])++(?![`)\],]| ?=|\.\w)"
)
_EMOJI = regex.compile(
    r"(?:[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]"
    r"[\u200d\U000e0020-\U000e007f]*|[\u2500-\u25ff✓✗★☆•])+"
)

_before_tags = Rewrites(
    (r"<!--.*?-->|<!--|<(?i:!doctype|\?xml) [^<>]*>", ""),
    (r"`</?([A-Za-z][\w-]*) ?/?>`", r"\1"),
    (r"(?<=\w) <https?://[^\s<>]+>`_+", ""),  # a link of reStructuredText
    (r"<((?:https?://|[\w.+-]+@)[^\s<>]+)>", r"\1"),
    (r"</t[dh]>", "|"),
)
_strip_marks = Rewrites(
    (r"(?<=\w)<(?=[^\W\d_](?:[^<>|]*\w)?>(?!\w))", " <"),  # List<int>
    (r"<([^\W\d_](?:[^<>|]*\w)?)>(?!\w)", r"\1"),  # <Enter>, <your name>
    (r"&(#?\w{1,8};)", lambda m: unescape(m[0]) if m[1] in html5 or m[1][0] == "#" else m[0]),
    (r"\$\$([^$]*[=\\^][^$]*)\$\$|^\$\$$", r"\1"),
    (_FORMULA, r"\1"),
    (r"\s#+\s*$|^[\s|:*_=+-]+$", ""),
    (rf"\]\({_LINK_TARGET}(?: \"[^\"]*\")?\)", ""),
    (r"(?<=\w)(?:\[\w+\]){2,}+(?!\()", lambda m: m[0].replace("][", " ")),  # grid[i][2]
    (r"(?<=[A-Za-z`*\]])\]\[(?:\d*|\w+[_-][\w-]+)\]", ""),  # the name of a link's definition
    (r"\[\^\w+\]| ?\[\d+\]_|(?<=\[)!(?=[A-Z]+\])", ""),
    (_FOOTNOTES, ""),
    (r"(?<=\w)\](?=[\[(]?\w)", " "),
    (r"(?<=[A-Za-z\d)])\[", " "),
    (r"(?<=\d)\*\*(?=\d)", "^"),
    (r"!?\[|\]", ""),
    (r"(?<!\w):[a-z:]+:`~?(?=[^`]+`)|`_+(?!\w)|~{2,}|`", ""),
    (r"(?<!\S):(?:[a-z]+(?:_[a-z]+)+|tada|smile|smiley|wink|joy|thumbsup|sparkles):(?!\S)", ""),
    (r"^\.\. ([\w-]+):(?=:)|:(?=:$)", r"\1"),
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
    text = _strip_marks(strip_tags(_before_tags(text)))
    return _tidy_punctuation(_EMOJI.sub("\0", text)).strip()
