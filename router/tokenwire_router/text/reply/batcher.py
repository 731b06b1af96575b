"""Decides when text is written, so that fast streams cost fewer events and slow ones no delay."""

import math


class Batcher:
    """Takes one piece of text for each token, and gives the text of each event to write now.

    While anything is `held`, the caller must `feed` again at `due_at`, with no pieces if none came.
    """

    __slots__ = ("_batch_size", "_flush_interval_s", "due_at", "held")

    def __init__(self, batch_size: int, flush_interval_s: float) -> None:
        self._batch_size = batch_size
        self._flush_interval_s = flush_interval_s
        self.held: list[str] = []
        self.due_at = -math.inf

    def feed(self, pieces: list[str], now: float) -> list[str]:
        size, held = self._batch_size, self.held
        if len(pieces) == 1 and not held and now >= self.due_at:  # the usual case
            self.due_at = now + self._flush_interval_s
            return pieces
        held += pieces
        count = len(held) if now >= self.due_at else len(held) - len(held) % size
        if not count:
            return []
        self.held = held[count:]
        self.due_at = now + self._flush_interval_s
        if count <= size:
            return ["".join(held[:count])]
        return ["".join(held[start : start + size]) for start in range(0, count, size)]

    def finish(self) -> list[str]:
        """Returns what is held. The next piece, if any comes, is again a first one."""
        texts = self.feed([], math.inf)
        self.due_at = -math.inf
        return texts
