"""A cache that is bounded in bytes."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class SizedCache(Generic[T]):
    """Keeps the most recently used values that fit in `max_bytes`. Any thread may use it."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: str, value: T, num_bytes: int) -> None:
        with self._lock:
            self.pop(key)
            self._entries[key] = value, num_bytes
            self._free_bytes -= num_bytes
            while self._free_bytes < 0:
                self.pop(next(iter(self._entries)))

    def pop(self, key: str) -> T | None:
        with self._lock:
            value, num_bytes = self._entries.pop(key, (None, 0))
            self._free_bytes += num_bytes
            return value
