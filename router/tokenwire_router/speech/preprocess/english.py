"""Verbalizes English numbers and signs.

The rules rewrite what wetext misreads, mostly because it cannot see the neighbours of a number. It
does the rest. A form that no rule is sure of keeps its signs as they were written.
"""

import re
import unicodedata

from tokenwire_router.speech.preprocess.dates import ordinal, verbalize_dates, verbalize_years
from tokenwire_router.speech.preprocess.identifiers import COUNTED, verbalize_identifiers
from tokenwire_router.speech.preprocess.measures import (
    AMOUNT,
    CURRENCY,
    UNIT,
    WETEXT_UNIT,
    verbalize_measures,
)
from tokenwire_router.speech.preprocess.rewrites import (
    Match,
    Rewrites,
    any_of,
    number_words,
    pad_with_spaces,
)

_OPERATORS = {
    "+": "plus", "−": "minus", "×": "times", "÷": "divided by", "±": "plus or minus",
    "=": "equals", "==": "equals", "≠": "is not equal to", "!=": "is not equal to",
    "≈": "is about", "<": "less than", ">": "greater than", "≤": "at most", "<=": "at most",
    "≥": "at least", ">=": "at least", "→": "to", "->": "to", "&": "and", "@": "at",
}  # fmt: skip
_POWERS = {"2": "squared", "3": "cubed", "²": "squared", "³": "cubed"}
_ROMAN = r"(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[IVXL])\b(?![-'’]\w|\.\w)"
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}
_NUMBERED = (
    "Chapter|Part|Book|Volume|Act|Scene|Section|Article|Title|Phase|Stage|Type|World War|Super Bowl"
)
_MONARCH = (
    "Henry|Edward|George|Charles|James|William|Richard|Elizabeth|Mary|Louis|Philip|Napoleon|Peter"
    "|Catherine|Alexander|Nicholas|Frederick|Wilhelm|Paul|Pius|Benedict|Leo|Gregory|Ramesses"
)
_RATING = re.compile(r"\b(?:rat(?:ed|ing)|scored?|stars?|page|step)\b", re.IGNORECASE)


def _roman(numeral: str) -> int:
    values = [_ROMAN_VALUES[letter] for letter in numeral]
    return sum(-n if n < later else n for n, later in zip(values, [*values[1:], 0], strict=True))


def _monarch(match: Match) -> str:
    return f"{match[1]} the {number_words(ordinal(_roman(match[2])), 'en').title()}"


def _unit(sign: str | None, *, is_plural: bool) -> str:
    """Names the unit after a fraction. No later rule would, since the digits are gone by then."""
    words = _verbalize_numbers(
        verbalize_measures(f"{1 + is_plural} {(sign or '').strip()}")
    ).split()
    return "".join(f" {word}" for word in words[1:])


def _slash_with_unit(match: Match) -> str:
    return _ratio(match) + _unit(match[3], is_plural=float(match[1]) > int(match[2]))


def _ratio(match: Match) -> str:
    """Reads a/b as an idiom such as 24/7, a score, a fraction, or else with "slash"."""
    top, bottom = float(match[1]), int(match[2])
    if (top, bottom) in ((24, 7), (9, 11), (20, 20)) or (top + bottom == 100 and top >= 10):
        return f"{match[1]} {match[2]}"
    is_score = (
        "." in match[1] or bottom in (10, 100) or top == bottom or _RATING.search(match.string)
    )
    if is_score and top <= bottom and not re.match(" of ", match.string[match.end() :]):
        return f"{match[1]} out of {match[2]}"
    if top < bottom and top.is_integer() and bottom in (*range(2, 11), 12, 16, 32, 64, 100, 1000):
        return number_words(f"{int(top)}/{bottom}", "en")
    return f"{match[1]} slash {match[2]}"


def _mixed_number(match: Match) -> str:
    fraction = re.sub(
        r"^one (?=(e)?)", lambda m: "an " if m[1] else "a ", number_words(match[2], "en")
    )
    return f"{match[1]} and {fraction}{_unit(match[3], is_plural=True)}"


def _power_of_ten(match: Match) -> str:
    factor = "" if match[1] == "1" else f"{match[1]} times "
    return f"{factor}ten to the {'minus ' * (match[2] == '-')}{match[3]}"


def _verbalize(span: Match) -> str:
    """Has wetext read a number, and corrects its bare "thousand" and its "oh" in decimals."""
    words = number_words(span[0], "en")
    words = re.sub(r"^((?:minus |negative )?)(?=thousand|hundred)", r"\1one ", words)
    if "." in span[0]:
        words = re.sub(r"\boh\b", "zero", words)
    return pad_with_spaces(words, span)


_normalize_separators = Rewrites(
    (r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}\b)", ","),
    (r"\s+", " "),
    (r"(?<=[\w%℃]) ?[〜～] ?(?=[-$€£¥]?\d)|(?:(?<=[\w%℃])~|(?<=[\d%]) ~ )(?=[$€£]?\d)", " to "),
    (r"[〜～]", "~"),
    (r"(?<![\d.,-])(?<!\d )[1-9]\d{0,2}(?: \d{3})* 000\b(?! \d)", lambda m: m[0].replace(" ", ",")),
    (
        r"(?<![\d.,])\d{1,3}(?:\.\d{3})+,\d\d?\b",
        lambda m: m[0].translate(str.maketrans(".,", ",.")),
    ),
    (r"(?<![\d.,])(\d+),(\d\d?)(?= ?(?:€|EUR))|(?<=€)(\d+),(\d\d)\b", r"\1\3.\2\4"),
    (r"(?<=\d)(?=[¼½¾⅐-⅞])", " "),
    (r"[¼½¾⅐-⅞]", lambda m: unicodedata.normalize("NFKC", m[0]).replace("⁄", "/")),
)
_verbalize_signs = Rewrites(
    (rf"\b((?:{_NUMBERED}) )({_ROMAN})", lambda m: f"{m[1]}{_roman(m[2])}"),
    (rf"\b({_MONARCH}) (?![IVXL]\b(?![,;]|\.$| was\b))({_ROMAN})", _monarch),
    (
        r"\b([CFG])(\+\+|#)(?![A-Za-z#+])",
        lambda m: f"{m[1]} {'sharp' if m[2] == '#' else 'plus plus'}",
    ),
    (r"\b([Ww])/(o\b|(?= ))", lambda m: f"{m[1]}ith{'out' * bool(m[2])}"),
    (r"(?:\bNo\.|№) ?(?=\d)", "Number "),
    (r"§ ?(?=\d)", "section "),
    (r"(?<![\w.])(\d(?:\.\d+)?)[eE]([-+]?)0?(\d{1,3})\b", _power_of_ten),
    (
        r"(?<=[\w)])\^([23])\b(?!\.\d)|(?:(?<=\d)|(?<=(?<!\d )\b[a-z]))([²³])",
        lambda m: f" {_POWERS[m[1] or m[2]]}",
    ),
    (r"(?<=[\w)])\^(-?)(?=\w)", lambda m: f" to the power of {'minus ' * len(m[1])}"),
    (r"(?<=\d)x(?= ?[+=−^]| ?- ?[\w.]+ ?=)", " x"),
    (r"(?<=[\dxyz])([+=])(?=[\dxyz]\b|\d)", r" \1 "),
    (r"(?:(?<=\d)|(?<=\b[xyz])) [-–] (?=[\d.]+[xyz]? ?=)|(?<=[\dxyz])-(?=[\d.]+ ?=)", " minus "),
    (r"(?<=\d) ?/ ?(?=[\d.]+ ?=)", " divided by "),
    (r"(?<=\d) ?\* ?(?=\d)|(?<=\d) x (?=\d)|(?<=\d)x(?=[\d.]+ ?=)", " times "),
    (r"(?<=\d)(?<!\b0)x(?=\d)", " by "),
    (r"(?<![\w/])[~≈] ?(?=[$€£]?\d)", "about "),
    (r"(?<=\d)~ (?=\d)", " to "),
    (
        rf"(?<=\S) ({any_of(*_OPERATORS)}) (?=\S)|(?<![<>=!|-])([<>=]=?|\+)(?=[$€£]?\d)"
        r"|([−×÷±≠≤≥→])|(?<=[A-Za-z])(&)(?=[A-Za-z])|(?<=\d)(\+)(?![\w+])",
        lambda m: f" {_OPERATORS[m[0].strip()]} ",
    ),
)
_verbalize_ranges = Rewrites(
    (rf"({CURRENCY})({AMOUNT})[-–]({AMOUNT})", r"\2 to \1\3"),
    (rf"(?<![\w.])(\d+)[ -]([1-7]/(?:[2-8]|16))\b(?!/)( ?{UNIT})?", _mixed_number),
    (rf"(?<![\w./])(\d+(?:\.\d+)?)/(\d+)\b(?![/.]\d)( ?{UNIT})?", _slash_with_unit),
    (r"(?<=\d)/(?=\d)", " slash "),
    (
        rf"(?<![\w.-])((?:{CURRENCY})?\d[\d.,:]*(?: ?{UNIT}| [AP]M| hundred|[kKMB]|st|nd|rd|th)?)"
        rf"(?:[-–]| – |(?<![\d]) - | - (?=\d+(?::|{COUNTED}| [AP]M)|[$€£]))"
        rf"(?=(?:{CURRENCY})?\d[\d.,:]*+(?!-\d))",
        r"\1 to ",
    ),
    (r"(\b(?:[Vv]ersion |Python |v)\d+)\.([1-9]\d)\b(?!\.\d)", r"\1 point \2"),
    (r"(?<![\d.])\d+(?:\.\d+){2,}", lambda m: m[0].replace(".", " dot ")),
)
_verbalize_numbers = Rewrites(
    (r"(?<=\d),(?!\d{3}(?!\d))(?=\d)", ", "),
    (
        rf"(?:(?<![\w).-])[-.])?\d+(?:[-.,:]\d+)*(?: ?{WETEXT_UNIT}|(?:st|nd|rd|th|x)\b)?",
        _verbalize,
    ),
)


def verbalize_english(text: str) -> str:
    """Puts a text's numbers and signs in words. Each step relies on those before it."""
    for step in (
        _normalize_separators,
        verbalize_dates,
        verbalize_identifiers,
        _verbalize_signs,
        _verbalize_ranges,
        verbalize_measures,
        verbalize_years,
        _verbalize_numbers,
    ):
        text = step(text)
    return text
