"""A shortcut that also goes round the sink, from a token's ID to its event in one call."""

from tokenwire_router.api.http.rendering import BLANK
from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.api.http.stream import ClientStream
from tokenwire_router.core.shortcut import Feed
from tokenwire_router.text.reply.batcher import Batcher
from tokenwire_router.text.reply.token_tables import KnownTexts

_MOST_IN_A_ROW = 256  # only `feed` looks whether the client keeps up


class EventShortcut:
    """Writes the bytes that `feed` would. `form` is an event with a blank for its text."""

    __slots__ = ("_batcher", "_feed", "_form", "_num_left", "_stream", "_texts")

    def __init__(
        self, texts: KnownTexts, feed: Feed, form: bytes, batcher: Batcher, stream: ClientStream
    ) -> None:
        self._texts = texts
        self._feed = feed
        self._form = form
        self._batcher = batcher if batcher.can_hold else None
        self._stream = stream
        self._num_left = _MOST_IN_A_ROW

    def take(self, token_id: int, now: float) -> bool:
        if not (text := self._texts.get(token_id)):
            return False
        if self._num_left and (not self._batcher or self._batcher.lets_pass(now)):
            self._num_left -= 1
            self._stream.write(self._form.replace(BLANK, encode_json(text)), now)
        else:
            self._num_left = _MOST_IN_A_ROW
            self._feed([text], now)
        return True
