"""Remembers the encoding of long prompts in pieces, so that a turn costs only what is new in it.

A tokenizer first cuts a text at its added tokens, and encodes what lies between them separately.
So a cut just before such a token changes no ID, and a conversation that grows keeps its pieces.
"""

import hashlib
import re
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from tokenizers import Tokenizer

from tokenwire_router.runtime.packed_ids import PackedIds

_USUAL_MARK = r"<[^<>]{1,64}>"
_MOST_OTHER_MARKS = 64
_OPENS_WITH_A_SIGN = re.compile(r"[<\[\]].")  # so the token before it ends a word either way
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
        self._pattern = _pattern_of(self._marks)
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
        while found := self._pattern.search(text, search_from):
            search_from = found.end()
            heads = self._marks.get(found[0])
            if heads is not None and not text.endswith(heads, 0, found.start()):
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


def _find_marks(tokenizer: Tokenizer) -> dict[str, tuple[str, ...]]:
    """The added tokens before which a text can be cut, each with the texts that must not precede.

    Those begin another token, which would take some or all of the mark.
    """
    added = [token for _, token in sorted(tokenizer.get_added_tokens_decoder().items())]
    looking_back = tuple(token.content for token in added if token.lstrip or token.single_word)
    marks = [
        token.content
        for token in added
        if _OPENS_WITH_A_SIGN.match(token.content) and not token.normalized
        if not any(other.startswith(token.content) for other in looking_back)
    ]
    first_chars = {mark[0] for mark in marks}
    heads_by_tail = defaultdict(list)
    for text in (token.content for token in added):
        for at in range(1, len(text)):
            if text[at] in first_chars:
                heads_by_tail[text[at:]].append(text[:at])
    return {
        mark: tuple(
            head
            for tail, heads in heads_by_tail.items()
            if mark.startswith(tail) or tail.startswith(mark)
            for head in heads
        )
        for mark in marks
    }


def _pattern_of(marks: Iterable[str]) -> re.Pattern[str]:
    """Finds what may be a mark. There can be thousands, but nearly all have the usual shape."""
    others = (mark for mark in marks if not re.fullmatch(_USUAL_MARK, mark))
    return re.compile("|".join([_USUAL_MARK, *map(re.escape, islice(others, _MOST_OTHER_MARKS))]))
