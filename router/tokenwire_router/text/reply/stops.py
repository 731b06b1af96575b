"""Ends a reply where the first stop string in its content begins."""

from collections.abc import Sequence

from tokenwire_router.text.reply.sections import CONTENT, Event, SectionBuilder


class StopMatcher:
    """Passes text on until a stop string, and holds only a tail that could still become one."""

    __slots__ = ("_first_chars", "_held", "_num_exempt", "_stops", "matched")

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._first_chars = frozenset(stop[0] for stop in stops)
        self._held = ""
        self._num_exempt = 0  # counted from the start of what is held
        self.matched: str | None = None

    @property
    def is_idle(self) -> bool:
        return not (self._held or self._num_exempt) and self.matched is None

    def exempt(self, num_chars: int) -> None:
        """Ignores any stop string that ends in the text so far, or in the next `num_chars`."""
        self._num_exempt = len(self._held) + num_chars

    def end_exemption(self) -> None:
        """Takes back what `exempt` said of text that has yet to come."""
        self._num_exempt = min(self._num_exempt, len(self._held))

    def feed(self, text: str) -> str:
        if not (self._held or self._num_exempt) and self._first_chars.isdisjoint(text):
            return text
        text = self._held + text
        return self._release(text, self._find_unfinished_stop(text))

    def finish(self) -> str:
        return self._release(self._held, len(self._held))

    def _release(self, text: str, hold_from: int) -> str:
        exempt = self._num_exempt
        starts = ((text.find(stop, max(0, exempt + 1 - len(stop))), stop) for stop in self._stops)
        # A match waits for a longer stop string that began before it and may yet be completed.
        if found := [(at, stop) for at, stop in starts if 0 <= at <= hold_from]:
            start, self.matched = min(found)
            self._held = ""
            return text[:start]
        self._held, self._num_exempt = text[hold_from:], max(0, exempt - hold_from)
        return text[:hold_from]

    def _find_unfinished_stop(self, text: str) -> int:
        for start, char in enumerate(text):
            if char in self._first_chars:
                tail = text[start:]
                if any(stop.startswith(tail) for stop in self._stops):
                    return start
        return len(text)


class ContentStops:
    """Passes a reply's events on until a stop string in its content, and then closes the sections.

    As in vLLM, a stop string counts only if it ends after the first `min_tokens` tokens.
    """

    __slots__ = (
        "_has_calls",
        "_is_in_content",
        "_num_marks",
        "_sections",
        "_waiting",
        "matcher",
        "num_early_tokens",
    )

    def __init__(self, stops: Sequence[str], min_tokens: int, sections: SectionBuilder) -> None:
        self.matcher = StopMatcher(stops)
        self.num_early_tokens = min_tokens  # that are still to come
        self._sections = sections
        self._num_marks = 0
        self._has_calls = False
        self._is_in_content = True
        self._waiting: list[Event] = []  # the content's section, until some text of it passes

    @property
    def is_idle(self) -> bool:
        return not self.num_early_tokens and self.matcher.is_idle

    def exempt_held(self, num_chars: int) -> None:
        """Learns how many characters of the early tokens the parser still holds."""
        self._num_marks = self._sections.num_marks
        self.matcher.exempt(num_chars)

    def feed(self, events: list[Event]) -> list[Event]:
        """Takes the events of one token. Once a stop string has matched, feed no more."""
        matcher = self.matcher
        if self._sections.num_marks != self._num_marks:  # what the parser held was not content
            matcher.end_exemption()
        passed: list[Event] = []
        for event in events:
            if event is CONTENT:
                self._is_in_content, self._waiting = True, [event]
            elif not isinstance(event, str):
                if not self._pass(matcher.finish(), passed):
                    break
                self._is_in_content = False
                self._has_calls |= event.kind == "call"
                passed.append(event)
            elif not self._is_in_content:
                passed.append(event)
            else:
                if self.num_early_tokens:
                    matcher.exempt(len(event))
                if not self._pass(matcher.feed(event), passed):
                    break
        if self.num_early_tokens:
            self.num_early_tokens -= 1
        return passed

    def finish(self, events: list[Event]) -> list[Event]:
        passed = self.feed(events)
        if not self.matcher.matched:
            self._pass(self.matcher.finish(), passed)
        return passed

    def _pass(self, text: str, passed: list[Event]) -> bool:
        """Adds what the matcher released to `passed`, and returns whether the reply goes on."""
        if text:
            passed += (*self._waiting, text)
            self._waiting.clear()
        if self.matcher.matched:
            self._sections.stop(has_calls=self._has_calls)
        return not self.matcher.matched
