"""One choice's tokens as the text that the client is to get."""

from collections.abc import Mapping, Sequence

from tokenwire_router.text.reply.detokenizer import Detokenizer
from tokenwire_router.text.reply.stops import StopMatcher


class TextDecoder:
    __slots__ = ("_detokenizer", "_spellings", "_stops", "num_tokens", "stopped")

    def __init__(
        self,
        detokenizer: Detokenizer,
        stops: Sequence[str] = (),
        spellings: Mapping[int, str] | None = None,
    ) -> None:
        """`spellings` overrides the detokenizer: for end tokens, and marks that a parser needs."""
        self._detokenizer = detokenizer
        self._stops = StopMatcher(stops) if stops else None
        self._spellings = spellings or {}
        self.num_tokens = 0
        self.stopped = False

    @property
    def stop_string(self) -> str | None:
        return self._stops.matched if self._stops else None

    @property
    def is_idle(self) -> bool:
        """Whether the tokens so far have no bearing on the text of the next."""
        return self._detokenizer.is_idle and (not self._stops or self._stops.is_idle)

    def feed(self, token_id: int) -> str:
        """The text that one more token releases. Once `stopped`, feed no more."""
        self.num_tokens += 1
        if token_id in self._spellings:
            text = self._detokenizer.spell(self._spellings[token_id])
        else:
            text = self._detokenizer.feed(token_id)
        if stops := self._stops:
            text = stops.feed(text)
            self.stopped = stops.matched is not None
        return text

    def finish(self) -> str:
        if self.stopped:
            return ""
        text = self._detokenizer.finish()
        if stops := self._stops:
            text = stops.feed(text) + stops.finish()
            self.stopped = stops.matched is not None
        return text
