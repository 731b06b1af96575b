"""Remembers the encoding of long prompts in pieces, so that a turn costs only what is new in it.

A tokenizer first cuts a text at its added tokens, and encodes what lies between them separately.
So a cut just before such a token changes no ID, and a conversation that grows keeps its pieces.
"""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import chain

from tokenizers import Tokenizer

from tokenwire_router.runtime.packed_ids import PackedIds

_MARK = re.compile(r"<[^<>]{1,64}>")
# Shorter pieces cost more to look up and to keep than they save.
_MIN_PIECE_CHARS = 512
_MIN_RUN_CHARS = 24 << 10
_BYTES_PER_ENTRY = 400

_Pieces = list[PackedIds]


class PromptCache:
    """Holds token IDs as the wire carries them, under a digest of their text. It is thread-safe."""

    def __init__(
        self, tokenizer: Tokenizer, encode: Callable[[str], list[int]], max_bytes: int
    ) -> None:
        self.num_bytes = 0
        self._marks = _find_marks(tokenizer)
        self._encode = encode
        self._max_bytes = max_bytes
        self._entries: OrderedDict[bytes, _Pieces] = OrderedDict()  # the least recently used first
        self._lock = threading.Lock()

    def encode(self, text: str, salt: str = "") -> PackedIds:
        """Encodes a prompt. Salts share no pieces."""
        salted = hashlib.sha256(f"{len(salt)}:{salt}".encode())

        def recall(part: str, make: Callable[[str], _Pieces]) -> _Pieces:
            digest = salted.copy()
            digest.update(part.encode())
            return self._recall(key := digest.digest()) or self._learn(key, make(part))

        def encode_run(run: str) -> _Pieces:
            pieces = self._cut(run, _MIN_PIECE_CHARS)
            return [packed for piece in pieces for packed in recall(piece, self._encode_piece)]

        # Whole runs of pieces are looked up at once, except the last, which every turn changes.
        *runs, last = self._cut(text, _MIN_RUN_CHARS)
        known = chain.from_iterable(recall(run, encode_run) for run in runs)
        return PackedIds.join([*known, *encode_run(last)])

    def _cut(self, text: str, min_chars: int) -> Iterator[str]:
        start, search_from = 0, min_chars
        while found := _MARK.search(text, search_from):
            search_from = found.end()
            if found[0] in self._marks:
                yield text[start : found.start()]
                start = found.start()
                search_from = start + min_chars
        yield text[start:]

    def _encode_piece(self, piece: str) -> _Pieces:
        return [PackedIds.of(self._encode(piece))]

    def _recall(self, key: bytes) -> _Pieces | None:
        with self._lock:
            if packed := self._entries.get(key):
                self._entries.move_to_end(key)
            return packed

    def _learn(self, key: bytes, packed: _Pieces) -> _Pieces:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = packed
                self.num_bytes += _size_of(packed)
            while self.num_bytes > self._max_bytes:
                self.num_bytes -= _size_of(self._entries.popitem(last=False)[1])
        return packed


def _size_of(packed: _Pieces) -> int:
    """A run counts its pieces again, since it may outlive their own entries."""
    return sum(len(piece.data) + _BYTES_PER_ENTRY for piece in packed)


def _find_marks(tokenizer: Tokenizer) -> set[str]:
    """The special tokens that the tokenizer matches wherever they stand, whatever comes before."""
    added = tokenizer.get_added_tokens_decoder().values()
    # Another token could begin before a mark, and take some or all of it.
    tails = {t.content[at.start() + 1 :] for t in added for at in re.finditer("<", t.content[1:])}
    return {
        token.content
        for token in added
        if token.special
        and _MARK.fullmatch(token.content)
        and not (token.lstrip or token.single_word or token.normalized)
        and not any(token.content.startswith(t) or t.startswith(token.content) for t in tails)
    }
