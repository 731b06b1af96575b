"""Decides whether a full stop, a line break or a tag ends a sentence.

Each decision reads only as much of what follows as it needs. So a sentence is released as soon as
that much has arrived, and later text cannot change the decision.
"""

import re

LOOKAHEAD = 32

HAN = r"[\u3400-\u9fff\uf900-\ufaff]"
BLOCK_MARK = re.compile(r"[ \t]*(?:#{1,6} |[-*+•] |\d{1,3}[.)] |[>|]|```|~~~|---|===|\*\*\*\s)")
# After a backtick, a tag is being talked about.
BLOCK_END_TAG = r"(?<!`)<(?:/(?:p|div|h[1-6]|li|tr|title|blockquote)|br ?/?)>"
PAUSE_TAG = r"""(?<!`)<break(?a: \w+=["']?\w+(?:[.-]\w+)*["']?)* ?/?>"""

_CLOSER = r"""["'”’»)\]）】」』》*_`~]"""
_STOP = "[.!?…।॥؟]"
# A run of stops is tried only whole, or a row of dots would cost its square.
POSSIBLE_BOUNDARY = re.compile(
    rf"[。！？]+{_CLOSER}*"
    rf"|(?<!{_STOP}){_STOP}++(?:{_CLOSER}|\[\d+\]|</(?:a|b|i|em|strong|span)>)*(?=\s|{HAN})"
    rf"|\n|{BLOCK_END_TAG}|{PAUSE_TAG}"
)

_ANY_CHARACTER = re.compile(r".", re.DOTALL)
_NEXT_CHARACTER = re.compile(r"\s*\S")
_NEXT_WORD = re.compile(r"\s*\S+\s")
_NEXT_WORDS = re.compile(r"(?:\s*\S+\s){3}")
_NEXT_CLAUSE = re.compile(r"[^，。]{0,7}+.", re.DOTALL)
_NEXT_LINE_START = re.compile(r"[ \t\r>]*+(?:[^\n]{7}|[^\n]*\n)")

_SHORT_LINE_BYTES = 40  # narrower than any text is wrapped
_WHOLE_LINE = re.compile(r"[ \t>]*(?:#{1,6} |\||```|~~~|---|===)")
_OPEN_ENDED = re.compile(r"(?:[,，、]|\b(?:an?|the|of|to|and|or|in|on|for|with|by))\s*$")
_QUOTE_MARKS = re.compile(r"^[ \t]*>[ \t>]*")

_ATTRIBUTION = re.compile(
    r"\s+(?:[A-Z][\w.'’]* ){1,2}(?:said|says|asked|asks|cried|replied|shouted|whispered|answered"
    rf"|exclaimed|called|muttered|demanded|yelled|added|wondered)\b|{HAN}{{1,6}}[说问道答喊]。"
)
_LAST_WORD = re.compile(r"(?<![\w.'’])[A-Za-z.]+$")
_LIST_NUMBER = re.compile(r"[\s#>*_]*\d{1,3}")
_NEVER_LAST = re.compile(
    r"Mr|Mrs|Ms|Mx|Dr|Prof|Mt|Ft|Rev|Hon|Gen|Col|Capt|Lt|Sgt|Sen|Rep|Gov|Pres|vs|cf|[Ee]\.g|i\.e"
)
_SOMETIMES_LAST = re.compile(
    r"(?:[A-Za-z]{1,2}\.)+[A-Za-z]|[A-HJ-Z]|St|Sr|Jr|Inc|Ltd|Corp|Co|Bros|Ave|Blvd|Rd|Dept|eds?|al"
)
_BEFORE_A_NUMBER = re.compile(
    "no|nos|vol|fig|eq|ch|sec|art|p|pp|approx|est|ca|tel|ext|apt|"
    "jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec",
    re.IGNORECASE,
)
_SENTENCE_OPENER = re.compile(
    r"""[ \t\r]*\n\s*\n|\s+["“*]*(?:I|It|Its|He|She|We|You|They|The|This|That|These|Those|There"""
    r"|Then|An?|And|But|So|If|In|On|At|As|For|When|What|Why|How|Where|My|Our|Your|His|Her|Their"
    r"|After|Before|However|Please|Now|Here|Do|Is|Are|Let|See|Thanks?)(?![\w.-])"
)


def is_boundary(line: str, mark: str, after: str, *, is_complete: bool) -> bool | None:
    """Whether `mark` ends a sentence, or None if more text must arrive to tell.

    `line` leads up to the mark. If `after` `is_complete`, there is always an answer.
    """
    if mark[0] == "<":
        return True
    found = _LAST_WORD.search(line) if mark == "." else None
    word = found[0] if found else ""
    if needed := _lookahead_needed(word, mark).match(after):
        after = needed[0]
    elif not is_complete:
        return None

    if mark == "\n":
        return _ends_line(line, after)
    if mark == ".." and not line.strip():  # a directive of reStructuredText
        return False
    if _ends_quotation(mark) and _ATTRIBUTION.match(after):  # "Why?" Tom asked.
        return False
    if mark[0] in "。！？":
        return True
    upcoming = after.lstrip()[:1]
    if mark != ".":  # "Why?" she asked. Well... no.
        return not (upcoming.islower() and (len(mark) > 1 or mark == "…"))
    if _LIST_NUMBER.fullmatch(line) or _NEVER_LAST.fullmatch(word):
        return False
    if _SOMETIMES_LAST.fullmatch(word):
        return bool(_SENTENCE_OPENER.match(after))
    if upcoming.isdigit():
        return not _BEFORE_A_NUMBER.fullmatch(word)
    return not (word and upcoming.islower())


def _lookahead_needed(word: str, mark: str) -> re.Pattern[str]:
    """A pattern for as much of the following text as it takes to decide on this mark."""
    if mark == "\n":
        return _NEXT_LINE_START
    if mark[0] in "。！？":
        return _NEXT_CLAUSE if _ends_quotation(mark) else _ANY_CHARACTER
    if _ends_quotation(mark):
        return _NEXT_WORDS
    return _NEXT_WORD if _SOMETIMES_LAST.fullmatch(word) else _NEXT_CHARACTER


def _ends_quotation(mark: str) -> bool:
    return mark[0] in "!?！？" and mark[-1] in "\"'”’」"


def _ends_line(line: str, after: str) -> bool:
    """Whether a line break ends a sentence, and does not merely wrap a paragraph or an item."""
    if _QUOTE_MARKS.match(line):
        after = _QUOTE_MARKS.sub("", after)
    if not after.partition("\n")[0].strip() or BLOCK_MARK.match(after) or _WHOLE_LINE.match(line):
        return True
    is_short = len(line.strip().encode(errors="replace")) <= _SHORT_LINE_BYTES
    return is_short and not after.lstrip()[0].islower() and not _OPEN_ENDED.search(line)
