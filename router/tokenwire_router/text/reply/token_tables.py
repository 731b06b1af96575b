"""What is known of single tokens, shared by the choices that read a model's tokens alike."""

from collections import defaultdict

from tokenwire_router.text.reply.dialects.scanner import Find

_MAX_KNOWN_TEXTS = 1 << 15


class KnownTexts(dict[int, str]):
    """Tokens that found the stages idle, came out as content and left them idle, with their text.

    The stages would do just the same with such a token again.
    """

    def learn(self, token_id: int, text: str) -> None:
        if len(self) == _MAX_KNOWN_TEXTS:
            self.clear()
        self[token_id] = text


class TokenTables:
    """`marks` spells the special tokens that a parser has to see. None stands for all of them."""

    def __init__(
        self, special_tokens: dict[int, str], marks: str | None, end_token_ids: frozenset[int]
    ) -> None:
        needed = {n: text for n, text in special_tokens.items() if marks is None or text in marks}
        self.spellings = needed | dict.fromkeys(end_token_ids, "")  # for a decoder
        # By what the parser looks for, if there is one.
        self.known_texts: dict[Find | None, KnownTexts] = defaultdict(KnownTexts)
