"""The rules of one grammar in llguidance's Lark syntax, as they are gathered."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

from tokenwire_common.grammars import cannot_enforce, json_rule
from tokenwire_protos.validation import MAX_GRAMMAR_BYTES

ANY_TEXT = "/(?s:.*)/"


class Rules:
    """Gathers a grammar. Each method adds the rules it needs, and returns an expression."""

    def __init__(self, mark_ids: Mapping[str, int]) -> None:
        """`mark_ids` are the marks that the model has a token for, and is to write with it."""
        self.lines: list[str] = []
        self._mark_ids = mark_ids
        marks = "|".join(map(re.escape, sorted(mark_ids, key=len, reverse=True)))
        self._marks = re.compile(f"({marks or '(?!)'})")
        self._names: dict[str, str] = {}
        self._num_names = 0
        self._work = 0

    def new_name(self, stem: str = "r") -> str:
        self._num_names += 1
        return f"{stem}{self._num_names}"

    def define(self, name: str, expression: str) -> str:
        self.lines.append(f"{name}: {expression}")
        return name

    def rule(self, expression: str, stem: str = "r") -> str:
        """Names an expression, once. A stem in capitals makes it a single lexeme."""
        self._work += len(expression) + 8
        if self._work > 8 * MAX_GRAMMAR_BYTES:  # references can make a small schema explode
            raise cannot_enforce("it is too large")
        if expression not in self._names:
            self._names[expression] = self.define(self.new_name(stem), expression)
        return self._names[expression]

    def either(self, expressions: Iterable[str]) -> str:
        if not (choices := list(dict.fromkeys(expressions))):
            raise cannot_enforce("no value fits it")
        return self.rule(" | ".join(choice or '""' for choice in choices))

    def json(self, schema: dict[str, Any], is_strict: bool) -> str:
        # Lenient compiling skips the keywords that cannot be enforced, where strict refuses them.
        return self.rule(json_rule(schema, lenient=not is_strict))

    def literal(self, text: str) -> str:
        """Exactly `text`, in single characters: the lexer never gives back part of a lexeme."""
        parts = [
            f"<[{self._mark_ids[part]}]>" if index % 2 else " ".join(map(quote, part))
            for index, part in enumerate(self._marks.split(text))
        ]
        return self.rule(" ".join(filter(None, parts))) if text else ""

    def text_until(self, closer: str, excluded: Iterable[str], shapes: Iterable[str] = ()) -> str:
        """Free text that fits each of `shapes` and holds nothing `excluded`, and then `closer`."""
        # Made of ordinary tokens, a mark would end the text for the reader alone.
        return self.text_then(without(" & ".join(shapes) or ANY_TEXT, excluded), closer)

    def text_then(self, text: str, mark: str) -> str:
        """What fits the lexeme `text`, and then `mark`, whose plain start joins that lexeme."""
        plain_start = self._marks.split(mark)[0]
        lexeme = self.rule(f"({text}) {quote(plain_start) if plain_start else ''}", "TEXT")
        return f"{lexeme} {self.literal(mark.removeprefix(plain_start))}"

    def first_token(self, mark: str) -> list[int]:
        """The ID of the first token that belongs to marks alone, if `mark` has one."""
        return [self._mark_ids[part] for part in self._marks.findall(mark)[:1]]

    @staticmethod
    def tokens(token_ids: Collection[int]) -> str:
        """Any one of these tokens."""
        runs = groupby(enumerate(sorted(token_ids)), lambda pair: pair[1] - pair[0])
        ranges = ([id_ for _, id_ in run] for _, run in runs)
        return f"<[{','.join(f'{ids[0]}-{ids[-1]}' for ids in ranges)}]>" if token_ids else ""

    @cached_property
    def any_json_object(self) -> str:
        """Balanced braces. `%json` would also dictate the spaces, and forbid some escapes."""
        string = self.rule(r'/"([^"\\]|\\(?s:.))*"/', "TEXT")
        return self.define("braces", f'"{{" ({string} | /[^"{{}}]+/ | braces)* "}}"')


def without(text: str, marks: Iterable[str]) -> str:
    """The lexeme `text`, where it holds none of `marks`."""
    forbidden = "|".join(re.sub(r"([^\w<>\x80-\U0010ffff])", _hex, mark) for mark in marks)
    return f"{text} & ~/(?s:.*)({forbidden})(?s:.*)/" if forbidden else text


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _hex(char: re.Match[str]) -> str:
    return f"\\x{ord(char[0]):02x}"
