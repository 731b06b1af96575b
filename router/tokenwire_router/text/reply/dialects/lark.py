"""The rules of one grammar in llguidance's Lark syntax, as they are gathered."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import groupby

from tokenwire_common.grammars import cannot_enforce
from tokenwire_protos.validation import MAX_GRAMMAR_BYTES
from tokenwire_router.text.reply.dialects.json_schema.coverage import Coverage

ANY_TEXT = "/(?s:.*)/"


class Rules:
    """Gathers a grammar. Each method adds the rules it needs, and returns an expression."""

    def __init__(self, mark_ids: Mapping[str, int], coverage: Coverage | None = None) -> None:
        """`mark_ids` are the marks that the model has a token for, and is to write with it."""
        self.lines: list[str] = []
        self.coverage = coverage or Coverage()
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
        self.spend(len(expression) + 8)
        if expression not in self._names:
            self._names[expression] = self.define(self.new_name(stem), expression)
        return self._names[expression]

    def spend(self, work: int) -> None:
        """Counts work, in characters written, since references can make a small schema explode."""
        self._work += work
        if self._work > 8 * MAX_GRAMMAR_BYTES:
            raise cannot_enforce("it is too large")

    def either(self, expressions: Iterable[str]) -> str:
        if not (choices := list(dict.fromkeys(expressions))):
            raise cannot_enforce("no value fits it")
        return self.rule(" | ".join(choice or '""' for choice in choices))

    def literal(self, text: str) -> str:
        """Exactly `text`, in single characters: the lexer never gives back part of a lexeme."""
        parts = [
            f"<[{self._mark_ids[part]}]>" if index % 2 else " ".join(map(quote, part))
            for index, part in enumerate(self._marks.split(text))
        ]
        return self.rule(" ".join(filter(None, parts))) if text else ""

    def text_until(self, closer: str, excluded: Iterable[str], shapes: Iterable[str] = ()) -> str:
        """Free text that fits each of `shapes` and holds no `excluded` mark, and then `closer`."""
        marks, parts = list(filter(self._may_be_in_text, excluded)), list(shapes)
        if parts and marks:
            return self.text_then(" & ".join([*parts, _avoiding(marks)]), closer)
        return self.text_then(without(" & ".join(parts) or ANY_TEXT, marks), closer)

    def _may_be_in_text(self, mark: str) -> bool:
        """Whether a lexeme could match what the reader takes for `mark`.

        The reader knows a mark by its token, and llguidance keeps a `<token>` out of any lexeme.
        """
        return not any(token[0] + token[-1] == "<>" for token in self._marks.findall(mark))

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
    forbidden = "|".join(map(_escape, marks))
    return f"{text} & ~/(?s:.*)({forbidden})(?s:.*)/" if forbidden else text


def _avoiding(marks: Iterable[str]) -> str:
    """Text without `marks`, with no negation, which llguidance fails on beside a length.

    It is text in runs, each of which begins as a mark does and then departs from all of them.
    """
    marks = list(filter(None, marks))
    firsts = _escape("".join(sorted({mark[0] for mark in marks})))
    # A mark is cut where another could begin, which forbids a little more.
    stems = [mark[0] + re.split(f"[{firsts}]", mark[1:])[0] for mark in marks]

    def departing(rests: list[str]) -> list[str]:
        """The ways to go on with a character of one of `rests`, and yet finish none."""
        ways = []
        for char in sorted({rest[0] for rest in rests} - set(rests)):
            tails = [rest[1:] for rest in rests if rest[0] == char]
            other = f"[^{firsts}{_escape(''.join(tail[0] for tail in tails))}][^{firsts}]*"
            ways.append(f"{_escape(char)}({'|'.join([other, *departing(tails)])})?")
        return ways

    return f"/[^{firsts}]*({'|'.join(departing(stems))})*/"


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _escape(text: str) -> str:
    return re.sub(r"[^\w<>\x80-\U0010ffff]", lambda char: f"\\x{ord(char[0]):02x}", text)
