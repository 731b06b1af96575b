"""The way of most tokens: round the text stages, straight to the sink.

With hundreds of streams, each object that a token passes through is a miss in the CPU's caches. A
token whose text is not known takes the long way, after which its choice opens a new shortcut if the
stages are idle.
"""

from collections.abc import Callable

from tokenwire_router.text.reply.token_tables import KnownTexts

Feed = Callable[[list[str], float], None]


class TextShortcut:
    __slots__ = ("_feed", "_texts")

    def __init__(self, texts: KnownTexts, feed: Feed) -> None:
        self._texts = texts
        self._feed = feed

    def take(self, token_id: int, now: float) -> bool:
        if text := self._texts.get(token_id):
            self._feed([text], now)
        return bool(text)
