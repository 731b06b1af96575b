"""Allocates the KV cache's blocks, and finds cached prefixes among them."""

import hashlib
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import zip_longest

BLOCK_SIZE = 16

_BLOCK_BYTES = BLOCK_SIZE * array("I").itemsize
_BLOCKS_PER_RUN = 64
_MOST_KNOWN_RUNS = 1024  # a million tokens, in 10 MB


def count_blocks(num_tokens: int) -> int:
    return -(-num_tokens // BLOCK_SIZE)


def extend_block_hashes(
    block_hashes: list[bytes], token_ids: list[int], salt: bytes, block_salts: Mapping[int, bytes]
) -> None:
    """Appends a hash for each new full block, which covers its tokens and all before them.

    `block_salts` has, by a block's index, what else its contents depend on.
    """
    num_blocks = len(token_ids) // BLOCK_SIZE
    while (start := len(block_hashes)) < num_blocks:
        end = min(start + _BLOCKS_PER_RUN, num_blocks)
        tokens = array("I", token_ids[start * BLOCK_SIZE : end * BLOCK_SIZE]).tobytes()
        salts = tuple(block_salts.get(n, b"") for n in range(start, end)) if block_salts else ()
        hash_run = _hash_known_run if end - start == _BLOCKS_PER_RUN else _hash_run
        block_hashes += hash_run(block_hashes[-1] if start else salt, tokens, salts)


def _hash_run(parent: bytes, tokens: bytes, salts: tuple[bytes, ...]) -> tuple[bytes, ...]:
    blocks = (tokens[at : at + _BLOCK_BYTES] for at in range(0, len(tokens), _BLOCK_BYTES))
    hashes = []
    for block, salt in zip_longest(blocks, salts, fillvalue=b""):
        hashes.append(parent := hashlib.sha256(parent + block + salt).digest())
    return tuple(hashes)


# One more turn of a conversation hashes only what is new. A run's parent holds its tenant's salt.
_hash_known_run = lru_cache(_MOST_KNOWN_RUNS)(_hash_run)


class BlockPool:
    """Counts the references to each block of the KV cache, and keeps the prefix cache.

    A block is empty, in use, or evictable: free, but with contents that may be reused.
    """

    def __init__(self, num_blocks: int) -> None:
        self.num_blocks = num_blocks
        self._empty = list(reversed(range(num_blocks)))
        self._ref_counts: Counter[int] = Counter()
        self._evictable: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self._block_of: dict[bytes, int] = {}
        self._hash_of: dict[int, bytes] = {}

    @property
    def num_free(self) -> int:
        return self.num_blocks - len(self._ref_counts)

    def find_cached_prefix(self, block_hashes: Iterable[bytes]) -> list[int]:
        """Gives the blocks of the longest cached prefix."""
        blocks = []
        for block_hash in block_hashes:
            if block_hash not in self._block_of:
                break
            blocks.append(self._block_of[block_hash])
        return blocks

    def count_in_use(self, blocks: Iterable[int]) -> int:
        return sum(block in self._ref_counts for block in blocks)

    def touch(self, blocks: Iterable[int]) -> None:
        """Adds a reference to each cached block, so that it is not evicted."""
        for block in blocks:
            self._ref_counts[block] += 1
            self._evictable.pop(block, None)

    def allocate(self) -> int:
        """Takes an empty block, or else evicts the least recently used one."""
        if self._empty:
            block = self._empty.pop()
        else:
            block, _ = self._evictable.popitem(last=False)
            del self._block_of[self._hash_of.pop(block)]
        self._ref_counts[block] = 1
        return block

    def cache_block(self, block: int, block_hash: bytes) -> None:
        """Adds a full block to the prefix cache."""
        if block_hash not in self._block_of:
            self._block_of[block_hash] = block
            self._hash_of[block] = block_hash

    def free(self, blocks: list[int]) -> None:
        """Drops a reference to each block. A cached one keeps its contents until it is evicted."""
        # Last block first, so that a prefix is evicted from its end and its start stays cached.
        for block in reversed(blocks):
            self._ref_counts[block] -= 1
            if self._ref_counts[block]:
                continue
            del self._ref_counts[block]
            if block in self._hash_of:
                self._evictable[block] = None
            else:
                self._empty.append(block)
