"""Keeps a client's text from being read as a control token, such as `<|im_end|>`.

Escaping puts a Unicode noncharacter inside the token's text, so that the tokenizer does not match
it. A pre-tokenizer step then drops that character, and what is left is encoded as plain text.
"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from tokenizers import Tokenizer, pre_tokenizers

_BREAK = "\ufdd0"


def teach_escapes(tokenizer: Tokenizer, is_byte_level: bool) -> None:
    """Adds the step to `tokenizer` that drops the escaping character."""
    steps: list[Any] = [tokenizer.pre_tokenizer] if tokenizer.pre_tokenizer else []
    # Byte-level steps would remap the character; SentencePiece's would put a space after it.
    steps.insert(0 if is_byte_level else len(steps), pre_tokenizers.Split(_BREAK, "removed"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)


def is_escaped(text: str) -> bool:
    return _BREAK in text


class Escaper:
    """Escapes a set of control tokens wherever a client's text holds one."""

    def __init__(self, tokens: Iterable[str]) -> None:
        # Some vocabularies add runs of spaces or newlines as tokens. Those are ordinary text.
        self._tokens = {text for text in tokens if len(text) > 1 and not text.isspace()}
        self._lengths = {len(text) for text in self._tokens}
        # There can be thousands of tokens, but they begin in only a few ways.
        openings = {f"{re.escape(text[0])}(?={re.escape(text[1])})" for text in self._tokens}
        self._opening = re.compile("|".join(sorted(openings)) or "(?!)")
        starts = {re.escape(msgspec.json.encode(text[:3])[1:-1]) for text in self._tokens}
        self._in_json = re.compile(b"|".join(sorted(starts)) or b"(?!)")

    def escape(self, value: Any) -> Any:
        """Escapes a string, or every string in a JSON value. It may give `value` itself."""
        # Most values hold nothing like a control token, and their JSON shows that at a glance.
        return self._walk(value) if self._in_json.search(msgspec.json.encode(value)) else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._opening.sub(self._break_token, value)
        if isinstance(value, dict):
            return {self._walk(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        return value

    def _break_token(self, opening: re.Match[str]) -> str:
        text, start = opening.string, opening.start()
        is_control = any(text[start : start + n] in self._tokens for n in self._lengths)
        return opening[0] + _BREAK if is_control else opening[0]
