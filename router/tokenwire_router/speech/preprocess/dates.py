"""Verbalizes English dates, years and times of day."""

import re

from tokenwire_router.speech.preprocess.identifiers import COUNTED
from tokenwire_router.speech.preprocess.rewrites import (
    Match,
    Rewrites,
    any_of,
    number_words,
    pad_with_spaces,
)

_MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
)  # fmt: skip
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DECADES = (
    "hundreds", "tens", "twenties", "thirties", "forties", "fifties", "sixties", "seventies",
    "eighties", "nineties",
)  # fmt: skip
_FULL_NAMES = {name[:length]: name for name in _MONTHS + _WEEKDAYS for length in (3, 9)}
_FULL_NAMES |= {"Sept": "September", "Tues": "Tuesday", "Thur": "Thursday", "Thurs": "Thursday"}

_NAME = any_of(*_FULL_NAMES)
_MONTH = any_of(*(short for short, name in _FULL_NAMES.items() if name in _MONTHS))
_DAY = r"(3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?\b"
_MONTH_NUMBER = r"(1[0-2]|0?[1-9])"
_DASH = r" ?[-–] ?"
# Anywhere else, 30s is thirty seconds.
_BEFORE_AN_AGE = "|".join(
    rf"(?<=\b{word}[ -])"
    for word in ("the", "my", "your", "his", "her", "their", "early", "mid", "late")
)
_BEFORE_A_YEAR = re.compile(
    rf"(?:\b(?:in|since|until|by|from|to|of|the|year|circa|early|late|AD|{_MONTH})"
    r"|\d(?:st|nd|rd|th),?) $",
    re.IGNORECASE,
)
_BEFORE_A_QUANTITY = re.compile(
    r"\b(?:(?<!year )(?<![Ii]t )is|are|over|only|nearly|has|have|than) $"
)
# After "5 p.m.", a capital begins a sentence unless it names a day or a time zone.
_NEW_SENTENCE = re.compile(
    rf"[“‘(]?(?!(?:{_NAME}|[A-Z]{{1,3}}T|UTC|Eastern|Central|Mountain|Pacific)\b"
    r"|(?:[A-Z]\w+ ){1,3}[Tt]ime\b)[A-Z]"
)
_OPENING_PHRASE = re.compile(r"(?:^|[.!?] )\W*(?:At|By|Around|After|Before|From|Until) (?:\w+ )?$")


def ordinal(number: str | int) -> str:
    """A number with its suffix, such as "21st"."""
    value = int(number)
    return (
        f"{value}{'th' if 10 < value < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(value % 10, 'th')}"
    )


def _month_first(match: Match) -> str:
    until = f" to {ordinal(match[3])}" if match[3] else ""
    return f"{_FULL_NAMES[match[1]]} {ordinal(match[2])}{until}"


def _day_first(match: Match) -> str:
    until = f" to the {ordinal(match[3])}" if match[3] else ""
    return f"{match[1] or 'the '}{ordinal(match[2])}{until} of {_FULL_NAMES[match[4]]}"


def _numeric_date(month: str, day: str, year: str = "") -> str:
    year = year and f", {year if year[0] != '0' else 'oh ' + year[1]}"
    return f"{_MONTHS[int(month) - 1]} {ordinal(day)}{year}"


def _slashed_date(first: str, second: str, year: str = "") -> str:
    """Reads a date that may have its day or its month first. If both fit, it keeps its figures."""
    if int(second) > 12 or int(first) == int(second):
        return _numeric_date(first, second, year)
    year = year and f" slash {year if year[0] != '0' else 'oh ' + year[1]}"
    return f"{int(first)} slash {int(second)}{year}"


def _decade(match: Match) -> str:
    if match[1] == "20" and match[2] == "0":
        return "two thousands"
    return f"{match[1] or ''} {_DECADES[int(match[2])]}".lstrip()


def _year_or_quantity(match: Match) -> str:
    """Reads four digits as a year, or groups them as a quantity, by the words around them."""
    number = int(match[0])
    is_counting = re.match(COUNTED, match.string[match.end() :])
    before = match.string[: match.start()]
    if _BEFORE_A_YEAR.search(before):
        is_year = number >= 1900 or not is_counting
    else:
        is_year = number >= 1500 and not (is_counting or _BEFORE_A_QUANTITY.search(before))
    if not (is_year and 1000 < number < 2100 and number != 1024):
        return f"{number:,}"
    return pad_with_spaces(number_words(match[0], "en").replace("zero", "oh"), match)


def _clock(match: Match) -> str:
    """Writes a time of day with AM or PM. A full stop that also ends the sentence is kept."""
    before, after = match.string[: match.start()], match.string[match.end() :].lstrip("\"”’') ")
    is_followed = _NEW_SENTENCE.match(after) and not _OPENING_PHRASE.search(before)
    is_last = match[0].endswith(".") and bool(is_followed or not after)
    return f"{match[1].replace('.', ':').removesuffix(':00')} {match[2].upper()}M{'.' * is_last}"


verbalize_dates = Rewrites(
    (r"(?<![\w-])([0-3]?\d)-([0-3]?\d)-([12]\d{3})\b(?!-)", r"\1/\2/\3"),
    (
        rf"(?<![\w/.])(1[3-9]|2\d|3[01])([/.]){_MONTH_NUMBER}\2([12]\d{{3}})\b(?![/.]\d)",
        lambda m: f"{m[1]} {_MONTHS[int(m[3]) - 1]} {m[4]}",
    ),
    (rf"\b({_NAME})\.?{_DASH}({_NAME})\b", lambda m: f"{_FULL_NAMES[m[1]]} to {_FULL_NAMES[m[2]]}"),
    (
        rf"\b({_NAME})\.?(?=,? (?:{_MONTH}\b|\d\d? {_MONTH}\b|[12]\d{{3}}\b))",
        lambda m: _FULL_NAMES[m[1]],
    ),
    (rf"(?<=\d){_DASH}(?={_MONTH}\.? \d)", " to "),
    (rf"\b({_MONTH})\.? {_DAY}(?:{_DASH}{_DAY})?(?![:.,]\d)", _month_first),
    (
        rf"(\b[Tt]he )?(?<![\w.,:-]){_DAY}(?:{_DASH}{_DAY})? (?:of )?({_MONTH})\b(?! \d\d?[a-z])",
        _day_first,
    ),
    (
        rf"\b([12]\d{{3}})([-/.])(1[0-2]|0[1-9])\2{_DAY[:-2]}(?:T(?=\d)|\b)",
        lambda m: _numeric_date(m[3], m[4], m[1]) + " at " * m[0].endswith("T"),
    ),
    (
        rf"(?<![\w/.]){_MONTH_NUMBER}/{_DAY}/(\d\d|[12]\d{{3}})\b(?!/)",
        lambda m: _slashed_date(*m.groups()),
    ),
    (
        rf"(\b(?i:on|due|until|till|since|dated|expires|[a-z]+day,?) ){_MONTH_NUMBER}/{_DAY}"
        rf"(?![/.]\d| (?:of|cup|inch|an?)\b|{COUNTED})",
        lambda m: m[1] + _slashed_date(m[2], m[3]),
    ),
    (rf"(?:\b(1\d|20)|['’]|{_BEFORE_AN_AGE})(\d)0['’]?s\b(?! (?:timeout|delay|limit))", _decade),
    (r"\b(\d\d?(?:[:.][0-5]\d)?) ?([AaPp])(?:\.[Mm]\.?|[Mm]\b)", _clock),
    (r"(?<![\d:])(\d\d?:\d\d):00(?!\d)", r"\1"),
    (r"(?<![\d:])(1[3-9]|2[0-4]):00(?!:?\d)", r"\1 hundred"),
    (r"(?<![\d:])00:00(?!:?\d)", "midnight"),
)
verbalize_years = Rewrites(
    (r"(?<![\d.,:/])[1-9]\d{3}(?![.,:/]?\d|st|nd|rd|th|p\b)", _year_or_quantity)
)
