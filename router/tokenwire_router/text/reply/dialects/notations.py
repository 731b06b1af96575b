"""The notations in which families write a call's arguments, and the patterns of their literals.

A literal is laid out exactly as the model writes it, which is how a grammar has it written. A
reader takes any whitespace in its place. Words in capitals stand for what varies.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from tokenwire_router.text.reply.dialects.scanner import MarkPattern, Pattern, pattern

NAME_PATTERN = r"""(?P<name>[^\s<>"'(){}\[\],;]{1,300})"""
_PLACEHOLDERS = {
    "NAME": NAME_PATTERN,
    "INDEX": r"\d+",
    "TEN": r"[^\s<>]*",
    "KEY": r'(?P<key>(?:(?!" |=")[^<>])+?)',
    "IS_STRING": r"(?P<is_string>true|false)",
    "JSON_TYPE": r"(?P<json_type>\w+)",
}
# A key's own pattern takes the whitespace around it.
_BESIDE_A_MARK = r"(?<=>)(?=\S)(?!KEY)|(?<=\S)(?<!KEY)(?=<)"
_PARTS = re.compile(rf"({_BESIDE_A_MARK}|{'|'.join(_PLACEHOLDERS)}|\s+)")
_IMPLIED_ATTRIBUTE = re.compile(r' \w+="(?:IS_STRING|JSON_TYPE|INDEX)"')  # a model may omit it


def loosely(literal: str) -> str:
    """The pattern of a literal, which takes any whitespace at its gaps and beside its marks."""
    if found := _IMPLIED_ATTRIBUTE.search(literal):
        before, after = loosely(literal[: found.start()]), loosely(literal[found.end() :])
        return rf"{before}(?:\s+{loosely(found[0].strip())})?\s*{after}"
    parts = _PARTS.split(literal.strip())
    return "".join(
        _PLACEHOLDERS.get(part, r"\s*") if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )


def first_literal(literal: str) -> str:
    return re.split("|".join(_PLACEHOLDERS), literal)[0].strip()


@dataclass(frozen=True)
class JsonArguments:
    """Arguments are a JSON object, which follows the name."""


@dataclass(frozen=True)
class Objects:
    """A whole call is a JSON object, with its keys in any order, or a name before one."""

    name_key: str | None = "name"  # None: the only key is the name


@dataclass(frozen=True)
class Literals:
    """Arguments are written as in a programming language."""

    assign: str
    comma: str
    colon: str
    raw_quote: str = ""  # strings have no escapes; keys are sorted, and have no quotes


@dataclass(frozen=True)
class Tags:
    """Each argument is bare text between tags, so only its schema tells its type."""

    argument: str
    json_opener: str = ""  # between these two, all the arguments may stand as one JSON object
    json_closer: str = ""

    @cached_property
    def json_start(self) -> Pattern:
        return pattern(rf"\s*{loosely(self.json_opener)}\s*\{{" if self.json_opener else "(?!)")

    @cached_property
    def json_end(self) -> Pattern:
        return pattern(loosely(self.json_closer))

    @cached_property
    def opener(self) -> str:
        return self.argument.partition("VALUE")[0]

    @cached_property
    def closer(self) -> str:
        return self.argument.partition("VALUE")[2]

    @cached_property
    def key_mark(self) -> str:
        return first_literal(self.opener)

    @cached_property
    def key(self) -> Pattern:
        return pattern(loosely(self.opener))

    @cached_property
    def value_end(self) -> str:
        """The pattern that ends a value. One line break before it is layout, and no more."""
        return r"\n?" * self.closer.startswith("\n") + re.escape(self.closer.strip())

    @cached_property
    def null(self) -> Pattern:
        return pattern(f"(?:null|None){self.value_end}")


@dataclass(frozen=True)
class Elements(Tags):
    """Each argument is an element named after its key, and objects and lists nest as in XML.

    A null member is left out.
    """

    @cached_property
    def prefix(self) -> str:
        """The mark that stands before every tag."""
        return self.key_mark.removesuffix("<")

    @cached_property
    def child(self) -> Pattern:
        return pattern(rf"\s*{re.escape(self.prefix)}<(?!/)(?P<key>[^<>]+)>")

    @cached_property
    def end(self) -> Pattern:
        return pattern(rf"{re.escape(self.prefix)}</(?P<key>[^<>]+)>")

    @cached_property
    def null(self) -> Pattern:
        return pattern(f"(?:null|None){re.escape(self.prefix)}")

    @cached_property
    def any_tag(self) -> MarkPattern:
        return MarkPattern.of(self.prefix)
