"""Keeps a client's text from being read as a control token, such as `<|im_end|>`.

Escaping puts a Unicode noncharacter inside the token's text, so that the tokenizer does not match
it. A pre-tokenizer step then drops that character, and what is left is encoded as plain text.
"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from tokenizers import Tokenizer, pre_tokenizers

from tokenwire_router.text.prompt.messages import Messages

_BREAK = "\ufdd0"
_SPELT_BREAK = ascii(_BREAK).strip("'")
_END_IN_JSON = rb'(?: |\\[nrt])*"'


def teach_escapes(tokenizer: Tokenizer, is_byte_level: bool) -> None:
    """Adds the step to `tokenizer` that drops the escaping character."""
    steps: list[Any] = [tokenizer.pre_tokenizer] if tokenizer.pre_tokenizer else []
    # Byte-level steps would remap the character; SentencePiece's would put a space after it.
    steps.insert(0 if is_byte_level else len(steps), pre_tokenizers.Split(_BREAK, "removed"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)


def is_escaped(text: str) -> bool:
    return _BREAK in text


def restore_escapes(prompt: str, sent: Any) -> str:
    """Mends the escapes that a template has spelt out, as it does when it prints a Python list.

    It changes nothing if the client's own text, which is in `sent`, has that spelling too.
    """
    if _SPELT_BREAK not in prompt or _SPELT_BREAK.encode() in msgspec.json.encode(sent):
        return prompt
    return prompt.replace(_SPELT_BREAK, _BREAK)


class Escaper:
    """Escapes a set of control tokens wherever a client's text holds one."""

    def __init__(self, tokens: Iterable[str], *, guards_ends: bool = False) -> None:
        """`guards_ends` also escapes the start of a token at the end of a text.

        What a template writes next may complete it, as the `>` of `<function=NAME>` would.
        """
        # Some vocabularies add runs of spaces or newlines as tokens. Those are ordinary text.
        self._tokens = {text for text in tokens if len(text) > 1 and not text.isspace()}
        self._lengths = {len(text) for text in self._tokens}
        # There can be thousands of tokens, but they begin in only a few ways.
        openings = {f"{re.escape(text[0])}(?={re.escape(text[1])})" for text in self._tokens}
        self._opening = re.compile("|".join(sorted(openings)) or "(?!)")
        self._unfinished = _beginnings(self._tokens) if guards_ends else set()
        self._longest_unfinished = max(map(len, self._unfinished), default=0)
        starts = sorted({text[:3] for text in self._tokens})
        ends = sorted(text for text in self._unfinished if len(text) < 3)
        in_json = [*map(_json_pattern, starts), *(_json_pattern(s) + _END_IN_JSON for s in ends)]
        self._in_json = re.compile(b"|".join(in_json) or b"(?!)")
        in_text = [*map(re.escape, starts), *(re.escape(s) + r"\s*\Z" for s in ends)]
        self._in_text = re.compile("|".join(in_text) or "(?!)")

    def escape(self, value: Any) -> Any:
        """Escapes a string, or every string in a JSON value. It may give `value` itself."""
        # Most values hold nothing like a control token, and their JSON shows that at a glance.
        is_suspect = value and self._in_json.search(msgspec.json.encode(value))
        return self._walk(value) if is_suspect else value

    def escape_messages(self, messages: Messages) -> Messages:
        """Escapes each message. The contents, which are nearly all text, are not made JSON."""
        escaped = [message | {"content": ""} for message in messages]
        if self._in_json.search(msgspec.json.encode(escaped)):
            escaped = [self.escape(message) for message in escaped]
        for new, message in zip(escaped, messages, strict=True):
            new["content"] = self.escape_content(message["content"])
        return escaped

    def escape_content(self, text: str) -> str:
        """Escapes the text of a message."""
        return self._walk(text, "content") if self._in_text.search(text) else text

    def _walk(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            # Only another message could complete a lone "<", which in a schema is an operator.
            shortest = 1 if key.endswith("content") else 2
            return self._guard_end(self._opening.sub(self._break_token, value), shortest)
        if isinstance(value, dict):
            return {self._walk(name): self._walk(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        return value

    def _break_token(self, opening: re.Match[str]) -> str:
        text, start = opening.string, opening.start()
        is_control = any(text[start : start + n] in self._tokens for n in self._lengths)
        return opening[0] + _BREAK if is_control else opening[0]

    def _guard_end(self, text: str, shortest: int) -> str:
        trimmed = text.rstrip()  # as many templates do
        tail = trimmed[-self._longest_unfinished :] if self._unfinished else ""
        endings = (tail[-n:] for n in range(shortest, len(tail) + 1))
        if tail.isidentifier() or self._unfinished.isdisjoint(endings):
            return text
        return trimmed + _BREAK + text[len(trimmed) :]


def _beginnings(tokens: Iterable[str]) -> set[str]:
    """The unfinished forms of tokens, except those with which ordinary text often ends."""
    return {
        token[:length]
        for token in tokens
        if not (token[0].isidentifier() or token[0].isdigit())
        for length in range(1 if token[0] in "<[" else 2, len(token))
    }


def _json_pattern(text: str) -> bytes:
    return re.escape(msgspec.json.encode(text)[1:-1])
