"""The tools of the text rules: tables of regular-expression rewrites, and numbers in words."""

import re
from collections.abc import Callable

from wetext import Normalizer

Match = re.Match[str]

_NORMALIZERS = {language: Normalizer(lang=language, operator="tn") for language in ("en", "zh")}


class Rewrites:
    """A table of patterns and their replacements. Calling it applies them to a text, in order."""

    def __init__(self, *rules: tuple[str, str | Callable[[Match], str]]) -> None:
        self._rules = [(re.compile(pattern), rewrite) for pattern, rewrite in rules]

    def __call__(self, text: str) -> str:
        for pattern, rewrite in self._rules:
            text = pattern.sub(rewrite, text)
        return text


def any_of(*words: str) -> str:
    """A pattern for any of the words, which prefers the longest."""
    return f"(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})"


def number_words(span: str, language: str) -> str:
    """Has wetext write out a span of text that holds a number.

    It must not get whole sentences, in which it also reads "Elm Dr." as "Elm doctor".
    """
    normalize = _NORMALIZERS[language].normalize
    try:
        return str(normalize(span))
    except (AssertionError, IndexError, RuntimeError):  # how wetext reports a form it cannot parse
        return re.sub(r"\d", lambda digit: f" {normalize(digit[0])} ", span).strip()


def pad_with_spaces(words: str, span: Match) -> str:
    """Pads the `words` that replace `span`, so that they do not run into the letters beside it."""
    before, after = span.string[: span.start()][-1:], span.string[span.end() :][:1]
    return f"{' ' * before.isalpha()}{words}{' ' * after.isalnum()}"
