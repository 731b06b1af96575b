"""Turns a language model's token IDs into SNAC codes, without going through text."""

from collections.abc import Iterable

from tokenwire_router.snac.spec import CODEBOOK_SIZE, CODES_PER_FRAME, FIRST_CODE_ID


class SnacTokenParser:
    """Gathers one stream's tokens into frames of codes.

    Each slot of a frame has its own range of IDs, and other tokens are ignored. A frame whose slots
    come out of order is dropped, and so is an unfinished one at the end.
    """

    def __init__(self, first_id: int = FIRST_CODE_ID) -> None:
        self._first_id = first_id
        self._frame: list[int] = []

    def feed(self, token_ids: Iterable[int]) -> list[int]:
        """The codes of the frames that these tokens complete: seven each, in the slots' order."""
        codes: list[int] = []
        frame = self._frame
        for token_id in token_ids:
            slot, code = divmod(token_id - self._first_id, CODEBOOK_SIZE)
            if not 0 <= slot < CODES_PER_FRAME:
                continue
            if slot != len(frame):
                frame.clear()
            if slot == len(frame):
                frame.append(code)
            if len(frame) == CODES_PER_FRAME:
                codes += frame
                frame.clear()
        return codes
