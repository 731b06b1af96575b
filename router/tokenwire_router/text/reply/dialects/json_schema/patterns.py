"""A schema's `pattern` and `format`, as regular expressions for a grammar and for a validator.

A pattern is in JavaScript's syntax, where `\\d` and `\\w` are ASCII. Neither llguidance nor Python
reads all of that alike, so it is first spelt in a way that both do.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

_LEAP_YEAR = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00"
_YEAR = "[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9]"
_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_DATE = f"(({_YEAR})-({_DAY})|({_LEAP_YEAR})-02-29)"
_TIME = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_DAYS = "([0-9]+Y([0-9]+M)?([0-9]+D)?|[0-9]+M([0-9]+D)?|[0-9]+D)"
_SECONDS = "T([0-9]+H([0-9]+M)?([0-9]+S)?|[0-9]+M([0-9]+S)?|[0-9]+S)"
_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_ATOM = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEX = "[0-9a-fA-F]"
_IPV6 = "|".join(
    [
        "(H:){7}H|(H:){1,7}:|:(:H){1,7}|::",
        *(f"(H:){{1,{7 - n}}}(:H){{{n}}}" for n in range(1, 7)),
        f"((H:){{6}}|::(H:){{0,5}}|(H:){{1,5}}:){_IPV4}",
    ]
).replace("H", f"({_HEX}{{1,4}})")
_IN_HOST = f"[a-zA-Z0-9._~!$&'()*+,;=-]|%{_HEX}{{2}}"
_IN_PATH = f"{_IN_HOST}|[:@]"
_AUTHORITY = rf"(({_IN_HOST}|:)*@)?(({_IN_HOST})*|\[({_IPV6})\])(:[0-9]*)?"
_PATH = f"//{_AUTHORITY}(/({_IN_PATH}|/)*)?|/?(({_IN_PATH})({_IN_PATH}|/)*)?"
_QUERY = f"({_IN_PATH}|[/?])*"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P({_DAYS}({_SECONDS})?|{_SECONDS}|[0-9]+W)",
    "email": rf"{_ATOM}(\.{_ATOM})*@{_HOST}",
    "hostname": _HOST,
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "uri": rf"[a-zA-Z][a-zA-Z0-9+.-]*:({_PATH})(\?{_QUERY})?(#{_QUERY})?",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
} | {
    f"uuid{n}": f"{_HEX}{{8}}-{_HEX}{{4}}-{n}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}"
    for n in range(1, 9)  # pydantic's names for the versions
}

_ESCAPE = r"\\(?:[pP]\{[\w=]+\}|u\{[0-9a-fA-F]+\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|k<\w+>|.)"
_IN_CLASS = re.compile(rf"\[:\w+:\]|{_ESCAPE}|.", re.DOTALL)
_REPEAT = re.compile(r"(?:[*+?]|\{(\d+)(?:,\d*)?\})\??")
_TOKEN = re.compile(
    rf"{_ESCAPE}|\[(?:\[:\w+:\]|\\.?|[^\]\\])*\]?|{_REPEAT.pattern}"
    r"|\(\?(?:P?<\w+>|<?[=!]|[a-z]*[:)])|.",
    re.DOTALL,
)
_BEYOND_AUTOMATA = re.compile(r"\(\?<?[=!]|\\[bB1-9]|\(\?P=|\\u[dD][89a-fA-F]|\(\?[a-z]*m")
_CLASSES = {r"\d": "0-9", r"\w": "0-9A-Za-z_"}
_SPELLINGS = {
    **{name: f"[{members}]" for name, members in _CLASSES.items()},
    **{name.upper(): f"[^{members}]" for name, members in _CLASSES.items()},
    **{r"\A": "^", r"\z": "$", r"\Z": "$", "[^]": r"[\s\S]", "[]": r"[^\s\S]"},
    **{"{": r"\{", "}": r"\}", "]": r"\]"},
}
_ANY = r"[\s\S]*"
_MOST_ATOMS = 20_000


class _Group(NamedTuple):
    """A group of a pattern. Each branch is a row of items, and each item has its repeat."""

    opener: str
    branches: list[list[tuple["str | _Group", str]]]


def for_grammar(pattern: str) -> str | None:
    """What a whole string must match, with no anchors. None if an automaton cannot match it."""
    tokens = list(_spell(pattern))
    if any(map(_BEYOND_AUTOMATA.match, tokens)):
        return None
    opener = "(?:"
    if tokens and re.fullmatch(r"\(\?[a-z]+\)", tokens[0]):
        opener = tokens.pop(0)[:-1] + ":"
    try:
        return _unanchor(_parse(opener, iter([*tokens, ")"])), True, True)
    except (ValueError, RecursionError):
        return None


@lru_cache(256)
def for_validator(pattern: str) -> "regex.Pattern[str]":
    """Compiles a pattern whose searches can have a timeout, or raises ValueError."""
    tokens = list(_spell(pattern))
    if len(pattern) > _MOST_ATOMS or _count_atoms(tokens) > _MOST_ATOMS:
        raise ValueError("is too large")
    source = "".join(r"\Z" if token == "$" and "(?m" not in pattern else token for token in tokens)
    try:
        return regex.compile(source, cache_pattern=False)
    except Exception as error:  # it raises several kinds for a bad pattern
        raise ValueError("is not a regular expression") from error


def _spell(pattern: str) -> Iterator[str]:
    """Each token of a pattern, spelt so that every engine gives it JavaScript's meaning."""
    dot = "." if re.search(r"\(\?[a-z]*s", pattern) else r"[^\n\r\u2028\u2029]"
    for match in _TOKEN.finditer(pattern):
        token = match[0]
        if token in _SPELLINGS:
            yield _SPELLINGS[token]
        elif token.startswith("[") and token.endswith("]"):
            yield _spell_class(token[1:-1])
        elif token.startswith(r"\k<"):
            yield f"(?P={token[3:-1]})"
        else:
            yield dot if token == "." else _spell_char(token)


def _spell_class(inside: str) -> str:
    members = _IN_CLASS.findall(inside)
    spelt = []
    for before, member, after in zip(["", *members], members, [*members[1:], ""], strict=False):
        is_lone_hyphen = member == "-" and (before == "-" or {before, after} & {*_CLASSES, r"\s"})
        if is_lone_hyphen or member in ("[", "&", "~", "|"):
            member = "\\" + member
        spelt.append(r"\x08" if member == r"\b" else _CLASSES.get(member) or _spell_char(member))
    return f"[{''.join(spelt)}]"


def _spell_char(token: str) -> str:
    if token.startswith(r"\u{"):
        return rf"\U{token[3:-1]:0>8}"
    is_escaped_sign = len(token) == 2 and token[0] == "\\" and not token[1].isalnum()
    if is_escaped_sign or token < " ":
        return rf"\x{ord(token[-1]):02x}" if token.isascii() else token[-1]
    return r"\x00" if token == r"\0" else token


def _count_atoms(tokens: list[str]) -> int:
    """How large a pattern is once its repeats are written out, as compiling it does."""
    counts, last = [0], 0
    for token in tokens:
        if repeat := _REPEAT.fullmatch(token):
            times = max(1, int((repeat[1] or "1")[:9]))
            counts[-1] += last * (times - 1)
            last = min(last * times, _MOST_ATOMS + 1)
        elif token.startswith("(") and not token.endswith(")"):
            counts.append(0)
        else:
            last = counts.pop() if token == ")" and len(counts) > 1 else 1
            counts[-1] += last
    return sum(counts)


def _parse(opener: str, tokens: Iterator[str]) -> _Group:
    group = _Group(opener if opener.endswith(":") else "(?:", [[]])
    for token in tokens:
        row = group.branches[-1]
        if token == ")":
            return group
        if token == "|":
            group.branches.append([])
        elif _REPEAT.fullmatch(token):
            if not row or row[-1][1]:
                raise ValueError("nothing to repeat")
            row[-1] = (row[-1][0], token[0] + token[1:].removesuffix("?"))
        else:
            opens = token.startswith("(") and not token.endswith(")")
            row.append((_parse(token, tokens) if opens else token, ""))
    raise ValueError("a group is not closed")


def _unanchor(group: _Group, is_first: bool, is_last: bool) -> str:
    """Writes a group without anchors. At an end of the string with none, any text may stand."""
    branches = []
    for row in map(list, group.branches):
        ends = [_ANY * is_first, _ANY * is_last]
        for at, anchor, is_at_end in ((0, "^", is_first), (-1, "$", is_last)):
            while is_at_end and row and row[at] == (anchor, ""):
                ends[at] = ""
                del row[at]
        texts = []
        for index, (item, repeat) in enumerate(row):
            if isinstance(item, _Group):  # which may hold the anchor of that end
                starts = bool(ends[0] and not repeat and index == 0)
                stops = bool(ends[1] and not repeat and index == len(row) - 1)
                ends = [ends[0] * (not starts), ends[1] * (not stops)]
                item = _unanchor(item, starts, stops)
            elif item in ("^", "$"):
                raise ValueError("an anchor is in the middle")
            texts.append(item + repeat)
        branches.append(ends[0] + "".join(texts) + ends[1])
    return f"{group.opener}{'|'.join(branches)})"
