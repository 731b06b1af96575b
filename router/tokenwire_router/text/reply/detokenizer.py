"""Token IDs to text, one at a time, with the result of decoding them all at once.

Special tokens, and IDs that the tokenizer lacks, give no text. The tokenizers library's own
`DecodeStream` cannot be flushed, and raises on some byte sequences that a model can produce.
"""

import codecs
import json
import re
from typing import Protocol

from tokenizers import Tokenizer

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def _byte_level_alphabet() -> dict[str, int]:
    """The byte that each character stands for: printable Latin-1, and the rest from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)).difference(printable))
    return {chr(b): b for b in printable} | {chr(0x100 + n): b for n, b in enumerate(others)}


_BYTE_OF_CHAR = _byte_level_alphabet()


class Detokenizer(Protocol):
    """Decodes one reply's tokens as they come."""

    @property
    def is_idle(self) -> bool:
        """Whether the tokens so far have no bearing on the text of the next."""

    def feed(self, token_id: int) -> str:
        """The text that this token makes final."""

    def feed_text(self, text: str) -> str:
        """Like `feed`, for a token whose text the caller decides."""

    def finish(self) -> str:
        """Whatever is still held, with U+FFFD for an unfinished character."""


class Vocabulary(dict[int, str | bytes | None]):
    """Each token's piece, worked out at its first use and shared by all requests.

    A piece is the token's text after other text, its bytes if it cannot be decoded alone, or None
    if decoding skips it.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._special_ids = {token_id for token_id, token in added.items() if token.special}
        decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else {}
        steps = {step.get("type") for step in decoder.get("decoders", [decoder])}
        self.is_byte_level = "ByteLevel" in steps
        self._has_byte_tokens = "ByteFallback" in steps
        self._anchor_id = next(
            token_id
            for token_id in range(tokenizer.get_vocab_size())
            if token_id not in self._special_ids
            and (tokenizer.id_to_token(token_id) or "").isalnum()
        )
        self._anchor_length = len(tokenizer.decode([self._anchor_id]))

    def detokenizer(self, *, after_text: bool = False) -> Detokenizer:
        """Makes a detokenizer. SentencePiece drops a leading space, unless it is `after_text`."""
        return _ByteLevel(self) if self.is_byte_level else _SentencePiece(self, after_text)

    def decode(self, token_ids: list[int], after_text: bool) -> str:
        if not after_text:
            return str(self._tokenizer.decode(token_ids))
        return str(self._tokenizer.decode([self._anchor_id, *token_ids]))[self._anchor_length :]

    def name_of(self, token_id: int) -> str:
        """A token as the tokenizer's file has it."""
        return str(self._tokenizer.id_to_token(token_id) or "")

    def __missing__(self, token_id: int) -> str | bytes | None:
        piece = self[token_id] = self._work_out_piece(token_id)
        return piece

    def _work_out_piece(self, token_id: int) -> str | bytes | None:
        token = self._tokenizer.id_to_token(token_id)
        if token is None or token_id in self._special_ids:
            return None
        if self._has_byte_tokens and (match := _BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(match[1])
        text = self.decode([token_id], after_text=True)
        if self.is_byte_level and "\ufffd" in text and set(token) <= _BYTE_OF_CHAR.keys():
            return bytes(_BYTE_OF_CHAR[char] for char in token)
        return text


class _ByteLevel:
    """A detokenizer for byte-level BPE. It holds the bytes of an unfinished character."""

    __slots__ = ("_held", "_vocabulary")

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._held = b""

    @property
    def is_idle(self) -> bool:
        return not self._held

    def feed(self, token_id: int) -> str:
        piece = self._vocabulary[token_id]
        if isinstance(piece, str):
            return self.finish() + piece if self._held else piece
        data = self._held + (piece or b"")
        text, num_used = codecs.utf_8_decode(data, "replace", False)
        self._held = data[num_used:]
        return text

    def feed_text(self, text: str) -> str:
        return self.finish() + text

    def finish(self) -> str:
        held, self._held = self._held, b""
        return held.decode(errors="replace")


class _SentencePiece:
    """A detokenizer that holds a run of byte tokens to its end, as one bad byte spoils them all."""

    __slots__ = ("_after_text", "_byte_run", "_vocabulary")

    def __init__(self, vocabulary: Vocabulary, after_text: bool) -> None:
        self._vocabulary = vocabulary
        self._after_text = after_text
        self._byte_run: list[int] = []

    @property
    def is_idle(self) -> bool:
        return self._after_text and not self._byte_run

    def feed(self, token_id: int) -> str:
        piece = self._vocabulary[token_id]
        if piece is None:
            return ""
        if isinstance(piece, bytes):
            self._byte_run.append(token_id)
            return ""
        if self._after_text and not self._byte_run:
            return piece
        return self._release([*self._byte_run, token_id])

    def feed_text(self, text: str) -> str:
        text = self.finish() + text
        self._after_text |= bool(text)
        return text

    def finish(self) -> str:
        return self._release(self._byte_run) if self._byte_run else ""

    def _release(self, token_ids: list[int]) -> str:
        text = self._vocabulary.decode(token_ids, self._after_text)
        self._after_text, self._byte_run = True, []
        return text
