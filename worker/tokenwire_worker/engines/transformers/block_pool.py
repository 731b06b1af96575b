"""Allocates the KV cache's blocks, and finds cached prefixes among them."""

import hashlib
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping

BLOCK_SIZE = 16


def count_blocks(num_tokens: int) -> int:
    return -(-num_tokens // BLOCK_SIZE)


def extend_block_hashes(
    block_hashes: list[bytes], token_ids: list[int], salt: bytes, block_salts: Mapping[int, bytes]
) -> None:
    """Appends a hash for each new full block, which covers its tokens and all before them.

    `block_salts` has, by a block's index, what else its contents depend on.
    """
    for index in range(len(block_hashes), len(token_ids) // BLOCK_SIZE):
        block = array("I", token_ids[index * BLOCK_SIZE : (index + 1) * BLOCK_SIZE])
        parent = block_hashes[-1] if block_hashes else salt
        contents = parent + block.tobytes() + block_salts.get(index, b"")
        block_hashes.append(hashlib.sha256(contents).digest())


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
