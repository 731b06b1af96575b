"""Turns a language model's token IDs into BiCodec codes, without going through text."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

_CODE_TOKEN = re.compile(r"<\|bicodec_(semantic|global)_([0-9]+)\|>")


class BiCodecToken(NamedTuple):
    """The code that an audio token stands for."""

    kind: Literal["semantic", "global"]
    code: int


class TableStats(NamedTuple):
    """The size of a parser's vocabulary, and how many codes of each kind it found there."""

    vocab_size: int
    num_semantic: int
    num_global: int


class BiCodecTokenParser:
    """Maps token IDs to codes, by a table that it builds once from a tokenizer's `get_vocab()`."""

    def __init__(self, vocab: Mapping[str, int]) -> None:
        self._table = {
            token_id: BiCodecToken(
                "semantic" if match[1] == "semantic" else "global", int(match[2])
            )
            for text, token_id in vocab.items()
            if (match := _CODE_TOKEN.fullmatch(text))
        }
        num_semantic = sum(token.kind == "semantic" for token in self._table.values())
        self.stats = TableStats(len(vocab), num_semantic, len(self._table) - num_semantic)

    def parse(self, token_id: int) -> BiCodecToken | None:
        """The code that a token stands for, or None if it is not an audio token."""
        return self._table.get(token_id)

    def parse_into(
        self, new_token_ids: Iterable[int], semantic_codes: list[int], global_codes: list[int]
    ) -> None:
        """Appends each token's code to the buffer of its kind, and drops all other tokens."""
        for token in map(self._table.get, new_token_ids):
            if token:
                (semantic_codes if token.kind == "semantic" else global_codes).append(token.code)
