"""Decodes one choice's tokens to text, as far as its first stop string."""

from collections.abc import Mapping, Sequence

from tokenwire_router.text.reply.detokenizer import Detokenizer
from tokenwire_router.text.reply.stops import StopMatcher


class TextDecoder:
    """A detokenizer, and after it a stop matcher if the request has stop strings."""

    __slots__ = ("_detokenizer", "_stops", "_token_texts", "stopped")

    def __init__(
        self,
        detokenizer: Detokenizer,
        stops: Sequence[str] = (),
        token_texts: Mapping[int, str] | None = None,
    ) -> None:
        """`token_texts` overrides the detokenizer: for end tokens, and a parser's marks."""
        self._detokenizer = detokenizer
        self._stops = StopMatcher(stops) if stops else None
        self._token_texts = token_texts or {}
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
        if token_id in self._token_texts:
            text = self._detokenizer.feed_text(self._token_texts[token_id])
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
