"""Cuts streamed text where the first stop string begins."""

from collections.abc import Sequence


class StopMatcher:
    """Passes text on until a stop string, and holds only a tail that could still become one."""

    __slots__ = ("_first_chars", "_held", "_stops", "matched")

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._first_chars = frozenset(stop[0] for stop in stops)
        self._held = ""
        self.matched: str | None = None

    @property
    def is_idle(self) -> bool:
        return not self._held and self.matched is None

    def feed(self, text: str) -> str:
        if not self._held and self._first_chars.isdisjoint(text):
            return text
        text = self._held + text
        return self._release(text, self._find_unfinished_stop(text))

    def finish(self) -> str:
        return self._release(self._held, len(self._held))

    def _release(self, text: str, hold_from: int) -> str:
        # A match waits for a longer stop string that began before it and may yet be completed.
        found = [(at, stop) for stop in self._stops if 0 <= (at := text.find(stop)) <= hold_from]
        if found:
            start, self.matched = min(found)
            self._held = ""
            return text[:start]
        self._held = text[hold_from:]
        return text[:hold_from]

    def _find_unfinished_stop(self, text: str) -> int:
        for start, char in enumerate(text):
            if char in self._first_chars:
                tail = text[start:]
                if any(stop.startswith(tail) for stop in self._stops):
                    return start
        return len(text)
