"""Verbalizes English codes, telephone numbers and IDs, which are read a character at a time."""

import re

from tokenwire_router.speech.preprocess.measures import UNIT
from tokenwire_router.speech.preprocess.rewrites import Match, Rewrites

# What makes the number before it a quantity: a unit, or a noun in the plural.
COUNTED = (
    rf"(?: ?{UNIT}| (?:(?:more|new|other) )?(?:people|men|women|children|feet|percent"
    r"|(?!(?:was|has|does|its|yes|says|always|perhaps|sometimes|towards|expires)\b)"
    r"[a-z]+[^\Wsui]s)\b)"
)

_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_START = r"(?<![\w.,:/$€£¥-])"
_END = r"(?![\w%]|[-.,:/]\d)"
_LABEL = (
    r"(?i:(?:pass|zip |post)?code|pin|otp|password|zip|id|cvv|ext\.?|extension|call|dial|phone"
    r"|tel\.?|fax|(?:call|text|reach) (?:us|me) (?:at|on)|end(?:s|ing) (?:in|with)"
    r"(?! (?:19|20)\d\d)"
    r"|(?:account|order|card|phone|tracking|confirmation|reference|serial|ticket|case"
    r"|invoice|booking|policy|routing) (?:number|no\.)|(?:account|order|ticket|invoice)(?= \d{5}))"
)
_STATE = (
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]"
    "|T[NX]|UT|V[AT]|W[AIVY]"
)


def _name_characters(text: str) -> str:
    """Names each letter and digit, with a comma between groups."""
    groups = (
        " ".join(_DIGIT_NAMES[int(c)] if c.isdigit() else c.upper() for c in group)
        for group in re.findall(r"[A-Za-z\d]+", text)
    )
    return "plus " * text.startswith("+") + ", ".join(groups)


def _by_character(match: Match) -> str:
    return _name_characters(match[0])


def _after_label(match: Match) -> str:
    return match[1] + _name_characters(match[2])


verbalize_identifiers = Rewrites(
    (r"\b([Ee])xt\.? ?(?=\d)", r"\1xtension "),
    (r"\b40([13]) ?(?:\(([kb])\)|([kK])\b)", lambda m: f"four oh {m[1]} {m[2] or m[3]}"),
    (
        rf"{_START}\+\d{{1,3}}(?:[ .-]?\(\d{{1,4}}\) ?\d+)?(?:[ .-]\d{{2,8}}){{2,}}{_END}",
        _by_character,
    ),
    (
        rf"{_START}(?:\+?1[ .-])?(?:\(\d{{3}}\) ?|\d{{3}}[.-])\d{{3}}[.-]\d{{4}}{_END}",
        _by_character,
    ),
    (rf"{_START}\d{{3,5}}(?: \d{{3,4}}){{2,}}(?<! 000){_END}", _by_character),
    (rf"{_START}(?!\d\d0-[1-9]\d\d0)\d{{3}}-\d{{4}}{_END}(?!{COUNTED})", _by_character),
    (
        rf"{_START}(?!\d{{4}}-\d\d?-\d\d?\b|\d\d?-\d\d?-\d{{4}}\b)\d+(?:-\d+){{2,}}{_END}",
        _by_character,
    ),
    (rf"{_START}\+?\d{{10,}}(?<!000){_END}(?!{COUNTED})", _by_character),
    (
        rf"(\b{_LABEL}(?:(?: for(?: \w+){{1,3}})? (?:is|was))?:? #?)"
        rf"(\d{{3,}}(?:[ -]\d{{3,}})*){_END}(?!{COUNTED})",
        _after_label,
    ),
    (rf"{_START}\d{{4,8}}(?= is your\b)", _by_character),
    (rf"(\b(?:{_STATE}) )(\d{{5}}(?:-\d{{4}})?){_END}(?!{COUNTED})", _after_label),
    (r"(?:\b([Nn]umber) )?#(?=\d)", lambda m: f"{m[1] or 'number'} "),
    (rf"(\bnumber )(\d{{4,}}){_END}", _after_label),
    (rf"{_START}0\d+{_END}", _by_character),
    # AB12CD and 3f9a2c1, but not B2B, MP3 or 1080p.
    (r"\b(?=[A-Z\d]{5,}\b)(?!\d+X\d+\b)\w*(?:[A-Z]\d+[A-Z]|\d[A-Z]+\d)\w*", _by_character),
    (r"\b(?=[a-f\d]{7,}\b)\w*(?:[a-f]\d+[a-f]|\d[a-f]+\d)\w*", _by_character),
    (r"\b([A-Z]{2,}-?)(\d{5,})\b", lambda m: f"{m[1].rstrip('-')} {_name_characters(m[2])}"),
)
