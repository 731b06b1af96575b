"""Decides which tokens of which requests the next step computes. It knows nothing of tensors."""

from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.transformers.block_pool import (
    BLOCK_SIZE,
    BlockPool,
    count_blocks,
    extend_block_hashes,
)
from tokenwire_worker.engines.transformers.prompt_images import PromptImages
from tokenwire_worker.engines.transformers.prompt_scorer import PromptScorer

_MIN_CHUNK_TOKENS = 32
# Each position of a prompt that is scored gets a row of logits, of up to 1 MB.
_MAX_SCORED_TOKENS_PER_STEP = 256


@dataclass(eq=False, slots=True)
class TokenSequence:
    """One request's prompt and output so far, and their blocks in the KV cache."""

    key: int
    token_ids: list[int]
    salt: bytes = b""  # only sequences with the same salt share blocks
    audio: bytes = b""  # what its tokens are a transcript of
    images: PromptImages | None = None
    adapter: str = ""  # the name of its LoRA adapter
    num_computed: int = 0
    num_cached: int = 0
    block_table: list[int] = field(default_factory=list)
    block_hashes: list[bytes] = field(default_factory=list)
    scorer: PromptScorer | None = None

    @property
    def num_pending(self) -> int:
        return len(self.token_ids) - self.num_computed

    @property
    def unscored(self) -> range:
        """The positions that have to be computed for the prompt's log probabilities."""
        return self.scorer.pending if self.scorer else range(0)

    def hash_new_blocks(self) -> None:
        block_salts = self.images.block_salts if self.images else {}
        extend_block_hashes(self.block_hashes, self.token_ids, self.salt, block_salts)


@dataclass(frozen=True, slots=True)
class Chunk:
    """The positions of a sequence, from `start` up to `end`, that one step computes."""

    sequence: TokenSequence
    start: int
    end: int

    @property
    def num_tokens(self) -> int:
        return self.end - self.start

    @property
    def is_last(self) -> bool:
        return self.end == len(self.sequence.token_ids)


class Scheduler:
    """Chooses each step's chunks, and gives their sequences blocks of the KV cache.

    Requests take blocks as they grow, since few use all that their `max_tokens` allows. When none
    is left, the newest is preempted, and later recomputes what was evicted. Any one request fits
    the pool by itself, so the oldest always finishes.
    """

    def __init__(self, pool: BlockPool, capacity: int, prefill_tokens_per_step: int) -> None:
        self._pool = pool
        self.capacity = capacity
        self._prefill_tokens_per_step = prefill_tokens_per_step
        self._running: dict[int, TokenSequence] = {}  # oldest first
        self._waiting: OrderedDict[int, TokenSequence] = OrderedDict()

    @property
    def load(self) -> pb.Load:
        usage = 1 - self._pool.num_free / self._pool.num_blocks
        return pb.Load(running=len(self._running), waiting=len(self._waiting), cache_usage=usage)

    def add(self, sequence: TokenSequence) -> None:
        self._waiting[sequence.key] = sequence

    def remove(self, key: int) -> None:
        self._waiting.pop(key, None)
        if sequence := self._running.pop(key, None):
            self._pool.free(sequence.block_table)

    def schedule(self) -> list[Chunk]:
        return self._schedule_decodes() + self._schedule_prefills()

    def commit(self, chunk: Chunk) -> None:
        """Records that a chunk is now in the cache."""
        sequence = chunk.sequence
        sequence.num_computed = chunk.end
        sequence.hash_new_blocks()
        for index in range(chunk.start // BLOCK_SIZE, chunk.end // BLOCK_SIZE):
            self._pool.cache_block(sequence.block_table[index], sequence.block_hashes[index])

    def _schedule_decodes(self) -> list[Chunk]:
        return [
            Chunk(sequence, sequence.num_computed, len(sequence.token_ids))
            for sequence in list(self._running.values())
            if sequence.key in self._running
            and sequence.num_pending == 1
            and self._allocate_blocks(sequence)
        ]

    def _allocate_blocks(self, sequence: TokenSequence) -> bool:
        """Makes room for a sequence's next token. False if it was itself preempted for that."""
        while len(sequence.block_table) < count_blocks(len(sequence.token_ids)):
            if self._pool.num_free:
                sequence.block_table.append(self._pool.allocate())
            elif self._preempt_newest() is sequence:
                return False
        return True

    def _preempt_newest(self) -> TokenSequence:
        key, sequence = self._running.popitem()
        self._pool.free(sequence.block_table)
        self._waiting[key] = sequence
        self._waiting.move_to_end(key, last=False)
        return sequence

    def _schedule_prefills(self) -> list[Chunk]:
        """Shares the step's prefill budget among running prompts, and admits waiting ones.

        Each prompt leaves half the budget to the next, so a long one holds up no short one.
        """
        prefilling = [sequence for sequence in self._running.values() if sequence.num_pending > 1]
        budget = self._prefill_tokens_per_step
        shares: dict[TokenSequence, int] = {}
        waiting = list(islice(self._waiting.values(), self.capacity - len(self._running)))
        if any(sequence.unscored for sequence in prefilling + waiting):
            budget = min(budget, _MAX_SCORED_TOKENS_PER_STEP)
        candidates = iter(waiting)
        while budget:
            if len(shares) == len(prefilling):
                sequence = next((c for c in candidates if not self._must_wait(c, prefilling)), None)
                if sequence is None or not self._admit(sequence):
                    break
                prefilling.append(sequence)
            sequence = prefilling[len(shares)]
            shares[sequence] = min(
                sequence.num_pending, max(budget // 2, _MIN_CHUNK_TOKENS), budget
            )
            budget -= shares[sequence]

        chunks = []
        for sequence, share in shares.items():
            spare = min(sequence.num_pending - share, budget)
            budget -= spare
            start = sequence.num_computed
            chunks.append(Chunk(sequence, start, start + share + spare))
        return chunks

    def _must_wait(self, sequence: TokenSequence, prefilling: list[TokenSequence]) -> bool:
        """Whether another request is about to compute a block that this one can then reuse."""
        block_hashes = _cacheable_hashes(sequence)
        index = len(self._pool.find_cached_prefix(block_hashes))
        return index < len(block_hashes) and any(
            other.block_hashes[index : index + 1] == [block_hashes[index]] for other in prefilling
        )

    def _admit(self, sequence: TokenSequence) -> bool:
        """Starts a waiting sequence from its cached prefix, if the pool has room for the rest."""
        cached = self._pool.find_cached_prefix(_cacheable_hashes(sequence))
        num_blocks = count_blocks(len(sequence.token_ids))
        # A spare block for each running request keeps a new one from being preempted at once.
        if num_blocks - self._pool.count_in_use(cached) + len(self._running) > self._pool.num_free:
            return False
        self._pool.touch(cached)
        sequence.block_table = cached + [
            self._pool.allocate() for _ in range(num_blocks - len(cached))
        ]
        sequence.num_computed = sequence.num_cached = len(cached) * BLOCK_SIZE
        self._running[sequence.key] = self._waiting.pop(sequence.key)
        return True


def _cacheable_hashes(sequence: TokenSequence) -> list[bytes]:
    """The hashes of the blocks that may come from the prefix cache.

    Logits are not in the cache, so the last token is always computed, as are those to be scored.
    """
    sequence.hash_new_blocks()
    end = unscored.start if (unscored := sequence.unscored) else len(sequence.token_ids) - 1
    return sequence.block_hashes[: end // BLOCK_SIZE]
