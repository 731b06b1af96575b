"""Remembers the encoding of long prompts in pieces, so that a turn costs only what is new in it.

A tokenizer first cuts a text at its added tokens, and encodes what lies between them separately.
So a cut just before such a token changes no ID, and a conversation that grows keeps its pieces.
"""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator

from tokenizers import Tokenizer

from tokenwire_protos.v1 import worker_pb2 as pb

_MARK = re.compile(r"<[^<>]{1,64}>")
# Shorter pieces cost more to look up and to keep than they save.
_MIN_PIECE_CHARS = 512
_BYTES_PER_ENTRY = 200


class PromptCache:
    """Holds token IDs as the wire carries them, under a digest of their text. It is thread-safe."""

    def __init__(
        self, tokenizer: Tokenizer, encode: Callable[[str], list[int]], max_bytes: int
    ) -> None:
        self.num_bytes = 0
        self._marks = _find_marks(tokenizer)
        self._encode = encode
        self._max_bytes = max_bytes
        self._pieces: OrderedDict[bytes, bytes] = OrderedDict()  # the least recently used first
        self._lock = threading.Lock()

    def encode(self, text: str, salt: str = "") -> pb.GenerateRequest:
        """Encodes a prompt into a request that holds nothing else. Salts share no pieces."""
        salted = hashlib.sha256(f"{len(salt)}:{salt}".encode())
        packed = []
        for piece in self._cut(text):
            digest = salted.copy()
            digest.update(piece.encode())
            packed.append(self._recall(digest.digest()) or self._learn(digest.digest(), piece))
        # Serialized messages that are joined merge, and so their repeated fields are joined too.
        return pb.GenerateRequest.FromString(b"".join(packed))

    def _cut(self, text: str) -> Iterator[str]:
        start, search_from = 0, _MIN_PIECE_CHARS
        # `find` is many times quicker than the pattern over text that has no "<".
        while (at := text.find("<", search_from)) >= 0 and (found := _MARK.search(text, at)):
            search_from = found.end()
            if found[0] in self._marks:
                yield text[start : found.start()]
                start = found.start()
                search_from = start + _MIN_PIECE_CHARS
        yield text[start:]

    def _recall(self, key: bytes) -> bytes | None:
        with self._lock:
            if packed := self._pieces.get(key):
                self._pieces.move_to_end(key)
            return packed

    def _learn(self, key: bytes, piece: str) -> bytes:
        packed = pb.GenerateRequest(prompt_ids=self._encode(piece)).SerializeToString()
        with self._lock:
            if key not in self._pieces:
                self._pieces[key] = packed
                self.num_bytes += len(packed) + _BYTES_PER_ENTRY
            while self.num_bytes > self._max_bytes:
                self.num_bytes -= len(self._pieces.popitem(last=False)[1]) + _BYTES_PER_ENTRY
        return packed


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
